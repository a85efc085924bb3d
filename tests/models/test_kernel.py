import numpy as np
import pytest
import scipy.sparse as sp

from stance_sweep.core.arrays import normalize_rows
from stance_sweep.features.feature_groups import (
    FeatureGroup,
    augment_by_target,
    find_augmented_columns,
)
from stance_sweep.models import kernel

RNG = np.random.default_rng(0)


def test_solve_ridge_equals_direct_solution():
    authors = RNG.integers(30, size=120)
    text = sp.random_array((120, 200), density=0.05, rng=RNG, dtype=np.float32).tocsc() / 2
    profiles = normalize_rows(RNG.standard_normal((30, 8), np.float32))
    groups = [
        FeatureGroup.from_post_values(text, 0.8),
        FeatureGroup(profiles, authors, 0.6, is_per_author=True),
    ]
    responses = RNG.standard_normal((120, 3), np.float32)
    columns = np.hstack([text.toarray() * 0.8, profiles[authors] * 0.6])
    gram = columns @ columns.T
    expected = gram @ np.linalg.solve(
        gram + np.eye(120) + 0.3 * (authors[:, None] == authors), responses
    )
    actual = kernel._compute_scores(groups, kernel.solve_ridge(groups, responses, authors, 0.3))
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_fit_landmarks_reproduces_rbf_kernel_of_shared_points():
    distinct = normalize_rows(RNG.standard_normal((40, 16), np.float32))
    points = np.vstack([np.tile(distinct, (kernel.AUTHORS_PER_LANDMARK, 1)), np.zeros((1, 16))])
    state = kernel._fit_landmarks(points, 2)
    rows = kernel._compute_rbf(points, state["landmarks"], 2) @ state["whiten"]
    distances = np.square(distinct[:, None] - distinct).sum(2)
    np.testing.assert_allclose(rows[:40] @ rows[:40].T, np.exp(-distances), atol=1e-3)
    assert not rows[-1].any()


@pytest.mark.parametrize("author_count", [0, 1, 4, 40])
def test_fit_landmarks_stores_no_single_author(author_count):
    points = normalize_rows(RNG.standard_normal((author_count, 16), np.float32))
    landmarks = kernel._fit_landmarks(points, 2)["landmarks"]
    assert len(landmarks) == author_count // 2
    assert (landmarks @ points.T < 0.95).all()


def test_augment_by_target_copies_columns_for_each_target():
    columns = sp.csr_array([[1, 2], [3, 0], [4, 5]])
    targets = np.array([[0, 1], [1, 0], [0, 0]])
    all_columns = augment_by_target(columns, targets, None).toarray()
    assert all_columns.tolist() == [[0, 0, 1, 2], [3, 0, 0, 0], [0, 0, 0, 0]]
    for row_indices, expected_columns in [([0, 1, 2], [0, 2, 3]), ([1], [0])]:
        kept_columns = find_augmented_columns(columns, targets, np.array(row_indices))
        np.testing.assert_array_equal(
            augment_by_target(columns, targets, kept_columns).toarray(),
            all_columns[:, expected_columns],
        )
