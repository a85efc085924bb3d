"""Format 1 to 2: the tables.

Format 1 stored no folds, and one digest of all the data. Converting those needs the data, so they
are kept in the document `format_1` until `format_1_data` is called with it.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, MetaData, Table, delete, insert, select

from stance_sweep.ensemble.selection_result import CrossValidatedTrial
from stance_sweep.storage import optuna_tables
from stance_sweep.storage.optuna_view import OptunaView
from stance_sweep.storage.schema import NOTES, TRIALS
from stance_sweep.storage.trial_rows import read_trials

_CLASSES = ["AGAINST", "FAVOR", "NONE"]
_CLASS_SCORES = ("f1_against", "f1_favor", "f1_none")
_SCORES = ("f_avg", "accuracy", *_CLASS_SCORES)
_UNCHANGED_COLUMNS = (
    *("study", "number", "state", "params"),
    *("best_epoch", "seconds", "screened", "failure"),
)
_SCREENING_GROUP_PARAMS = (
    *("embedding", "similarity", "similarity_source", "similarity_pca", "encoder"),
    *("max_tokens", "clean", "batch_size"),
)


def migrate_format_1(connection: Connection) -> None:
    all_trial_rows = _migrate_trials(connection)
    metadata_by_study: dict[str, dict[str, Any]] = defaultdict(dict)
    for study_name, key, value in connection.execute(select(NOTES)).all():
        metadata_by_study[study_name][key] = value
    connection.execute(delete(NOTES))
    for study_name, old_metadata in metadata_by_study.items():
        trial_rows = [row for row in all_trial_rows if row["study"] == study_name]
        metadata = _convert_metadata(old_metadata, trial_rows)
        for key, value in metadata.items():
            connection.execute(insert(NOTES), {"study": study_name, "name": key, "value": value})
        data_digest = metadata["format_1"]["digest"]
        if optuna_name := _find_optuna_name(connection, study_name, data_digest, trial_rows):
            _migrate_optuna_study(connection, study_name, optuna_name, metadata)


def _migrate_trials(connection: Connection) -> list[dict[str, Any]]:
    """Recreate sweep_trials with the current columns, and return its rows."""
    old_table = Table(TRIALS.name, MetaData(), autoload_with=connection)
    old_rows = connection.execute(select(old_table).order_by(old_table.c.number)).mappings().all()
    old_table.drop(connection)
    TRIALS.create(connection)
    screening_groups: dict[tuple, int] = {}
    rows = [_convert_trial(dict(old_row), screening_groups) for old_row in old_rows]
    if rows:
        connection.execute(insert(TRIALS), rows)
    return rows


def _convert_trial(old: dict[str, Any], screening_groups: dict[tuple, int]) -> dict[str, Any]:
    """Return the new row. `screening_groups` collects the first trial number of each group."""
    scores = {}
    if old["f_avg"] is not None:
        scores = {name: old[name] for name in _SCORES}
        scores["macro_f1"] = sum(old[name] for name in _CLASS_SCORES) / len(_CLASSES)
    screening_group = None
    if old["screened_f_avg"] is not None:
        group_key = (old["study"], *map(old["params"].get, _SCREENING_GROUP_PARAMS))
        screening_group = screening_groups.setdefault(group_key, old["number"])
    return {
        **{name: old[name] for name in _UNCHANGED_COLUMNS},
        **{name: scores.get(name) for name in ("f_avg", "macro_f1", "accuracy")},
        "score": old["f_avg"],
        "scores": scores,
        "screened_score": old["screened_f_avg"],
        "screening_group": screening_group,
    }


def _convert_metadata(old: dict[str, Any], trial_rows: list[dict]) -> dict[str, Any]:
    record = dict(old["record"])
    data = record.pop("data")
    validation_indices = record.pop("held_rows")
    record |= {
        "id": uuid4().hex,
        "data_title": data["title"],
        "data_summary": data["summary"],
        "data_digests": {},
        "stop_words": None,
        "segment": False,
        "classes": _CLASSES,
        "metric_name": "f_avg",
        "unit": None,
        "validation_rows": len(validation_indices),
        "revisions": {},
    }
    split = {"digest": data["digest"], "held_rows": validation_indices}
    metadata = old | {"record": record, "format_1": split}
    baselines = metadata.pop("confirmed_baselines", {})
    if "confirmation" in old:
        metadata["confirmation"] = _convert_selection(old["confirmation"], baselines, trial_rows)
    return metadata


def _convert_selection(
    old: dict[str, Any], baselines: dict[str, float], trial_rows: list[dict]
) -> dict[str, Any]:
    new_keys = {"f_avg": "score", "validation_f_avg": "validation_score"}
    members = [
        {
            "origin": f"trial {entry['number']}",
            "weight": entry["weight"],
            "epochs": entry["epochs"],
            "space": trial_rows[entry["number"]]["params"],
        }
        for entry in old["ranking"]
        if entry["weight"]
    ]
    baseline_name, baseline_score = next(iter(baselines.items()), (None, None))
    return {
        "scores": {"f_avg": old["expected_f_avg"]},
        "expected": old["expected_f_avg"],
        "interval": old["interval"],
        "baseline_name": baseline_name,
        "baseline": baseline_score,
        "pick": {"members": members},
        "ranking": [
            {new_keys.get(key, key): value for key, value in entry.items()}
            for entry in old["ranking"]
        ],
        "trials_seen": old["trials_seen"],
        "confusion": old["confusion"],
        "mistakes": old["mistakes"],
        "notes": [
            "An earlier release made this estimate, without the validation rows, which its "
            "confusion matrix includes. Run confirm again for figures from the same rows."
        ],
    }


def _find_optuna_name(
    connection: Connection, study_name: str, data_digest: str, trial_rows: list[dict]
) -> str | None:
    """Return the name of the matching Optuna study, which may have been renamed or deleted."""
    digests = optuna_tables.get_study_attribute(connection, "data_digest")
    migrated = optuna_tables.get_study_attribute(connection, optuna_tables.ID_ATTRIBUTE)
    scores = {(row["number"], row["score"]) for row in trial_rows if row["scores"]}
    for name in sorted(digests.keys() - migrated.keys(), key=lambda name: name != study_name):
        study_id = optuna_tables.get_study_id(connection, name)
        values = optuna_tables.get_trial_values(connection, study_id).items()
        is_same_study = len(scores & values) > len(values) / 2 if values else name == study_name
        if is_same_study and digests[name] == data_digest:
            return name
    return None


def _migrate_optuna_study(
    connection: Connection, study_name: str, optuna_name: str, metadata: Mapping[str, Any]
) -> None:
    """Set the id attribute, and replace the values of the cross-validated trials."""
    record = metadata["record"]
    study_id = optuna_tables.get_study_id(connection, optuna_name)
    attributes = {optuna_tables.ID_ATTRIBUTE: record["id"]}
    optuna_tables.set_study_attributes(connection, study_id, attributes)
    if study_id and "confirmation" in metadata:
        trials = read_trials(connection, study_name)
        ranking = list(map(CrossValidatedTrial.from_dict, metadata["confirmation"]["ranking"]))
        view = OptunaView(connection, study_id, record["varying"], ranking=None)
        view.sync_trials(connection, trials)
        view.set_ranking(connection, trials, ranking)
