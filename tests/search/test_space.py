from dataclasses import replace

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from stance_sweep import UserError
from stance_sweep.data.corpus import Interactions
from stance_sweep.search.restriction import resolve_split, restrict_space
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.space_files import find_presets, load_space

SPACE_TEXT = "[space]\nuse_unigram = true\nhidden = [50, 100]\ndropout = {low = 0.1, high = 0.5}\n"


def restrict_to_corpus(space, corpus, log):
    space = resolve_split(space, corpus)
    train_indices = space.splitter.create_splits(corpus).validation.train_indices
    return restrict_space(space, corpus, len(train_indices), log)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SPACE_TEXT,
        SPACE_TEXT.replace("\n", "\r\n"),
        SPACE_TEXT.replace("100", "100.0, 50"),
    ],
)
def test_load_space_accepts_bom_crlf_and_repeated_values(tmp_path, text):
    (tmp_path / "a.toml").write_text(SPACE_TEXT)
    (tmp_path / "b.toml").write_text(text, newline="")
    assert load_space(tmp_path / "b.toml").to_dict() == load_space(tmp_path / "a.toml").to_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[space]\n\nencodr = 'cnn1d'", "line 3.*Did you mean 'encoder'"),
        ("[space]\nencoder = 'cnn2'", "line 2.*Did you mean 'cnn2d'"),
        ("[space]\nhidden = []", "line 2.*empty list"),
        ("[space]\nhidden = 1.5", "whole number"),
        ("[space]\ndropout = nan", "a number from"),
        ("[space]\nclean = 'true'", "without quotes"),
        ("[space]\nhidden = {low = 9, high = 3}", "Swap"),
        ("[space]\nhidden = {low = 1, high = 4, step = 2}", "miss"),
        ("[space]\ndropout = {low = 0, high = 0.5, log = true}", "above 0"),
        ("[space]\nclean = True", "line 2"),
        ("use_unigram = true", r"\[space\]"),
        ("[space]\nhidden = [1, 2]\n[[starts]]\nhidden = 3", "hidden in \\[\\[starts"),
        ("format = 99\n[space]", "Upgrade"),
        ("[embeddings.x]\npath = 'nowhere.vec'\n[space]", "not a file"),
        ("[space]\nuse_unigram = false", "every input"),
        ("[space]\nhead = 'linear'\nembedding = 'word2vec100'", "every input"),
        ("[space]\nuse_unigram = true\nfrequency_pca = [50, 900]", "only 1.. training rows"),
        ("[space]\nsimilarity = 'pca'\nsimilarity_pca = 301", "only 300 dimensions"),
        ("[space]\nuse_unigram = true\nsplit_seed = [1, 2]", "one value"),
        ("[space]\nuse_unigram = true\nsplit = 'dev'", "no dev file"),
    ],
)
def test_invalid_space_raises_with_cause(tmp_path, small_corpus, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        restrict_to_corpus(load_space(tmp_path / "mine.toml"), small_corpus, print)


def test_restrict_space_drops_missing_inputs_only_from_presets(small_corpus):
    text_only = replace(small_corpus, interactions=Interactions())
    lines = []
    space = restrict_to_corpus(load_space("paper"), text_only, lines.append)
    assert not {"graph", "use_friend_community"} & space.varying_distributions.keys()
    assert "use_friend_community" in " ".join(lines)
    with pytest.raises(UserError, match=r"use_friend_community.*FRIEND\.csv"):
        restrict_to_corpus(load_space({"use_friend_community": True}), text_only, print)


def test_restrict_space_names_install_command_without_transformers(small_corpus, monkeypatch):
    monkeypatch.setattr("stance_sweep.search.restriction.is_transformers_installed", lambda: False)
    with pytest.raises(UserError, match=r"pip install"):
        restrict_to_corpus(load_space({"embedding": "bert"}), small_corpus, print)


@pytest.mark.parametrize("name", find_presets())
def test_every_preset_yields_trials(name, small_corpus):
    sampler = Sampler(restrict_to_corpus(load_space(name), small_corpus, print), 0, "random", [])
    assert [sampler.sample_trial().number for _ in range(10)] == list(range(10))


NAMES = st.sampled_from([*load_space({}).hyperparameters, "typo"])
SCALARS = st.one_of(
    st.booleans(), st.integers(-2, 200), st.floats(), st.sampled_from(["none", "pca", "cnn2d", ""])
)
RANGES = st.dictionaries(st.sampled_from(["low", "high", "log", "step", "x"]), SCALARS)


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(NAMES, SCALARS | st.lists(SCALARS, max_size=3) | RANGES, max_size=2))
def test_arbitrary_table_raises_user_error_or_round_trips(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(tomli_w.dumps({"space": table | {"use_length": True}}))
    try:
        space = load_space(path)
    except UserError as error:
        assert "any.toml" in str(error)
        return
    params = Sampler(space, 0, "random", []).sample_trial().config.params
    assert list(load_space(params).iterate_grid()) == [params]
