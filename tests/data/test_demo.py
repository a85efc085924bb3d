import numpy as np
import pytest

from stance_sweep.core.classes import STANCES
from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import RELATIONS
from stance_sweep.data.demo.writer import write_demo
from stance_sweep.data.readers.load import load_corpus, load_gold


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    write_demo(directory)
    return directory


def test_write_demo_has_sardistance_layout(directory):
    corpus = load_corpus(directory)
    assert corpus.title.endswith("(synthetic)")
    assert np.bincount(corpus.labels).tolist() == [1028, 589, 515]
    assert load_gold(directory, STANCES)["id"].tolist() == corpus.test["id"].tolist()
    assert len(corpus.test) == 1110
    assert corpus.available_inputs == {
        "author",
        "bio_emoji",
        "created_at",
        "retweet_count",
        "graph",
        *RELATIONS,
    }
    assert (len(corpus.interactions.nodes), corpus.interactions.edge_count) == (5000, 30_000)
    assert corpus.warnings == ()


@pytest.mark.slow
def test_write_demo_has_noisy_text_and_graph_signals(directory):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.model_selection import cross_val_predict

    corpus = load_corpus(directory)
    words = TfidfVectorizer(min_df=2).fit_transform(corpus.train["text"])
    predicted_labels = cross_val_predict(
        LogisticRegression(alpha=1 / 3), words, corpus.labels, cv=3
    )
    assert 0.52 < f1_score(corpus.labels, predicted_labels, labels=[0, 1], average="macro") < 0.68

    author_labels = (
        corpus.train.groupby("author")["label"].first().reindex(corpus.interactions.nodes)
    )
    edges = corpus.interactions.relations["friend"]
    endpoints = np.stack(
        [author_labels.to_numpy()[edges.source], author_labels.to_numpy()[edges.target]]
    )
    endpoints = endpoints[:, ~np.isnan(endpoints).any(axis=0)]
    assert 0.48 < (endpoints[0] == endpoints[1]).mean() < 0.7  # by chance, 0.37


@pytest.mark.slow
def test_write_demo_is_deterministic_for_seed(tmp_path):
    digests = []
    for seed in (0, 1, 0):
        write_demo(tmp_path, scale=0.1, graph_scale=0.1, seed=seed)
        digests.append(load_corpus(tmp_path).digest)
    assert digests[0] == digests[2] != digests[1]


def test_write_demo_full_graph_is_heavy_tailed(tmp_path):
    write_demo(tmp_path, full_graph=True, scale=0.1, graph_scale=0.01)
    interactions = load_corpus(tmp_path).interactions
    assert (len(interactions.nodes), interactions.edge_count) == (6697, 28_718)
    endpoints = [end for edges in interactions.relations.values() for end in edges[:2]]
    degrees = np.bincount(np.concatenate(endpoints))
    assert degrees.max() > 100 * np.median(degrees)


@pytest.mark.parametrize("has_demo", [False, True])
@pytest.mark.parametrize("name", ["TRAIN.csv", "mine.xlsx", "dataset.toml"])
def test_write_demo_rejects_directory_with_other_data(name, has_demo, tmp_path):
    if has_demo:
        write_demo(tmp_path, scale=0.01, graph_scale=0.01)
    (tmp_path / name).write_text("mine")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(UserError, match="holds other data"):
        write_demo(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
