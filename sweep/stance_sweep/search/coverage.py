"""A small set of configs whose dependencies and devices cover those of any trial of a space."""

from itertools import product
from typing import Any

from stance_sweep.core.errors import UserError
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.inputs.base import SequenceInput
from stance_sweep.search.space import NAMED_CONFIG_KEY, SearchSpace

# Of a distribution with more values than this, only the extremes are used.
_MAX_ENUMERATED_VALUES = 8


def get_covering_configs(space: SearchSpace) -> list[TrialConfig]:
    """Return a trainable config for each combination of values in each input's covering groups."""
    components = space.declarations.components
    groups = [group for input_ in components.all_inputs for group in input_.covering_groups]
    # The sequence inputs and their encoder determine whether a trial benefits from a GPU.
    groups.append((*(input_.name for input_ in components.get_inputs(SequenceInput)), "encoder"))
    configs = {}
    for group in groups:
        names = ["head", *group]
        if space.named_configs:
            names.append(NAMED_CONFIG_KEY)
        for values in product(*(_list_values(space, name) for name in names)):
            config = _resolve_config(space, dict(zip(names, values, strict=True)))
            configs[config.fingerprint] = config
    return [config for config in configs.values() if components.get_modalities(config.params)]


def require_preparable_space(space: SearchSpace) -> None:
    """Raise if `space` needs a pretrained encoder's token vectors for too many `max_tokens`."""
    components = space.declarations.components
    uses_encoder = any(
        components.pretrained.keys() & set(space.get_bounds(input_.source_hyperparameter))
        for input_ in components.get_inputs(SequenceInput)
    )
    all_values = set(space.get_distribution("max_tokens").values)
    if uses_encoder and set(_list_values(space, "max_tokens")) != all_values:
        raise UserError(
            "with --dask, a Hugging Face embedding is built beforehand for each max_tokens. "
            "Give max_tokens as a short list, not a range."
        )


def _resolve_config(space: SearchSpace, values: dict[str, Any]) -> TrialConfig:
    return TrialConfig(space.resolve_with_values(values))


def _list_values(space: SearchSpace, name: str) -> tuple:
    distribution = space.get_distribution(name)
    values = tuple(distribution.values)
    return values if len(values) <= _MAX_ENUMERATED_VALUES else distribution.extremes
