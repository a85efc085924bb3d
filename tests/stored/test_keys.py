"""Golden files of stored keys. Changing one needs a new format version and a migration."""

import json
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from stance_sweep import fit, load_data, sweep
from stance_sweep.core.arrays import unpack_json
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.ensemble.unfinished import UnfinishedWork
from stance_sweep.features.word_vectors import NgramHasher
from stance_sweep.graph.methods import GraphEmbeddingConfig

GOLDEN_DIRECTORY = Path(__file__).parent / "keys"
DATA_DIRECTORY = Path(__file__).parent / "format-2" / "synthetic"
CONFIG = {"head": "linear", "use_unigram": True, "use_retweet_community": True}
# Tables whose keys are hyperparameter names, digests or installed libraries.
OPEN_TABLES = ("space", "member_arrays", "versions", "baselines")
# Whether an ensemble has these depends on the scores. test_ensemble_... covers them.
SCORE_DEPENDENT_KEYS = ("correction", "class_weights", "fallbacks")


def list_keys(path, value):
    """Yield the dotted path of every key in the JSON `value`."""
    if isinstance(value, list):
        for item in value:
            yield from list_keys(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(OPEN_TABLES):
        for key in value.keys() - SCORE_DEPENDENT_KEYS:
            yield f"{path}.{key}"
            yield from list_keys(f"{path}.{key}", value[key])


def list_study_keys(database_path):
    with closing(sqlite3.connect(database_path)) as connection:
        for table in ("sweep_format", "sweep_notes", "sweep_predictions", "sweep_trials"):
            columns = connection.execute(f"SELECT * FROM {table}").description
            yield from (f"{table}.{column[0]}" for column in columns)
        for table in ("study_user_attributes", "trial_user_attributes"):
            yield from (
                f"{table}.{key}" for [key] in connection.execute(f"SELECT key FROM {table}")
            )
        for name, value in connection.execute("SELECT name, value FROM sweep_notes"):
            yield from list_keys("note", {name: json.loads(value)})
        for [model] in connection.execute("SELECT model FROM sweep_predictions WHERE fold = -2"):
            yield f"sweep_predictions.model={model}"


def list_export_keys(paths):
    for path in paths:
        kind = "pick" if path.name == "pick.toml" else "config"
        yield from list_keys(kind, tomllib.loads(path.read_text(encoding="utf-8")))


def list_model_keys(directory):
    manifest = json.loads((directory / "model.json").read_bytes())
    arrays = load_file(directory / "arrays.safetensors")
    yield from list_keys("manifest", manifest)
    yield from (f"manifest.state={name}" for name in manifest["state"])
    yield from (f"arrays.{name}" for name in arrays)
    yield from list_keys("arrays.calibration.metadata", unpack_json(arrays["calibration.metadata"]))


@pytest.mark.slow
def test_stored_keys_match_golden_files(workspace, tmp_path):
    corpus = load_data(DATA_DIRECTORY)
    study = sweep(corpus, CONFIG, 1, workspace=workspace, workers=1)
    fit(corpus, CONFIG, workspace, workers=1).save(tmp_path / "model")
    for name, keys in [
        ("study", list_study_keys(workspace.database_path)),
        ("export", list_export_keys(study.export(tmp_path / "export"))),
        ("model", list_model_keys(tmp_path / "model")),
    ]:
        assert sorted(set(keys)) == (GOLDEN_DIRECTORY / f"{name}.txt").read_text().splitlines()


def test_ensemble_keeps_optional_keys_and_digests():
    member = {"epochs": 3, "weight": 1.0, "origin": "trial 0", "sharpness": 2.0, "space": CONFIG}
    ensemble = {"members": [member], "correction": [[0.5]], "class_weights": [1.0]}
    stored = ensemble | {"fallbacks": [{"case": ["no_edges", "alone", "new_target"], **ensemble}]}
    selected = SelectedEnsemble.from_dict(stored)
    assert selected.to_dict() == stored
    assert selected.members[0].key == "b7cf6ff52db299b952ba"
    assert selected.ensemble.fingerprint == "79aeb844277fdbfa882a"


def test_optional_records_keep_their_keys():
    work = {"kind": "trials", "reason": "a", "next_step": "b"}
    assert UnfinishedWork.from_dict(work).to_dict() == work
    hasher = {"shortest": 3, "longest": 6, "bucket_count": 10, "lower_case": True}
    assert NgramHasher.from_dict(hasher).to_dict() == hasher
    assert GraphEmbeddingConfig("node2vec").name == "node2vec"
    assert (
        GraphEmbeddingConfig("node2vec", "friends", 2.0, 4.0).name
        == "node2vec edges=friends p=2.0 q=4.0"
    )
