import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.decomposition import PCA

from stance_sweep.features import pca


def make_topic_model_blocks(row_count=260):
    rng = np.random.default_rng(0)
    topics = rng.random((row_count, 5)) ** 4 * [1, 0.8, 0.6, 0.45, 0.3]
    rates = [topics @ (rng.random((5, width)) < 0.3) + 0.01 for width in (300, 120)]
    return [sp.csc_array(rng.poisson(3 * rate).astype(np.float32)) for rate in rates]


@pytest.mark.parametrize("with_gram", [False, True])
def test_apply_pca_matches_scikit_learn_on_new_rows(with_gram):
    blocks = make_topic_model_blocks()
    training = [block[:200] for block in blocks]
    new = [block[200:] for block in blocks]
    fitted = pca.fit_pca(
        [
            pca.TrainingBlock(block, pca.compute_gram(block) if with_gram else None)
            for block in training
        ],
        30,
    )
    reference = PCA(30, svd_solver="full").fit(sp.hstack(training).toarray())
    actual = pca.apply_pca(fitted, training, new)
    expected = reference.transform(sp.hstack(new).toarray())
    signs = np.sign((actual * expected).sum(0))
    np.testing.assert_allclose((actual * signs)[:, :4], expected[:, :4], atol=0.02)
    explained_variance = np.square(fitted["spread"]).sum() * 200 / 199
    assert 0.98 < explained_variance / reference.explained_variance_.sum() < 1.0001


def test_apply_loadings_equals_dual_form():
    blocks = make_topic_model_blocks()
    training = [block[:200] for block in blocks]
    new = [block[200:203] for block in blocks]
    fitted = pca.fit_pca([pca.TrainingBlock(block) for block in training], 30)
    scores = pca.apply_loadings(pca.convert_to_loadings(fitted, training), new)
    np.testing.assert_allclose(scores, pca.apply_pca(fitted, training, new), atol=0.01)


def test_compute_gram_equals_the_matrix_product():
    block = make_topic_model_blocks()[0]
    np.testing.assert_allclose(pca.compute_gram(block), (block @ block.T).toarray(), rtol=1e-5)


@pytest.mark.parametrize(
    ("columns", "rank"),
    [(np.eye(3)[np.arange(40) % 3], 2), (np.zeros((40, 0)), 0), (np.ones((40, 2)), 0)],
)
def test_fit_pca_returns_at_most_rank_components(columns, rank):
    block = sp.csc_array(columns.astype(np.float32))
    fitted = pca.fit_pca([pca.TrainingBlock(block)], 10)
    assert pca.apply_pca(fitted, [block], [block]).shape == (40, rank)


@pytest.mark.parametrize("component_count", [4, 30])
def test_merge_pcas_approximates_the_joint_pca(component_count):
    blocks = make_topic_model_blocks()
    block_pcas = []
    for block in blocks:
        fitted = pca.fit_pca([pca.TrainingBlock(block[:200])], 60)
        block_pcas.append({"scores": pca.apply_pca(fitted, [block[:200]], [block]).T, **fitted})
    actual, deviations = pca.merge_pcas(block_pcas, np.arange(200), component_count)
    joined = sp.hstack(blocks).toarray()
    reference = PCA(component_count, svd_solver="full").fit(joined[:200])
    assert actual.shape == (260, component_count)
    for actual_column, expected_column in zip(
        actual.T[:3], reference.transform(joined).T[:3], strict=True
    ):
        assert abs(np.corrcoef(actual_column[200:], expected_column[200:])[0, 1]) > 0.99
    assert 0.95 < np.square(deviations).sum() / reference.explained_variance_.sum() < 1


def test_merge_pcas_accepts_blocks_without_components():
    empty = {"scores": np.zeros((0, 40), np.float32), "spread": np.zeros(0, np.float32)}
    assert pca.merge_pcas([empty], np.arange(30), 10)[0].shape == (40, 0)
