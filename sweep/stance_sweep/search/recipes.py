"""What `fit` trains: an exported selected ensemble, or the uniform average of several configs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stance_sweep.core.errors import UserError, make_unknown_name_error, require_count
from stance_sweep.core.format_versions import CONFIG_FORMAT, require_supported_format
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.missing_inputs import NO_MISSING_INPUTS, list_input_names, list_patterns
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.splits import DataSplits, Splitter
from stance_sweep.ensemble.selected_ensemble import Ensemble, Member, SelectedEnsemble
from stance_sweep.search.restriction import resolve_split, restrict_space
from stance_sweep.search.space import SearchSpace
from stance_sweep.search.space_files import load_space, parse_distributions, read_toml
from stance_sweep.training.declarations import Declarations

type ConfigSource = TrialConfig | Mapping[str, Any] | Path | str

_WEIGHT_LIMITS = Hyperparameter(1.0, low=1e-9, high=1e9)
_INVERSE_TEMPERATURE_LIMITS = Hyperparameter(1.0, low=0.01, high=100)


@dataclass(frozen=True)
class Recipe:
    """All that training a final model needs besides the data."""

    selected_ensemble: SelectedEnsemble
    declarations: Declarations
    metric: str | None = None

    def restrict_to_corpus(self, corpus: Corpus) -> Recipe:
        """Validate the recipe for `corpus`, which may differ from the one it was selected on."""
        declarations = self.declarations
        ensembles = {}
        for pattern, ensemble in self.selected_ensemble.by_missing_inputs.items():
            _require_class_count(ensemble, corpus)
            configs = []
            for member in ensemble.members:
                distributions = parse_distributions(member.config.params, declarations)
                space = SearchSpace("the selected ensemble", distributions, {}, declarations)
                space = _restrict_and_pin_space(space, corpus, len(corpus.train))
                configs.append(_get_only_config(space))
                declarations = space.declarations
            ensembles[pattern] = ensemble.replace_configs(configs)
        return Recipe(SelectedEnsemble(ensembles), declarations, self.metric)


def read_recipe(sources: Sequence[ConfigSource], corpus: Corpus) -> Recipe:
    """Read one selected ensemble, or any number of configs, from `sources`.

    An ensemble file among configs, as in `exports/*.toml`, is ignored: it is made of them.
    """
    config_sources = [source for source in sources if not _is_ensemble_file(source)]
    if len(sources) == 1 and not config_sources:
        return _read_ensemble_file(Path(str(sources[0]))).restrict_to_corpus(corpus)
    spaces = [
        load_space(source.params if isinstance(source, TrialConfig) else source)
        for source in config_sources
    ]
    if len({repr(space.declarations) for space in spaces}) != 1:
        raise UserError(
            "give one selected ensemble, one config, or several configs with the same plugins and "
            "[embeddings]."
        )
    members = []
    declarations = spaces[0].declarations
    for space in spaces:
        space = resolve_split(replace(space, declarations=declarations), corpus)
        train_indices = create_refit_splits(space.splitter, corpus).validation.train_indices
        space = _restrict_and_pin_space(space, corpus, len(train_indices))
        members.append(Member(_get_only_config(space), origin=space.name))
        declarations = space.declarations
    selected_ensemble = SelectedEnsemble({NO_MISSING_INPUTS: Ensemble(tuple(members))})
    return Recipe(selected_ensemble, declarations, spaces[0].metric)


def create_refit_splits(splitter: Splitter, corpus: Corpus) -> DataSplits:
    """Split `corpus` by `splitter`, or by author if it cannot: this only sets the epoch count."""
    is_supported = {
        "dev": "dev" in corpus.available_inputs,
        "target": corpus.train["target"].nunique() > 1,
    }
    if not is_supported.get(splitter.method, True):
        splitter = replace(splitter, method="author")
    return splitter.create_splits(corpus)


def _restrict_and_pin_space(
    space: SearchSpace, corpus: Corpus, training_row_count: int
) -> SearchSpace:
    return restrict_space(space, corpus, training_row_count, lambda line: None).pin_revisions()


def _require_class_count(ensemble: Ensemble, corpus: Corpus) -> None:
    for weights in filter(None, [*(ensemble.stacking_weights or ()), ensemble.class_weights]):
        if len(weights) != len(corpus.classes):
            raise UserError(
                f"the ensemble was selected for {len(weights)} classes, but {corpus.title} has "
                f"{len(corpus.classes)}."
            )


def _get_only_config(space: SearchSpace) -> TrialConfig:
    for name in space.varying_distributions:
        raise UserError(
            f"{space.name} is a search space, not one config: {name} has several values. Run it, "
            "then use a file from stance-sweep export."
        )
    return TrialConfig(next(space.iterate_grid()))


def _is_ensemble_file(source: ConfigSource) -> bool:
    is_file = isinstance(source, Path | str) and Path(source).is_file()
    return is_file and "members" in read_toml(Path(str(source)))


def _read_ensemble_file(path: Path) -> Recipe:
    document = read_toml(path)
    require_supported_format(path, document.get("format", CONFIG_FORMAT), CONFIG_FORMAT)
    try:
        selected_ensemble = SelectedEnsemble.from_dict(document)
        _validate_ensembles(selected_ensemble)
    except (KeyError, TypeError, ValueError, AttributeError, UserError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UserError(f"{path} is not a valid ensemble file: {cause}. Export it again.") from None
    declarations = Declarations.from_document(document, path.parent)
    fallbacks = declarations.components.fallbacks
    for name in list_input_names(selected_ensemble.by_missing_inputs):
        if name not in fallbacks:
            raise make_unknown_name_error(f"case in {path}", name, fallbacks)
    return Recipe(selected_ensemble, declarations, document.get("metric"))


def _validate_ensembles(selected_ensemble: SelectedEnsemble) -> None:
    """Raise UserError, TypeError or ValueError if a hand-edited file has an invalid value."""
    ensembles = selected_ensemble.by_missing_inputs
    if set(list_patterns(ensembles)) - ensembles.keys():
        raise UserError("one of its fallbacks is missing")
    for ensemble in ensembles.values():
        np.array(ensemble.stacking_weights, float)
        np.array(ensemble.class_weights, float)
        require_count("the number of members", len(ensemble.members))
        for member in ensemble.members:
            require_count("epochs", member.epochs or 1)
            _WEIGHT_LIMITS.validate_value("weight", member.weight)
            _INVERSE_TEMPERATURE_LIMITS.validate_value("sharpness", member.inverse_temperature)
            dict(member.config.params)
