"""The hyperparameters of a space, collected from its inputs and the model families."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from stance_sweep.core.arrays import compute_digest
from stance_sweep.core.errors import UserError
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import Params
from stance_sweep.data.splits import SPLIT_METHODS
from stance_sweep.features.inputs.base import Input
from stance_sweep.models.components import Components
from stance_sweep.models.families import FAMILIES, get_family
from stance_sweep.models.family import ModelFamily

MAX_SEED = 2**31 - 1
type Hyperparameters = Mapping[str, Hyperparameter]


def collect_hyperparameters(components: Components) -> dict[str, Hyperparameter]:
    """Return the hyperparameters of `components` in sampling order, which decides seeded draws.

    The order is `head`; the inputs that a family supports by default; for each family, its other
    inputs and then its own hyperparameters; and those that all families have.
    """
    collected = {"head": Hyperparameter(next(iter(FAMILIES)), choices=list(FAMILIES))}

    def add_hyperparameters(declared: Hyperparameters, family_names: Collection[str]) -> None:
        for name, hyperparameter in declared.items():
            restricted = _restrict_to_families(hyperparameter, family_names)
            if name in collected:
                restricted = _merge_declarations(name, collected[name], restricted)
            collected[name] = restricted

    def is_default_input(input_: Input) -> bool:
        return isinstance(input_, ModelFamily.supported_inputs)

    def uses_tokenizer(params: Params) -> bool:
        return any(input_.uses_tokenizer for input_ in components.get_enabled_inputs(params))

    for input_ in filter(is_default_input, components.all_inputs):
        family_names = {
            name for name, family in FAMILIES.items() if isinstance(input_, family.supported_inputs)
        }
        add_hyperparameters(input_.get_hyperparameters(components), family_names)
    for name, family in FAMILIES.items():
        for input_ in components.all_inputs:
            if isinstance(input_, family.supported_inputs) and not is_default_input(input_):
                add_hyperparameters(input_.get_hyperparameters(components), {name})
        add_hyperparameters(family(components).get_hyperparameters(), {name})
    common = {
        "clean": Hyperparameter(False, uses_tokenizer),
        "split": Hyperparameter("author", choices=SPLIT_METHODS),
        "split_seed": Hyperparameter(0, high=MAX_SEED),
        "seed": Hyperparameter(0, high=MAX_SEED),
    }
    add_hyperparameters(common, FAMILIES)
    return collected


def resolve_params(hyperparameters: Hyperparameters, values: Params) -> dict[str, Any]:
    """Return the `hyperparameters` that apply, each with its entry in `values` or its default."""
    params: dict[str, Any] = {}
    for name, hyperparameter in hyperparameters.items():
        if hyperparameter.applies(params):
            params[name] = values.get(name, hyperparameter.default)
    return params


def compute_config_key(params: Params, components: Components) -> str:
    """Return a digest that is equal for `params` that give the same model."""
    normalized = get_family(params, components).normalize_params(params)
    for input_ in components.get_enabled_inputs(params):
        normalized = input_.normalize_params(normalized)
    return compute_digest(dict(normalized))


def _restrict_to_families(
    hyperparameter: Hyperparameter, family_names: Collection[str]
) -> Hyperparameter:
    applies = hyperparameter.applies
    return replace(
        hyperparameter, applies=lambda params: params["head"] in family_names and applies(params)
    )


def _merge_declarations(name: str, first: Hyperparameter, second: Hyperparameter) -> Hyperparameter:
    """Return a hyperparameter that applies where `first` or `second` does."""
    if replace(second, applies=first.applies) != first:
        raise UserError(
            f"the hyperparameter {name!r} is declared twice, with different values. Rename it in "
            "the plugin."
        )
    return replace(first, applies=lambda params: first.applies(params) or second.applies(params))
