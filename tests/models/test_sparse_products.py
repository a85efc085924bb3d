from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

from stance_sweep.models import sparse_products
from stance_sweep.models.neural.backend import CPU_KERNELS_VARIABLE
from stance_sweep.models.sparse_products import FastProductCsrArray, hstack_rows


@pytest.fixture
def matrix(monkeypatch):
    monkeypatch.setattr(sparse_products, "_NNZ_THRESHOLD", 0)
    return sp.random_array((60, 40), density=0.1, format="csr", dtype=np.float32, rng=0)


@pytest.mark.parametrize("class_count", [1, 3, 4, 9])
def test_products_match_scipy(matrix, class_count):
    rng = np.random.default_rng(0)
    right = rng.random((40, class_count), np.float32)
    left = rng.random((class_count, 60), np.float32)
    np.testing.assert_allclose(FastProductCsrArray(matrix) @ right, matrix @ right, rtol=1e-5)
    np.testing.assert_allclose(left @ FastProductCsrArray(matrix), left @ matrix, rtol=1e-5)
    with pytest.raises(ValueError, match="mismatch"):
        FastProductCsrArray(matrix) @ right[1:]


@pytest.mark.parametrize(("cpu_kernels", "expected_calls"), [("1", {False, True}), ("0", set())])
def test_logistic_regression_fits_the_same_model_on_each_backend(
    matrix, monkeypatch, cpu_kernels, expected_calls
):
    monkeypatch.setenv(CPU_KERNELS_VARIABLE, cpu_kernels)
    kernel = Mock(wraps=sparse_products.multiply_csr)
    monkeypatch.setattr(sparse_products, "multiply_csr", kernel)
    actual, expected = (
        LogisticRegression(solver="newton-cg").fit(features, np.arange(60) % 3).coef_
        for features in (FastProductCsrArray(matrix), matrix)
    )
    assert {call.kwargs.get("transpose", False) for call in kernel.call_args_list} == expected_calls
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("row_indices", [[], [5], [7, 2, 7, 59], list(range(60)) * 2])
def test_hstack_rows_matches_scipy(matrix, row_indices):
    matrices = [matrix.tocsc(), matrix[:, :0], matrix[:, 3:] * 2]
    actual = hstack_rows(matrices, np.array(row_indices, int))
    np.testing.assert_array_equal(actual.toarray(), sp.hstack(matrices).toarray()[row_indices])
