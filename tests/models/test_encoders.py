import numpy as np
import pytest
import torch
from torch import nn

from stance_sweep.features.tokens import Tokens
from stance_sweep.models.neural.backend import CPU_KERNELS_VARIABLE
from stance_sweep.models.neural.encoders import ENCODERS
from stance_sweep.models.neural.layers import Dropout
from stance_sweep.models.neural.recurrent import BidirectionalLstms


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def tokens():
    rng = np.random.default_rng(0)
    lengths = np.array([1, 11, *rng.integers(1, 11, 7)])
    table = rng.standard_normal((300, 20), np.float32)
    return Tokens(table, rng.integers(300, size=(9, 11)), lengths)


def test_bidirectional_lstms_match_packed_sequence_lstms(tokens):
    lstms = BidirectionalLstms(20, 64, 128)
    references = [nn.LSTM(20, 64, bidirectional=True), nn.LSTM(128, 128, bidirectional=True)]
    packed = nn.utils.rnn.pack_padded_sequence(
        tokens.vectors("cpu"), torch.tensor(tokens.lengths), batch_first=True, enforce_sorted=False
    )
    for depth, reference in enumerate(references):
        directions = nn.ModuleList([lstms.forward_layers[depth], lstms.reverse_layers[depth]])
        weights = nn.utils.parameters_to_vector(directions.parameters()).detach()
        nn.utils.vector_to_parameters(weights, reference.parameters())
        packed, _ = reference(packed)
    expected, _ = nn.utils.rnn.pad_packed_sequence(packed)
    states, mask = lstms(tokens)
    torch.testing.assert_close(states * mask, expected, atol=1e-4, rtol=1e-4)

    grad_output = torch.randn_like(expected)
    (states * mask).backward(grad_output)
    expected.backward(grad_output)
    for depth, reference in enumerate(references):
        directions = nn.ModuleList([lstms.forward_layers[depth], lstms.reverse_layers[depth]])
        torch.testing.assert_close(
            [parameter.grad for parameter in directions.parameters()],
            [parameter.grad for parameter in reference.parameters()],
            atol=1e-3,
            rtol=1e-3,
        )


@pytest.mark.parametrize("cpu_kernels", ["0", "1"])
@pytest.mark.parametrize("name", list(ENCODERS))
def test_encoder_output_is_independent_of_batch_and_padding(tokens, monkeypatch, name, cpu_kernels):
    monkeypatch.setenv(CPU_KERNELS_VARIABLE, cpu_kernels)
    encoder = ENCODERS[name].build(20, 16).eval()
    batched = encoder(tokens)
    unbatched = torch.cat([encoder(tokens.take_rows(np.array([index]))) for index in range(9)])
    assert batched.shape == (9, encoder.width)
    torch.testing.assert_close(batched, unbatched, atol=1e-5, rtol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", list(ENCODERS))
def test_encoder_on_gpu_matches_cpu(tokens, name):
    encoder = ENCODERS[name].build(20, 16).eval()
    expected = encoder(tokens)
    torch.testing.assert_close(encoder.cuda()(tokens).cpu(), expected, atol=5e-3, rtol=5e-3)


def test_dropout_masks_are_independent_and_preserve_the_mean():
    dropout = Dropout(0.2, 20_000, seed=0)
    ones = torch.ones(100, 200)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.2, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.04, abs=0.01)
    assert dropout.eval()(ones) is ones
