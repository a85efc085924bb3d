"""The inputs that a config requires, and the configs of its fallback models."""

from stance_sweep.core.missing_inputs import MissingInputMasks, MissingInputs, sort_input_names
from stance_sweep.core.records import Params, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.features.fallbacks import Fallback
from stance_sweep.training.baselines import build_baseline_config
from stance_sweep.training.declarations import Declarations


def get_fallbacks(declarations: Declarations) -> dict[str, Fallback]:
    """Return the fallbacks of the inputs in `declarations` by name, in stored order."""
    fallbacks = declarations.components.fallbacks
    return {name: fallbacks[name] for name in sort_input_names(fallbacks)}


def get_required_inputs(config: TrialConfig, declarations: Declarations) -> MissingInputs:
    """Return the inputs that `config` requires, of those with cross-validated fallbacks."""
    return frozenset(
        input_.fallback.name
        for input_ in declarations.components.get_enabled_inputs(config.params)
        if input_.fallback and input_.fallback.is_cross_validated
    )


def find_missing_inputs(corpus: Corpus, declarations: Declarations) -> MissingInputMasks:
    """Return the labelled rows of `corpus` that each fallback predicts in cross-validation."""
    return {
        name: fallback.find_missing_in_training(corpus)
        for name, fallback in get_fallbacks(declarations).items()
    }


def describe_missing_inputs(pattern: MissingInputs, declarations: Declarations) -> str:
    """Return a phrase for `pattern`, such as "the graph and other posts"."""
    fallbacks = declarations.components.fallbacks
    return " and ".join(fallbacks[name].description for name in sort_input_names(pattern))


def get_fallback_overrides(pattern: MissingInputs, declarations: Declarations) -> Params:
    """Return the hyperparameter values that disable the inputs in `pattern`."""
    return declarations.components.get_disabling_params(
        lambda input_: input_.fallback is not None and input_.fallback.name in pattern
    )


def make_fallback_config(
    pattern: MissingInputs, config: TrialConfig, declarations: Declarations
) -> TrialConfig:
    """Return `config` without the inputs in `pattern`, as `disable_inputs` does."""
    return disable_inputs(config, get_fallback_overrides(pattern, declarations), declarations)


def disable_inputs(
    config: TrialConfig, overrides: Params, declarations: Declarations
) -> TrialConfig:
    """Return `config` with `overrides`, or the text baseline if at most post metadata remains."""
    reduced = declarations.build_config({**config.params, **overrides})
    if declarations.components.get_modalities(reduced.params) - {"details"}:
        return reduced
    return build_baseline_config(declarations, config, {"text"})
