"""Golden test of every JSON key, CSV header and DataFrame column that scripts can read.

To add a key, add it to output_keys.json. Removing or renaming one breaks users' scripts.
"""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import stance_sweep as ss
from stance_sweep.search.distributions import Choice
from stance_sweep.search.space_files import load_space

GOLDEN_FILE = Path(__file__).with_name("output_keys.json")
# Objects whose keys are user data or hyperparameter names. Their keys are recorded as "*".
DATA_KEYED_OBJECTS = {"by", "systems", "graphs", "columns", "samples", "params", "space", "data"}
SPACE = (
    '[space]\nhead = "linear"\nuse_unigram = true\ngraph = "netmf"\nl2 = [0.1, 1]\nseed = [1, 2, 3]'
)
VECTORS = "".join(
    f'[embeddings.{name}]\nmethod = "word2vec"\nsize = 4\n' for name in ("twita300", "fasttext")
)


def list_key_paths(value, path=()):
    """Return the dotted path of every key in a JSON value. List items share their list's path."""
    if isinstance(value, list):
        return set().union(*(list_key_paths(item, path) for item in value))
    if not isinstance(value, dict):
        return set()
    paths = set()
    for key, item in value.items():
        is_data_key = bool(path) and path[-1] in DATA_KEYED_OBJECTS
        item_path = (*path, "*" if is_data_key else key)
        paths |= {".".join(item_path), *list_key_paths(item, item_path)}
    return paths


def list_frame_keys(frame):
    return [*frame.columns, *sorted(list_key_paths(frame.attrs, ("attrs",)))]


def load_smallest_paper_space(name):
    """Return the preset `name` with one pair of systems, trained for one epoch."""
    space = load_space(name)
    named_configs = dict(list(space.named_configs.items())[:2])
    distributions = {**space.distributions, "epochs": Choice((1,))}
    return replace(space, named_configs=named_configs, distributions=distributions)


@pytest.mark.slow
def test_output_keys_match_golden_file(cli, small_data, monkeypatch):
    monkeypatch.setattr("stance_sweep.workflows.paper.load_space", load_smallest_paper_space)
    Path("space.toml").write_text(SPACE)
    Path("vectors.toml").write_text(VECTORS)
    cli("run", small_data, "--space", "space.toml", "--trials", 6, "--study", "a")
    cli("fit", small_data, "--out", "model")
    cli("predict", "model", small_data, "--out", "predict.csv")
    cli("baseline", "--out", "baseline.csv")
    cli("predictions", "--out", "predictions.csv")
    json_commands = {
        "check": [small_data],
        "studies": [],
        "status": [],
        "top": [],
        "confirm": [],
        "effects": ["--ablate"],
        "shares": ["model", small_data, "--by", "month", "--out", "shares.csv"],
        "score": [small_data, "predict.csv"],
        "compare": ["a", "--by", "fold"],
        "mistakes": ["--all", "--out", "mistakes.csv"],
        "markers": ["--out", "markers.csv"],
        "label-next": ["--model", "model", "--out", "label-next.csv"],
        "paper": [small_data, "--table", 2, "--vectors", "vectors.toml"],
    }
    actual = {
        f"{command} --json": sorted(list_key_paths(cli(command, *arguments, "--json")))
        for command, arguments in json_commands.items()
    }
    Path("top.csv").write_text(cli("top", "--csv"))
    actual |= {path.name: list(pd.read_csv(path)) for path in sorted(Path().glob("*.csv"))}
    study = ss.Study()
    frames = {
        "studies": ss.studies(),
        "predict": ss.predict("model", small_data),
        "shares": ss.shares("model", small_data, by=["month", "target"]),
        "score_table": ss.score_table(small_data, ["predict.csv", "baseline.csv"]),
        "compare": ss.compare(study),
        "label_next": ss.label_next(study, model=ss.load_model("model")),
        "Study.trials": study.trials(),
        "Study.predictions": study.predictions(),
        "Study.mistakes": study.mistakes(),
        "Study.markers": study.markers(),
    }
    actual |= {f"{name}()": list_frame_keys(frame) for name, frame in frames.items()}
    assert actual == json.loads(GOLDEN_FILE.read_text())
