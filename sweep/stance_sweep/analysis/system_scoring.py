"""Matching systems' prediction files to gold labels, and scoring them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from stance_sweep.analysis.scoring import Comparison, compare_systems
from stance_sweep.core.arrays import Array
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.classes import STANCES, Classes
from stance_sweep.core.errors import UserError
from stance_sweep.core.metrics import Metric
from stance_sweep.data.readers import label_sets
from stance_sweep.data.readers.label_sets import LabelSet, LabelSource
from stance_sweep.data.readers.matching import NO_MATCH, match_rows, require_matched_keys
from stance_sweep.data.splits import compute_resampling_groups
from stance_sweep.ensemble.intervals import LabelledRows

type PredictionSources = LabelSource | Sequence[LabelSource] | Mapping[str, LabelSource]


def score_systems(
    gold_source: LabelSource,
    prediction_sources: PredictionSources,
    by: str | None,
    metric_name: str | None,
) -> Comparison:
    """Score each of `prediction_sources`, overall and for each value of the column `by`."""
    sources = _name_sources(prediction_sources)
    gold = label_sets.read_gold(gold_source, sources.values())
    gold_columns = gold.tables[0].manifest.columns
    classes = gold.classes
    systems: dict[str, LabelSet] = {}
    for name, source in sources.items():
        systems[name] = label_sets.read_predictions(source, classes, gold_columns)
        classes = systems[name].classes
        _require_shared_class(gold, systems[name], classes)

    matches = {name: _match_system(gold, system) for name, system in systems.items()}
    is_scored = np.all([indices != NO_MATCH for indices in matches.values()], axis=0)
    gold_rows = gold.rows[is_scored].reset_index(drop=True)
    matched_rows = {
        name: system.rows.iloc[matches[name][is_scored]].reset_index(drop=True)
        for name, system in systems.items()
    }
    id_sources = [(gold, gold_rows["id"])]
    id_sources += [(system, matched_rows[name]["id"]) for name, system in systems.items()]

    posts = pd.DataFrame({"text": gold_rows["id"]})
    for role in ("author", "group"):
        column = label_sets.find_first_column(role, id_sources)
        posts[role] = "" if column is None else column
    # Rows with the same id are one post, so they are resampled together.
    group_type, group_ids = compute_resampling_groups(posts, gold_rows["id"].factorize()[0])
    gold_labels = gold_rows["label"].to_numpy(np.int64)
    folds = np.zeros(len(gold_labels), np.int64)
    metric = Metric.from_classes(classes, metric_name)
    comparison = compare_systems(
        LabelledRows(gold_labels, group_ids, folds, Authorship.from_posts(posts), metric),
        group_type,
        {name: rows["label"].to_numpy(np.int64) for name, rows in matched_rows.items()},
        label_sets.require_column(by, id_sources).rename(by) if by else None,
    )

    if skipped_count := int((~is_scored).sum()):
        comparison.notes.append(
            f"Gold posts with no text and no prediction, not scored: {skipped_count:,}."
        )
    for name, system in systems.items():
        unscored_count = int((~system.rows["id"].isin(matched_rows[name]["id"])).sum())
        comparison.overall[name]["unscored"] = unscored_count
        if unscored_count:
            comparison.notes.append(
                f"Predictions of {name} with no gold label, not scored: {unscored_count:,}."
            )
    return comparison


def make_distinct_names(sources: Sequence[object]) -> list[str]:
    """Return the shortest distinct names for `sources`: stems, file names, paths or numbers."""
    paths = [
        Path(source if isinstance(source, Path | str) else "predictions") for source in sources
    ]
    stems = [path.stem for path in paths]
    for names in (stems, [path.name for path in paths], list(map(str, paths))):
        if len(set(names)) == len(names):
            return names
    return [f"{stem} {number}" for number, stem in enumerate(stems, 1)]


def _name_sources(sources: PredictionSources) -> Mapping[str, LabelSource]:
    if isinstance(sources, pd.DataFrame | Path | str):
        sources = [sources]
    if not len(sources):
        raise UserError("there are no predictions to score. Give at least one system's.")
    if isinstance(sources, Mapping):
        return sources
    return dict(zip(make_distinct_names(sources), sources, strict=True))


def _match_system(gold: LabelSet, system: LabelSet) -> Array:
    """Return each gold row's index in `system.rows`. Only a post with no text may have none."""
    indices, key_name = match_rows(gold, system)
    ids = gold.rows["id"]
    texts = gold.find_column("text", ids)
    gold_row_count = sum({table.name: len(table.raw.cells) for table in gold.tables}.values())
    # Rows without ids are numbered, and a sample's row numbers are those of other posts.
    is_unverified = texts is None or system.find_column("text", system.rows["id"]) is None
    if is_unverified and not gold.has_id_column and len(system.rows) > gold_row_count:
        raise UserError(
            f"{gold.name} has no id column and fewer rows than {system.name}, so it is not known "
            "which posts it labels. Add their ids, or keep every row and leave some labels empty."
        )
    keys = ids if texts is None or key_name == "id" else texts
    is_required = np.ones(len(ids), bool)
    if texts is not None and (indices != NO_MATCH).any():
        is_required = texts.ne("").to_numpy()
    require_matched_keys(indices[is_required], keys[is_required], system.name, key_name)
    return indices


def _require_shared_class(gold: LabelSet, system: LabelSet, classes: Classes) -> None:
    """Raise UserError if `gold` and `system` share no label, unless `classes` are declared."""
    if classes == STANCES or classes.names == gold.tables[0].manifest.classes:
        return
    gold_names, predicted_names = (
        [classes.names[index] for index in np.unique(label_set.rows["label"])]
        for label_set in (gold, system)
    )
    if set(gold_names).isdisjoint(predicted_names):
        raise UserError(
            f"{gold.name} has the labels {gold_names} and {system.name} has {predicted_names}, "
            "with none in common. Use the same labels in both, or map them under [labels] in "
            "dataset.toml. If the gold labels are placeholders, give the real ones."
        )
