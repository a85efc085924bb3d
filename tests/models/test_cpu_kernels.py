"""The compiled kernels against stock PyTorch, selected through the backend switch."""

import numpy as np
import pytest
import torch
from torch import nn

from stance_sweep.features.tokens import Tokens
from stance_sweep.models.neural.backend import CPU_KERNELS_VARIABLE
from stance_sweep.models.neural.convolution import build_cnn2d
from stance_sweep.models.neural.cpu_kernels import int16, matmul, precision, tiles
from stance_sweep.models.neural.encoders import ENCODERS

requires_bfloat16 = pytest.mark.skipif(
    not precision.HAS_BFLOAT16_KERNELS, reason="the CPU has no AVX-512 BF16"
)
requires_int16 = pytest.mark.skipif(not precision.HAS_INT16_KERNELS, reason="not an AVX2-only CPU")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def assert_backends_agree(monkeypatch):
    """Compare the output of `run_forward()` and the gradients of `module` across backends."""

    def compare_backends(module, run_forward):
        monkeypatch.delenv(CPU_KERNELS_VARIABLE, raising=False)
        actual = run_forward()
        monkeypatch.setenv(CPU_KERNELS_VARIABLE, "0")
        expected = run_forward()
        assert uses_custom_autograd(actual) and not uses_custom_autograd(expected)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
        grad_output = torch.randn_like(actual)
        parameters = list(module.parameters())
        torch.testing.assert_close(
            torch.autograd.grad(actual, parameters, grad_output),
            torch.autograd.grad(expected, parameters, grad_output),
            atol=1e-3,
            rtol=1e-3,
        )

    return compare_backends


def uses_custom_autograd(output):
    nodes = [output.grad_fn]
    for node in nodes:
        nodes += [parent for parent, _ in node.next_functions if parent and parent not in nodes]
    return any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes)


def make_tokens(vector_size, post_count, max_length):
    rng = np.random.default_rng(0)
    lengths = np.array([1, max_length, *rng.integers(1, max_length, post_count - 2)])
    table = rng.standard_normal((300, vector_size), np.float32)
    return Tokens(table, rng.integers(300, size=(post_count, max_length)), lengths)


@pytest.mark.parametrize("name", ["cnn1d", "cnn2d"])
@pytest.mark.parametrize("shape", [(20, 9, 11), (300, 32, 13)])
def test_convolution_matches_stock_layers(assert_backends_agree, name, shape):
    tokens = make_tokens(*shape)
    encoder = ENCODERS[name].build(shape[0], 13).eval()
    nn.init.normal_(encoder.bias, std=0.3)
    assert_backends_agree(encoder, lambda: encoder(tokens))


def test_convolution_of_scalars_matches_stock_layers(assert_backends_agree):
    scalars = torch.randn(6, 17)
    encoder = build_cnn2d(1, 17)
    assert_backends_agree(encoder, lambda: encoder.encode_scalars(scalars))


@pytest.mark.parametrize("name", ["bilstm", "attlstm"])
@pytest.mark.parametrize(
    ("shape", "scale"),
    [
        pytest.param((20, 9, 11), 1, id="small"),
        pytest.param((20, 2, 63), 1, id="no-padding-rows"),
        pytest.param((300, 32, 13), 6, id="saturated-gates"),
    ],
)
def test_lstm_matches_stock_layers(assert_backends_agree, name, shape, scale):
    tokens = make_tokens(*shape)
    tokens.table[:] *= scale
    encoder = ENCODERS[name].build(shape[0], 64).eval()
    if name == "attlstm":
        nn.init.normal_(encoder.query.weight)  # the default gives nearly uniform attention
    assert_backends_agree(encoder, lambda: encoder(tokens))


@pytest.mark.parametrize(
    "max_error",
    [
        pytest.param(0.03, marks=requires_bfloat16, id="bfloat16"),
        pytest.param(0.002, marks=requires_int16, id="int16"),
    ],
)
@pytest.mark.parametrize("name", list(ENCODERS))
def test_16_bit_training_is_close_to_float32(name, max_error):
    tokens = make_tokens(21, 9, 11)
    encoder = ENCODERS[name].build(21, 11)
    grad_output = torch.randn(9, encoder.width)

    def compute_output_and_gradients(is_training):
        output = encoder.train(is_training)(tokens)
        return [output, *torch.autograd.grad(output, list(encoder.parameters()), grad_output)]

    actual = compute_output_and_gradients(is_training=True)
    expected = compute_output_and_gradients(is_training=False)
    assert 0 < (actual[0] - expected[0]).norm() < max_error * expected[0].norm()
    # Rounding can change the argmax of a max pool.
    tolerance = max_error if name == "attlstm" else 0.2
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert actual_tensor.dtype == torch.float32
        assert (actual_tensor - expected_tensor).norm() < tolerance * expected_tensor.norm()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=requires_bfloat16)]
)
def test_multiply_tiles_matches_matmul(dtype, order):
    rows = torch.randn(12, 70).to(dtype)
    weights = torch.randn(70, 128).to(dtype)
    packed = tiles.pack_weights(np.asarray(precision.to_numpy(weights), order=order))
    out = np.full((12, 128), 7, np.float32)
    tiles.multiply_tiles(precision.to_numpy(rows), 0, 7, packed, out)
    np.testing.assert_allclose(out[:7], rows[:7].float() @ weights.float(), atol=1e-4)
    assert (out[8:] == 7).all()


@requires_int16
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 33, 70), (130, 4001, 3)])
def test_multiply_quantized_is_close_at_any_scale_without_overflow(shape, orders):
    rng = np.random.default_rng(0)
    left = rng.normal(size=shape[:2])
    right = rng.normal(size=shape[1:])
    left[0], right[:, 0] = 1, -1  # the largest possible sum
    left[1:2], right[1:, 1:2] = 0, 0  # a zero norm, and a norm from one element
    left *= 10 ** rng.uniform(-8, 8, (len(left), 1))
    factors = [np.asarray(f, np.float32, o) for f, o in zip((left, right), orders, strict=True)]
    bound = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=0))
    assert (abs(int16.multiply_quantized(*factors) - left @ right) <= 2e-3 * bound).all()
    factors[0][0, 0] = np.nan  # divergence must stay detectable
    assert np.isnan(int16.multiply_quantized(*factors)[0]).all()


@pytest.mark.filterwarnings("error")
def test_multiply_transposed_overflows_without_warning():
    factor = torch.full((4, 4), 1e30)
    assert matmul.multiply_transposed(factor, factor).isinf().all()
