import numpy as np
import pytest
import torch

from stance_sweep.core.arrays import extract_prefix
from stance_sweep.features import pretrained_model
from stance_sweep.features.pretrained_model import PoolingSpec, PretrainedModel
from stance_sweep.features.sources import ModelSource
from stance_sweep.models.finetuning import top_layers
from stance_sweep.models.finetuning.top_layers import TopLayers, compute_logits
from tiny_bert import write_tiny_bert

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow  # imports transformers

PAIRS = [("le sardine in piazza", "mare"), ("no", "le sardine"), ("perché", "")]


@pytest.mark.parametrize(
    ("kind", "tuned_layer_count", "options"),
    [
        ("bert", 1, {}),
        ("bert", 9, {}),
        ("deberta-v2", 2, {}),
        ("deberta-v2", 2, {"conv_kernel_size": 1}),  # a convolution between two layers
        ("distilbert", 1, {}),
        ("modernbert", 2, {}),
        ("albert", 1, {}),
        ("xlm", 2, {}),
        ("flaubert", 1, {}),
    ],
)
def test_top_layers_trained_on_cached_activations_match_the_full_model(
    kind, tuned_layer_count, options, tmp_path, monkeypatch
):
    for module in (pretrained_model, top_layers):
        monkeypatch.setattr(module, "get_fastest_dtype", lambda _: torch.float32)
    directory = str(write_tiny_bert(tmp_path, kind, layers=3, **options))
    frozen = PretrainedModel(directory)
    subwords = frozen.tokenize_pairs(PAIRS, 64)
    pooling = PoolingSpec("tokens", skipped_layers=tuned_layer_count)
    posts = list(zip(subwords, frozen.encode_subwords(subwords, pooling), strict=True))
    model = TopLayers(ModelSource(directory), tuned_layer_count, np.zeros(3, np.float32), "cpu")
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trainable, 0.02)
    for _ in range(4):
        torch.nn.functional.cross_entropy(model(posts), torch.arange(3)).backward()
        optimizer.step()
        optimizer.zero_grad()
    weights = model.export_weights()

    def run_full_model(tuned_weights):
        full_model = PretrainedModel(directory, tuned_weights=tuned_weights)
        vectors = np.stack(full_model.encode_subwords(subwords, PoolingSpec("top")))
        head = (torch.tensor(weights["head.weight"]), torch.tensor(weights["head.bias"]))
        return compute_logits(torch.tensor(vectors).float(), *head)

    expected = model(posts).detach()
    actual = run_full_model(extract_prefix("network", weights))
    torch.testing.assert_close(actual, expected, atol=0.005, rtol=0)
    assert (run_full_model(None) - expected).abs().max() > 0.05
    assert not any("embeddings" in name for name in weights)
    tunes_first_layer = tuned_layer_count > 2 or kind == "albert"
    assert any(".0." in name for name in weights) == tunes_first_layer
    has_first_layer = any(".0." in name for name, _ in model.network.named_parameters())
    assert has_first_layer == (tunes_first_layer or bool(options))
