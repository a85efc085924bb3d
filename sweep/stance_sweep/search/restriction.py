"""Restricting a space to a dataset: a preset drops unusable values, and any other space raises."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from stance_sweep.core.errors import UserError, describe_missing_extra
from stance_sweep.core.records import DISABLED_VALUES, Params
from stance_sweep.data.corpus import RELATIONS, Corpus
from stance_sweep.data.splits import Splitter
from stance_sweep.features.gensim_install import MISSING_GENSIM_MESSAGE, is_gensim_installed
from stance_sweep.features.hub import is_transformers_installed
from stance_sweep.features.inputs.base import SequenceInput, UpperBounds
from stance_sweep.features.inputs.target import TARGET
from stance_sweep.models.families import FAMILIES
from stance_sweep.search.coverage import get_covering_configs
from stance_sweep.search.distributions import Choice, Distribution
from stance_sweep.search.space import NAMED_CONFIG_KEY, SearchSpace

# By member of `Corpus.available_inputs`.
_COLUMN_DESCRIPTIONS = {
    "graph": "edges between its authors (such as RETWEET.csv)",
    "author": "author column (such as user_id)",
    "target": 'targets (a column, or in dataset.toml: target = "what it is about")',
    "created_at": "posting times (TWEET.csv)",
    "retweet_count": "retweet counts (TWEET.csv)",
    "bio_emoji": "profile emoji (USER.csv)",
    **{name: f"{name} edges ({name.upper()}.csv)" for name in RELATIONS},
}


def resolve_split(
    space: SearchSpace, corpus: Corpus, stored_params: Params | None = None
) -> SearchSpace:
    """Return `space` with the split that its trials share, and the defaults that `corpus` implies.

    A resumed study keeps its `stored_params`; `workflows.split_changes` detects stale ones.
    """
    distributions = dict(space.distributions)

    def set_default(name: str, value: Any) -> None:
        distributions.setdefault(name, Choice((value,)))

    if stored_params:
        set_default("split", stored_params["split"])
        set_default(TARGET.name, stored_params.get(TARGET.name) is not False)
    set_default("split", Splitter.from_corpus(corpus).method)
    if Splitter(str(distributions["split"].extremes[0])).has_target_folds(corpus):
        set_default(TARGET.name, False)  # no validation target has a column
    for input_ in space.enabled_inputs:
        for name, value in input_.get_dataset_defaults(corpus).items():
            set_default(name, value)
    space = replace(space, distributions=distributions)
    if varying_names := {"split", "split_seed"} & space.varying_distributions.keys():
        raise UserError(
            f"{min(varying_names)} takes one value: scores on different splits do not compare."
        )
    return space


def restrict_space(
    space: SearchSpace, corpus: Corpus, training_row_count: int, log: Callable[[str], None]
) -> SearchSpace:
    """Return `space` with only the values that `corpus` supports. `log` gets what is dropped."""
    upper_bounds = _collect_upper_bounds(space, training_row_count)
    inputs_by_switch = space.declarations.components.inputs_by_switch
    dropped_by_reason: dict[str, dict[str, None]] = {}

    def is_usable(name: str, value: Any) -> bool:
        reason = _find_unusable_reason(name, value, corpus, space)
        if name in upper_bounds:
            maximum, unit = upper_bounds[name]
            if value > maximum:
                reason = f"there are only {maximum:,} {unit}"
        if reason is None:
            return True
        assignment = name if value is True else f"{name} = {value}"
        if not space.is_preset:
            raise UserError(
                f"{space.name} asks for {assignment}, but {reason}. Remove or change it."
            )
        column = inputs_by_switch[name].required_column if name in inputs_by_switch else None
        drops_all_values = column is not None and column not in corpus.available_inputs
        dropped_by_reason.setdefault(reason, {})[name if drops_all_values else assignment] = None
        return False

    def get_replacement(name: str) -> Any:
        if name in upper_bounds:
            maximum, _ = upper_bounds[name]
            return maximum
        return space.hyperparameters[name].default

    def restrict_distribution(name: str, distribution: Distribution) -> Distribution:
        usable_values = tuple(value for value in distribution.extremes if is_usable(name, value))
        if usable_values == distribution.extremes:
            return distribution
        return Choice(usable_values or (get_replacement(name),))

    named_configs = {
        config_name: {
            name: value if is_usable(name, value) else get_replacement(name)
            for name, value in values.items()
        }
        for config_name, values in space.named_configs.items()
    }
    distributions = {
        name: restrict_distribution(name, distribution)
        for name, distribution in space.distributions.items()
    }
    for name, (maximum, _) in upper_bounds.items():
        default = int(space.hyperparameters[name].default)
        distributions.setdefault(name, Choice((min(default, maximum),)))
    restricted = replace(space, distributions=distributions, named_configs=named_configs)
    for reason, names in dropped_by_reason.items():
        log(f"Left out {', '.join(names)}: {reason}.")
    _require_family_inputs(restricted)
    _require_any_input(restricted)
    require_gensim(restricted)
    return restricted


def require_gensim(space: SearchSpace) -> None:
    """Raise if a trial of `space` could use word vectors that need gensim, and it is missing."""
    if is_gensim_installed():
        return
    components = space.declarations.components
    for config in get_covering_configs(space):
        for input_ in components.get_inputs(SequenceInput):
            name = input_.source_hyperparameter
            if config.is_enabled(name) and components.sources[config[name]].needs_gensim:
                raise UserError(
                    f"{space.name} has {name} = {config[name]}, which {MISSING_GENSIM_MESSAGE}"
                )


def _collect_upper_bounds(space: SearchSpace, training_row_count: int) -> UpperBounds:
    components = space.declarations.components
    upper_bounds: UpperBounds = {}
    for family in FAMILIES.values():
        upper_bounds |= family(components).get_upper_bounds(training_row_count)
    for input_ in components.all_inputs:
        upper_bounds |= input_.get_upper_bounds(components, space.get_bounds)
    return upper_bounds


def _find_unusable_reason(name: str, value: Any, corpus: Corpus, space: SearchSpace) -> str | None:
    """Return why the hyperparameter `name` cannot take `value` on `corpus`, or None if it can."""
    components = space.declarations.components
    for input_ in components.all_inputs:
        column = input_.get_required_column(name, value)
        if column and column not in corpus.available_inputs:
            if column in ("graph", *RELATIONS) and "author" not in corpus.available_inputs:
                return "the posts have no author column (such as user_id) to link them to any edges"
            return f"the data has no {_COLUMN_DESCRIPTIONS.get(column, column)}"
    if name not in components.inputs_by_switch or value in DISABLED_VALUES:
        return None
    input_ = components.inputs_by_switch[name]
    if space.is_preset and (reason := input_.find_exclusion_reason(corpus)):
        return reason
    if source := components.pretrained.get(value):
        if not is_transformers_installed():
            return f"it {describe_missing_extra('transformers')}"
        if space.is_preset and source.language not in (None, corpus.language):
            return "the model is for another language"
    return None


def _require_family_inputs(space: SearchSpace) -> None:
    if space.is_preset:
        return
    for family_name in space.get_bounds("head"):
        for name, example in FAMILIES[family_name].required_inputs.items():
            if name not in space.enabled_hyperparameters:
                raise UserError(
                    f'{space.name} has head = "{family_name}", but no {name}. Add one, such as '
                    f'{name} = "{example}".'
                )


def _require_any_input(space: SearchSpace) -> None:
    """Raise unless some family and named config of `space` can have an input enabled."""
    enabling_values = {}
    for name, distribution in space.distributions.items():
        values = [value for value in distribution.extremes if value not in DISABLED_VALUES]
        enabling_values[name] = (values or distribution.extremes)[0]
    for family_name in space.get_bounds("head"):
        for config_name in space.named_configs or [""]:
            choices = enabling_values | {"head": family_name, NAMED_CONFIG_KEY: config_name}
            if space.declarations.components.get_modalities(space.resolve_with_values(choices)):
                return
    raise UserError(
        f"every input of {space.name} is disabled, so no model can be trained. Enable an "
        "embedding, a graph or a block, such as use_unigram = true. (Not every model family takes "
        "an embedding.)"
    )
