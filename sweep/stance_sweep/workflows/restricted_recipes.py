"""The part of a selected ensemble that `fit` trains for saving, and the estimate that applies."""

from dataclasses import replace

from stance_sweep.analysis.performance_summary import PerformanceSummary
from stance_sweep.core.missing_inputs import MISSING_GRAPH
from stance_sweep.core.records import TrialConfig
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.features.inputs.base import Input
from stance_sweep.inference.fallbacks import add_fallbacks
from stance_sweep.search.recipes import Recipe
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.fallbacks import disable_inputs


def restrict_recipe(recipe: Recipe, text_only: bool) -> Recipe:
    """Return `recipe` without the inputs that cannot be saved and, if `text_only`, the graph."""
    selected = recipe.selected_ensemble
    declarations = recipe.declarations
    if text_only:
        fallbacks = {
            pattern - {MISSING_GRAPH}: ensemble
            for pattern, ensemble in add_fallbacks(selected, declarations).by_missing_inputs.items()
            if MISSING_GRAPH in pattern
        }
        if fallbacks:
            selected = SelectedEnsemble(fallbacks)
    ensembles = {
        pattern: ensemble.replace_configs(
            [_disable_unsaveable_inputs(member.config, declarations) for member in ensemble.members]
        )
        for pattern, ensemble in selected.by_missing_inputs.items()
    }
    return replace(recipe, selected_ensemble=SelectedEnsemble(ensembles))


def summarize_performance(
    summary: PerformanceSummary | None, recipe: Recipe, text_only: bool
) -> tuple[str, ...]:
    """Return the estimates that hold for the model of `restrict_recipe(recipe, text_only)`.

    `summary` is that of the study which selected `recipe`, if it ran on the training data.
    """
    if restrict_recipe(recipe, text_only).selected_ensemble == recipe.selected_ensemble:
        if summary is None:
            return ()
        return (summary.estimate_line, *summary.caveat_lines, *summary.unfinished_lines)
    disabled_inputs = {
        input_.name: input_.unsaveable_reason
        for member in recipe.selected_ensemble.members
        for input_ in _list_unsaveable_inputs(member.config, recipe.declarations)
        # The graph's fallback model was cross-validated without the inputs that need the graph.
        if not (text_only and input_.fallback and input_.fallback.name == MISSING_GRAPH)
    }
    if disabled_inputs:
        return tuple(
            f"Trained with {name} = 0: {reason}. Scores measured with it do not apply to this "
            f"model. For an estimate, run a sweep with {name} = 0."
            for name, reason in disabled_inputs.items()
        )
    if summary is None:
        return ()
    if (score := summary.selection.without_edges) is None:
        return ("The study has no estimated test score for the text-only model.",)
    estimate = (
        f"Estimated test {summary.record.metric.title} of this text-only model: {score:.3f} on "
        f"{summary.population}."
    )
    return (estimate, *summary.unfinished_lines)


def _list_unsaveable_inputs(config: TrialConfig, declarations: Declarations) -> list[Input]:
    enabled_inputs = declarations.components.get_enabled_inputs(config.params)
    return [input_ for input_ in enabled_inputs if input_.unsaveable_reason]


def _disable_unsaveable_inputs(config: TrialConfig, declarations: Declarations) -> TrialConfig:
    inputs = _list_unsaveable_inputs(config, declarations)
    if not inputs:
        return config
    overrides = declarations.components.get_disabling_params(lambda input_: input_ in inputs)
    return disable_inputs(config, overrides, declarations)
