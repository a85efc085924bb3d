"""Completing a selected ensemble with the fallback ensembles that a final model needs."""

from stance_sweep.core.missing_inputs import MissingInputs, list_patterns
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.ensemble.selected_ensemble import Ensemble, Member, SelectedEnsemble
from stance_sweep.features.fallbacks import Fallback
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.fallbacks import (
    get_fallback_overrides,
    get_fallbacks,
    get_required_inputs,
    make_fallback_config,
)


def add_fallbacks(
    selected: SelectedEnsemble, declarations: Declarations, corpus: Corpus | None = None
) -> SelectedEnsemble:
    """Return `selected` with an ensemble for every pattern of its members' required inputs.

    Given the training `corpus`, also add the fallbacks that are not cross-validated, if needed.
    """
    members = selected.ensemble.members
    ensembles = dict(selected.by_missing_inputs)
    required = [get_required_inputs(member.config, declarations) for member in members]
    for pattern in list_patterns(required):
        if pattern not in ensembles:
            # The epoch count is not inherited: with fewer inputs, a network converges more slowly.
            fallback_members = tuple(
                Member(
                    make_fallback_config(pattern, member.config, declarations), weight=member.weight
                )
                for member in members
            )
            ensembles[pattern] = Ensemble(fallback_members)
    for fallback in get_fallbacks(declarations).values():
        if corpus and not fallback.is_cross_validated and fallback.is_needed(corpus):
            ensembles |= _derive_ensembles(ensembles, fallback, declarations)
    return SelectedEnsemble(ensembles)


def _derive_ensembles(
    ensembles: dict[MissingInputs, Ensemble], fallback: Fallback, declarations: Declarations
) -> dict[MissingInputs, Ensemble]:
    """Return copies of `ensembles` without the input of `fallback`, if any member enables it."""
    missing = frozenset({fallback.name})
    overrides = get_fallback_overrides(missing, declarations)
    members = SelectedEnsemble(ensembles).members
    if not any(member.config.is_enabled(name) for member in members for name in overrides):
        return {}

    def disable_input(config: TrialConfig) -> TrialConfig:
        enabled_inputs = declarations.components.get_enabled_inputs(config.params)
        if any(input_.fallback is fallback for input_ in enabled_inputs):
            return declarations.build_config({**config.params, **overrides})
        return config

    return {
        pattern | missing: ensemble.replace_configs(
            [disable_input(member.config) for member in ensemble.members]
        )
        for pattern, ensemble in ensembles.items()
    }
