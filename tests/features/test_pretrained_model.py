import json
import shutil

import numpy as np
import pytest
import torch

from stance_sweep.core.errors import UserError
from stance_sweep.features import hub, pretrained_model
from stance_sweep.features.pretrained_model import PretrainedModel
from stance_sweep.features.sources import Hardware, PoolingSpec
from tiny_bert import write_tiny_bert

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow  # imports transformers

TEXTS = ["le sardine", "", "in piazza!", "no", "la sardina " * 4, "perché 🐟"]
SINGLE_TEXTS = [(text, "") for text in TEXTS]
TEXT_PAIRS = [(text, "il mare") for text in TEXTS]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_tiny_bert(tmp_path_factory.mktemp("bert"))


def encode_pairs(model_directory, pairs, pooling, threads=1):
    model = PretrainedModel(str(model_directory), hardware=Hardware(threads))
    return model.encode_subwords(model.tokenize_pairs(pairs, pooling.max_tokens), pooling)


def compute_reference_states(model_directory, pairs):
    """Yield each pair's states in all layers of the stock model, and its hypothesis mask."""
    model = transformers.AutoModel.from_pretrained(model_directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    for text, hypothesis in pairs:
        inputs = tokenizer(text, hypothesis or None, return_tensors="pt")
        with torch.no_grad():
            states = model(**inputs, output_hidden_states=True).hidden_states
        yield torch.cat(states).numpy(), np.equal(inputs.sequence_ids(), 1)


@pytest.mark.parametrize("kind", ["bert", "deberta-v2"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.002), (torch.bfloat16, 0.06)])
def test_encode_subwords_on_threads_matches_the_stock_model(
    tmp_path, monkeypatch, kind, dtype, tolerance
):
    model_directory = write_tiny_bert(tmp_path, kind, layers=4)
    monkeypatch.setattr(pretrained_model, "get_fastest_dtype", lambda _: dtype)
    monkeypatch.setattr(pretrained_model, "CPU_BATCH_TOKENS", 45)
    single_references = list(compute_reference_states(model_directory, SINGLE_TEXTS))
    pair_references = list(compute_reference_states(model_directory, TEXT_PAIRS))

    def pool_pair(states, is_hypothesis):
        return [
            states[4, 0],
            *(
                layer[mask].mean(0)
                for layer in states[2:4]
                for mask in (~is_hypothesis, is_hypothesis)
            ),
        ]

    for pairs, pooling, expected in [
        (SINGLE_TEXTS, PoolingSpec("tokens"), [states[4] for states, _ in single_references]),
        (
            SINGLE_TEXTS,
            PoolingSpec("sentence"),
            [states[4].mean(0)[None] for states, _ in single_references],
        ),
        (
            TEXT_PAIRS,
            PoolingSpec("tokens", skipped_layers=1),
            [states[3] for states, _ in pair_references],
        ),
        (TEXT_PAIRS, PoolingSpec("pair"), [pool_pair(*reference) for reference in pair_references]),
    ]:
        actual = np.concatenate(encode_pairs(model_directory, pairs, pooling, threads=2))
        assert np.abs(actual - np.concatenate(expected)).mean() < tolerance


@pytest.mark.parametrize(("max_tokens", "length"), [(1, 1), (2, 2), (5, 5), (1000, 128)])
def test_tokenize_pairs_truncates_long_texts(model_directory, max_tokens, length):
    [vectors] = encode_pairs(model_directory, [("a " * 300, "")], PoolingSpec("tokens", max_tokens))
    assert len(vectors) == length


def test_tokenize_pairs_keeps_the_hypothesis_of_a_long_post(model_directory):
    [subwords] = PretrainedModel(str(model_directory)).tokenize_pairs([("a " * 300, "b c")], 20)
    assert len(subwords) == 20 and subwords[:, pretrained_model.IN_HYPOTHESIS].sum() == 2


def test_save_encoder_round_trips_without_output(model_directory, tmp_path, capfd):
    hub.save_encoder(str(model_directory), "", saved := tmp_path / "saved")
    outputs = [
        encode_pairs(directory, TEXT_PAIRS, PoolingSpec("pair"))
        for directory in (model_directory, saved)
    ]
    assert capfd.readouterr() == ("", "")
    assert {path.suffix for path in saved.iterdir()} == {".json", ".safetensors"}
    np.testing.assert_array_equal(*outputs)


def test_pretrained_model_without_the_extra_names_the_install_command(model_directory, monkeypatch):
    assert hub.is_transformers_installed()
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install .*\[transformers\]"):
        PretrainedModel(str(model_directory))


def test_pretrained_model_rejects_a_missing_or_empty_directory(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(UserError, match=f"cannot load the encoder .*{path.name}"):
            PretrainedModel(str(path))


@pytest.mark.parametrize("kind", ["bert", "deberta-v2"])
def test_load_tokenizer_downloads_missing_files_or_raises(kind, tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    complete = write_tiny_bert(tmp_path / "complete", kind)
    incomplete = tmp_path / "incomplete"
    shutil.copytree(complete, incomplete, ignore=shutil.ignore_patterns("tok*", "vocab*"))
    with pytest.raises(UserError, match="tokenizer files are missing"):
        PretrainedModel(str(incomplete))

    load = AutoTokenizer.from_pretrained
    # A first download has cached only config.json.
    monkeypatch.setattr(hub, "_find_cached_file", lambda *_: incomplete / "config.json")
    monkeypatch.setattr(
        AutoTokenizer,
        "from_pretrained",
        lambda name, **_: load({"synthetic/encoder": complete}.get(name, name)),
    )
    assert hub.load_tokenizer("synthetic/encoder", "a" * 40).tokenize("ab") == ["a", "##b"]


def test_load_network_rejects_missing_weights(model_directory, tmp_path):
    config = shutil.copytree(model_directory, tmp_path / "bert") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))
    with pytest.raises(UserError, match=r"missing the weight encoder\.layer\.1"):
        PretrainedModel(str(config.parent))
