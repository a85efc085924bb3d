import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import stance_sweep
from builders import LABELS
from stance_sweep import UserError, Workspace, fit, load_model, predict
from stance_sweep.features.word_vectors import WordVectors
from tiny_bert import write_tiny_bert

CONFIG = {
    "embedding": "word2vec100",
    "encoder": "bilstm",
    "similarity": "raw",
    "similarity_source": "word2vec100",
    "clean": True,
    "use_chargrams": True,
    "use_retweet_community": True,
    "use_created_at": True,
    "frequency_pca": 20,
    "graph": "netmf",
    "epochs": 2,
}
LINEAR = {
    "head": "linear",
    "use_tfidf_unigram": True,
    "use_friend_community": True,
    "graph": "netmf",
}

pytestmark = pytest.mark.slow


def predict_probabilities(model, data):
    return predict(model, data)[LABELS].to_numpy()


@pytest.fixture(scope="module")
def saved_model(small_data, tmp_path_factory):
    """The directory of a saved ensemble, and its predictions before it was saved."""
    directory = tmp_path_factory.mktemp("saved")
    for _ in range(2):  # the second fit reads the cache
        model = fit(small_data, [CONFIG, LINEAR], directory / "workspace", calibrate=False)
    model.save(directory / "model")
    expected = predict(model, small_data)
    shutil.rmtree(directory / "workspace")
    return directory / "model", expected


def test_predict_in_new_process_needs_no_cache(saved_model, small_data, tmp_path):
    directory, expected = saved_model
    command = [
        sys.executable,
        "-m",
        "stance_sweep",
        "predict",
        directory,
        small_data,
        "--out",
        "p.tsv",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    lines = (tmp_path / "p.tsv").read_text().splitlines()
    assert lines == (expected["id"] + "\t" + expected["label"]).tolist()
    assert sorted(path.name for path in directory.iterdir()) == ["arrays.safetensors", "model.json"]
    assert stance_sweep.score(small_data, tmp_path / "p.tsv")["f_avg"] > 0.5


def test_predict_is_independent_of_batch(saved_model, small_corpus):
    posts = small_corpus.test[["id", "author", "text"]][:6].copy()
    posts.loc[5] = ["odd", "nobody", "zzzz qqqq"]
    unbatched = [predict_probabilities(saved_model[0], posts[row : row + 1]) for row in range(6)]
    np.testing.assert_allclose(
        np.vstack(unbatched), predict_probabilities(saved_model[0], posts), atol=1e-5
    )


def test_predict_embeds_new_authors_from_their_edges(saved_model, small_corpus, tmp_path):
    train = small_corpus.train
    rows = [f"{index},{author},same words" for index, author in enumerate(["a", "f", "lonely"])]
    (tmp_path / "TEST.csv").write_text("\n".join(["tweet_id,user_id,text", *rows]))
    edges = [
        f"{new},{old}"
        for label, new in enumerate("af")
        for old in train["author"][train["label"] == label]
    ]
    (tmp_path / "FRIEND.csv").write_text("\n".join(["Source,Target", *edges]))
    predictions = predict(saved_model[0], tmp_path)
    assert predictions.attrs["authors"] == {"stored": 0, "from_edges": 2, "unknown": 1}
    assert predictions.attrs["missing"] == ["created_at"]
    assert predictions["label"][:2].tolist() == ["AGAINST", "FAVOR"]


def test_saved_model_contains_its_vector_file_and_encoder(small_data, small_corpus, tmp_path):
    sources = tmp_path / "sources"
    sources.mkdir()
    write_tiny_bert(sources / "bert")
    words = [*sorted(set(" ".join(small_corpus.train["text"]).split()))[:300], "unseenword"]
    vectors = np.random.default_rng(0).random((len(words), 2))
    (sources / "v.txt").write_text(
        "".join(f"{w} {x} {y}\n" for w, (x, y) in zip(words, vectors, strict=True))
    )
    (sources / "space.toml").write_text(
        '[embeddings.tiny]\nmodel = "bert"\n[embeddings.own]\npath = "v.txt"\n[space]\nepochs = 1\n'
        'embedding = "tiny"\nsentence = "tiny"\nsimilarity = "raw"\nsimilarity_source = "own"'
    )
    model = fit(small_data, sources / "space.toml", Workspace(tmp_path / "workspace"))
    expected = predict_probabilities(model, small_data)
    model.save(tmp_path / "model")
    shutil.rmtree(sources)
    np.testing.assert_allclose(
        predict_probabilities(tmp_path / "model", small_data), expected, atol=1e-5
    )
    stored = WordVectors.from_arrays(
        load_model(tmp_path / "model").store.state["vectors own False"]
    )
    np.testing.assert_allclose(stored.look_up_tokens(["unseenword"]), vectors[-1:], rtol=1e-6)
    for file in (tmp_path / "model").rglob("*.*"):
        assert str(tmp_path).encode() not in file.read_bytes(), file


def scale_weights(directory, factor):
    arrays = load_file(directory / "arrays.safetensors")
    scaled = {
        name: array * np.float32(factor)
        for name, array in arrays.items()
        if name.startswith("member")
    }
    save_file(arrays | scaled, directory / "arrays.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "model.json").write_text(json.dumps({"format": 99})), "Upgrade"),
        (lambda path: (path / "arrays.safetensors").write_bytes(b"short"), "damaged"),
        (lambda path: scale_weights(path, 0), "damaged"),
        (lambda path: scale_weights(path, np.nan), "damaged"),
        (lambda path: scale_weights(path, -1), "damaged"),
        (lambda path: (path / "model.json").unlink(), "not a model"),
    ],
)
def test_load_model_explains_unreadable_model(saved_model, tmp_path, damage, message):
    damage(shutil.copytree(saved_model[0], tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        load_model(tmp_path / "model")


def test_save_replaces_only_a_model(saved_model, tmp_path):
    model = load_model(saved_model[0])
    model.save(tmp_path / "model")
    model.save(tmp_path / "model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        model.save(tmp_path / "model")
    assert (tmp_path / "model" / "notes.txt").read_text() == "mine"


def test_predict_keeps_index_of_frame_or_series(saved_model, small_corpus):
    posts = small_corpus.test[["text"]].sample(20, random_state=0)
    expected = predict(saved_model[0], posts["text"].tolist())["label"].tolist()
    for data in (posts, posts["text"]):
        assert (
            posts.assign(label=predict(saved_model[0], data)["label"])["label"].tolist() == expected
        )
