"""Golden lists of the array keys in saved models. A change here is a change of the model format."""

import numpy as np
import pytest
import torch

from stance_sweep.core.records import TrialConfig
from stance_sweep.features.sources import ModelSource
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.finetuning.top_layers import TopLayers
from stance_sweep.models.neural.encoders import ENCODERS, Encoder
from stance_sweep.models.neural.layers import Network, NetworkInputs
from stance_sweep.models.neural.stored_keys import export_weights, load_weights
from tiny_bert import write_tiny_bert

HEAD_KEYS = [
    "heads.0.convolution.weight",
    "heads.0.convolution.bias",
    "heads.0.dense.weight",
    "heads.0.dense.bias",
    "heads.0.output.weight",
    "heads.0.output.bias",
]


def list_lstm_keys(layer_count):
    return [
        f"lstms.{direction}.{layer}.{parameter}"
        for direction in ("ahead", "back")
        for layer in range(layer_count)
        for parameter in ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
    ]


ENCODER_KEYS = {
    "cnn1d": ["weight", "bias"],
    "cnn2d": ["weight", "bias"],
    "bilstm": list_lstm_keys(1),
    "attlstm": [*list_lstm_keys(2), "key.weight", "key.bias", "query.weight"],
    "plugin": ["head.weight", "head.bias", *(f"inner.{key}" for key in list_lstm_keys(1))],
}


class PluginEncoder(torch.nn.Module):
    """Has an attribute that Network stores under another name, and wraps a built-in encoder."""

    width = 2

    def __init__(self, size, max_tokens):
        super().__init__()
        self.head = torch.nn.Linear(size, 2)
        self.inner = ENCODERS["bilstm"].build(size, max_tokens)


def make_network(encoder_name, seed):
    sizes = {"max_tokens": 4, "batch_size": 2, "hidden": 3}
    config = TrialConfig(sizes | {"frequency_encoder": "cnn2d", "dropout": 0.1, "seed": seed})
    matrix = np.ones((2, 5), np.float32)
    tokens = Tokens(matrix, np.zeros((2, 4), int), np.array([4, 1]))
    encoder = Encoder(PluginEncoder) if encoder_name == "plugin" else ENCODERS[encoder_name]
    return Network(config, NetworkInputs(matrix, [tokens, tokens], matrix), encoder, 3)


@pytest.mark.parametrize("encoder_name", [*ENCODERS, "plugin"])
def test_export_weights_matches_golden_keys_and_round_trips(encoder_name):
    network = make_network(encoder_name, seed=0)
    arrays = export_weights(network)
    encoder_keys = [
        f"branches.encoders.{branch}.{key}"
        for branch in (0, 1)
        for key in ENCODER_KEYS[encoder_name]
    ]
    assert list(arrays) == encoder_keys + HEAD_KEYS
    restored = make_network(encoder_name, seed=1)
    load_weights(restored, arrays)
    torch.testing.assert_close(restored.state_dict(), network.state_dict(), atol=0, rtol=0)


@pytest.mark.slow
def test_finetuned_weights_match_golden_keys(tmp_path):
    pytest.importorskip("transformers")
    source = ModelSource(str(write_tiny_bert(tmp_path, layers=2)))
    model = TopLayers(source, 1, np.zeros(3, np.float32), "cpu")
    modules = [
        "network.encoder.layer.1.attention.self.query",
        "network.encoder.layer.1.attention.self.key",
        "network.encoder.layer.1.attention.self.value",
        "network.encoder.layer.1.attention.output.dense",
        "network.encoder.layer.1.attention.output.LayerNorm",
        "network.encoder.layer.1.intermediate.dense",
        "network.encoder.layer.1.output.dense",
        "network.encoder.layer.1.output.LayerNorm",
        "head",
    ]
    expected = {f"{module}.{name}" for module in modules for name in ("weight", "bias")}
    assert set(model.export_weights()) == expected
