"""A Hugging Face model may change while its name stays."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from builders import LABELS, make_labelled_frame
from stance_sweep import fit, predict, sweep
from stance_sweep.features import store
from tiny_bert import write_tiny_bert

pytestmark = pytest.mark.slow

SPACE = '[embeddings.own]\nmodel = "{}"\n[space]\nhead = "linear"\nsentence = "own"\n'


def change_weights(directory):
    weights = load_file(directory / "model.safetensors")
    save_file(
        {name: array[::-1].copy() for name, array in weights.items()},
        directory / "model.safetensors",
    )


def fit_and_predict(posts, source, workspace):
    return predict(fit(posts, source, workspace), posts)[LABELS].to_numpy()


@pytest.fixture
def posts(small_corpus):
    return make_labelled_frame(small_corpus)[:40]


def test_encoding_cache_misses_when_local_weights_change(posts, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (space := tmp_path / "spaces" / "s.toml").parent.mkdir()
    space.write_text(SPACE.format("bert"))
    write_tiny_bert(tmp_path / "bert")
    before = fit_and_predict(posts, space, workspace)
    change_weights(tmp_path / "bert")
    after = fit_and_predict(posts, space, workspace)
    np.testing.assert_array_equal(after, fit_and_predict(posts, space, tmp_path / "no cache"))
    assert np.abs(after - before).max() > 0.01


def test_study_keeps_commit_when_hub_main_moves(posts, workspace, tmp_path, monkeypatch):
    for module in ("constants", "file_download.constants"):
        monkeypatch.setattr(f"huggingface_hub.{module}.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(f"huggingface_hub.{module}.HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub" / "models--made--up"
    old_snapshot = write_tiny_bert(repository / "snapshots" / ("a" * 40))
    change_weights(shutil.copytree(old_snapshot, old_snapshot.with_name("b" * 40)))
    (main_ref := repository / "refs" / "main").parent.mkdir()
    (space := tmp_path / "s.toml").write_text(SPACE.format("made/up"))
    main_ref.write_text("a" * 40)
    study = sweep(posts, space, 1, workspace=workspace)
    before = fit_and_predict(posts, space, workspace)
    study_probabilities = fit_and_predict(posts, study, workspace)
    main_ref.write_text("b" * 40)
    after = fit_and_predict(posts, space, workspace)
    np.testing.assert_array_equal(after, fit_and_predict(posts, space, tmp_path / "no cache"))
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_array_equal(
        fit_and_predict(posts, study, tmp_path / "no study cache"), study_probabilities
    )


def test_features_version_invalidates_every_cache_entry(
    small_corpus, workspace, tmp_path, monkeypatch
):
    write_tiny_bert(tmp_path / "bert")
    (tmp_path / "v.txt").write_text("a 1 2\nb 2 1\n")
    (tmp_path / "s.toml").write_text(
        '[embeddings.tiny]\nmodel = "bert"\n[embeddings.own]\npath = "v.txt"\n[space]\nepochs = 1\n'
        'embedding = "tiny"\nsentence = "tiny"\nsimilarity = "raw"\nsimilarity_source = "own"\n'
        'graph = "netmf"\nuse_friend_community = true'
    )
    fit(small_corpus, tmp_path / "s.toml", workspace)
    entry_count = workspace.cache.get_usage()[0]
    monkeypatch.setattr(store, "FEATURES_VERSION", store.FEATURES_VERSION + " next")
    fit(small_corpus, tmp_path / "s.toml", workspace)
    assert workspace.cache.get_usage()[0] == 2 * entry_count
