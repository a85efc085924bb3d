import numpy as np
import pytest

from faults.harness import SweepHarness
from stance_sweep.data.demo.writer import write_demo
from stance_sweep.data.readers.load import load_corpus


@pytest.fixture(scope="session")
def tiny_inputs(tmp_path_factory):
    """A synthetic corpus with no graph, and a file of random vectors for its words."""
    directory = tmp_path_factory.mktemp("tiny")
    write_demo(directory / "demo", scale=0.05, graph_scale=0.05)
    posts = load_corpus(directory / "demo").train
    data = directory / "posts.csv"
    labels = np.array(["AGAINST", "FAVOR", "NONE"])[posts["label"]]
    posts[["author", "text"]].assign(label=labels).to_csv(data, index=False)
    words = sorted({word for text in posts["text"] for word in text.lower().split()})
    rows = np.random.default_rng(0).normal(size=(len(words), 8)).round(3)
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, rows, strict=True)]
    (directory / "vectors.txt").write_text("\n".join(lines), encoding="utf-8")
    return data, directory / "vectors.txt"


@pytest.fixture
def harness(tiny_inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("STANCE_SWEEP_DB", raising=False)
    harness = SweepHarness(*tiny_inputs, tmp_path)
    yield harness
    harness.close()
