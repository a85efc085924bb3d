from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors

from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import read_edges
from stance_sweep.graph import embed as embed_module
from stance_sweep.graph.embed import write_node_embeddings
from stance_sweep.graph.methods import GRAPH_METHODS, GraphEmbeddingConfig, compute_node_embeddings

EDGES = Path("edges.csv")
NODES = Path("nodes.txt")
OUTPUT = Path("vectors.txt")


@pytest.fixture(autouse=True)
def edge_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EDGES.write_text("Source,Target\n007,b\nb,ç\nç,007\nç,d\nloop,loop\n", encoding="utf-8")


@pytest.mark.parametrize("method", GRAPH_METHODS)
@pytest.mark.slow
def test_write_node_embeddings_output_loads_in_gensim(method):
    output_path = Path("new", "vectors.txt")
    assert write_node_embeddings(EDGES, method, output_path, p=2, q=3, seed=5) == (5, 1)
    loaded = KeyedVectors.load_word2vec_format(output_path)
    assert loaded.index_to_key == ["007", "b", "d", "loop", "ç"]
    config = GraphEmbeddingConfig(method, p=2, q=3)
    expected = compute_node_embeddings(read_edges(EDGES), loaded.index_to_key, config, seed=5)
    np.testing.assert_allclose(loaded.vectors, expected, rtol=1e-5)


def test_write_node_embeddings_with_node_list_keeps_order_and_zeros_unknown_ids():
    NODES.write_bytes(b"\xef\xbb\xbfd\r\n\r\nstranger\r\n 007 \r\nd\r\n")
    assert write_node_embeddings(EDGES, "netmf", OUTPUT, NODES) == (3, 1)
    loaded = KeyedVectors.load_word2vec_format(OUTPUT)
    assert loaded.index_to_key == ["d", "stranger", "007"]
    assert loaded.vectors.any(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("node_list", "message"),
    [
        (b"\n", "is empty"),
        (b"x\ny\n", "none of the ids"),
        (b"b\ntwo words\n", "whitespace"),
        (b"\xff\xfeb\x00", "not UTF-8"),
    ],
)
def test_write_node_embeddings_rejects_invalid_node_list(node_list, message):
    NODES.write_bytes(node_list)
    with pytest.raises(UserError, match=message):
        write_node_embeddings(EDGES, "netmf", OUTPUT, NODES)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method": "walk"}, "unknown graph method"),
        ({"q": -1}, "above 0"),
        ({"seed": -1}, "0 or greater, got -1"),
        ({"edges_path": Path("missing.csv")}, "missing.csv"),
        ({"nodes_path": Path("missing.txt")}, "missing.txt: cannot be read"),
        ({"output_path": Path()}, "is a directory"),
        ({"output_path": EDGES}, "never replaces an input"),
        ({"output_path": EDGES / "vectors.txt"}, "cannot write"),
    ],
)
def test_write_node_embeddings_rejects_invalid_argument(overrides, message):
    with pytest.raises(UserError, match=message):
        write_node_embeddings(
            **{"edges_path": EDGES, "method": "netmf", "output_path": OUTPUT} | overrides
        )


def test_write_node_embeddings_rejects_graph_of_self_loops():
    EDGES.write_text("Source,Target\na,a\n")
    with pytest.raises(UserError, match="nothing to embed"):
        write_node_embeddings(EDGES, "deepwalk", OUTPUT)


def test_write_node_embeddings_when_interrupted_keeps_old_file(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    OUTPUT.write_text("old")
    monkeypatch.setattr(embed_module, "compute_node_embeddings", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_node_embeddings(EDGES, "deepwalk", OUTPUT, overwrite=True)
    assert OUTPUT.read_text() == "old"
    assert sorted(Path().iterdir()) == [EDGES, OUTPUT]
