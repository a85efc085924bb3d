from dataclasses import replace
from pathlib import Path

import pytest

from stance_sweep import Study, paper_tables
from stance_sweep.data.demo.writer import write_demo
from stance_sweep.reporting.paper_tables import build_paper_table
from stance_sweep.search.distributions import Choice
from stance_sweep.search.space_files import load_space
from tiny_bert import write_tiny_bert

TINY_VECTORS = "".join(
    f'[embeddings.{name}]\nmethod = "word2vec"\nsize = 4\n' for name in ("twita300", "fasttext")
)

pytestmark = pytest.mark.slow


def limit_epochs(monkeypatch, epochs):
    def load_short_space(name):
        space = load_space(name)
        return replace(space, distributions={**space.distributions, "epochs": Choice((epochs,))})

    monkeypatch.setattr("stance_sweep.workflows.paper.load_space", load_short_space)


def test_paper_table_2_uses_declared_vectors(cli, small_data, monkeypatch):
    limit_epochs(monkeypatch, 4)
    Path("v.txt").write_text("a 1 2\nb 2 1\n")
    Path("v.toml").write_text(
        '[embeddings.twita300]\nmethod = "word2vec"\nsize = 4\n'
        '[embeddings.fasttext]\npath = "v.txt"'
    )
    [table] = cli("paper", small_data, "--table", 2, "--vectors", "v.toml", "--json")
    rows = table["rows"]
    assert len(rows) == 10
    assert not any(row["stand_in"] for row in rows)
    author_vector_gain = rows[0]["test_100"] - rows[1]["test_100"]
    assert author_vector_gain > 0
    assert f"9: {author_vector_gain:+.3f}, " in table["notes"][-2]
    assert "not run" in table["notes"][-1]


def test_paper_table_1_marks_stand_in_vectors(cli, tmp_path, monkeypatch):
    limit_epochs(monkeypatch, 2)
    write_demo(tmp_path / "data", scale=0.04)
    write_tiny_bert(tmp_path / "bert")
    Path("v.toml").write_text('[embeddings.bert]\nmodel = "bert"\n' + TINY_VECTORS)
    [table] = cli("paper", "data", "--table", 1, "--vectors", "v.toml", "--json")
    rows = {row["system"]: row for row in table["rows"]}
    assert len(rows) == 13
    assert all(0 < row["test_80"] < 1 for row in rows.values())
    stand_ins = {name.split(",")[0] for name, row in rows.items() if row["stand_in"]}
    assert stand_ins == {"TWITA100", "GloVe"}
    svm_row = rows["Baseline: SVM on unigrams"]
    cli("run", "data", "--space", "smoke", "--trials", 1, "--no-confirm")
    assert svm_row["eval_f_avg"] == Study().baselines["SVM on unigrams"]
    assert svm_row["test_80"] != svm_row["test_100"]


def test_paper_tables_without_edges_marks_graph_rows(
    workspace, small_corpus, tmp_path, monkeypatch
):
    limit_epochs(monkeypatch, 1)
    frame = small_corpus.train[["text"]][:40].assign(label=["AGAINST", "FAVOR"] * 20)
    (tmp_path / "v.toml").write_text(TINY_VECTORS)
    [table] = paper_tables(frame, 2, vectors=str(tmp_path / "v.toml"), workspace=workspace)
    assert [row.system.endswith("(left out)") for row in table.rows] == [True, False] * 5
    assert not any("gain" in note for note in table.notes)
    assert build_paper_table(table).header == ["system", "Eval accuracy", "Eval f-avg"]
