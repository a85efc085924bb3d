from itertools import cycle, islice

import numpy as np

from stance_sweep.graph import skipgram
from stance_sweep.graph.skipgram import DIMENSIONS, NEGATIVES_PER_CONTEXT, SkipGram


def make_random_tables(rng, nodes=50):
    return rng.normal(0, 0.3, (2, nodes, DIMENSIONS)).astype(np.float32)


def apply_reference_step(inputs, outputs, node, contexts, negatives, rate):
    targets = [*contexts, *negatives]
    is_positive = np.arange(len(targets)) < len(contexts)
    errors = (is_positive - 1 / (1 + np.exp(-outputs[targets] @ inputs[node]))) * rate
    update = errors @ outputs[targets]
    np.add.at(outputs, targets, np.outer(errors, inputs[node]))
    inputs[node] += update


def assert_same_update(initial, actual, expected):
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected - initial)


def test_update_from_walks_matches_reference_gradient_steps():
    rng = np.random.default_rng(0)
    initial = make_random_tables(rng)
    walks = rng.integers(50, size=(3, 8), dtype=np.int32)
    spans = rng.integers(1, 4, walks.shape, np.int32)
    pools = rng.integers(50, size=(3, 16), dtype=np.int32)
    rates = np.array([0.03, 0.02, 0.01], np.float32)
    actual, expected = initial.copy(), initial.astype(float)
    skipgram.update_from_walks(*actual, walks, spans, pools, rates)
    for walk, span, pool, rate in zip(walks, spans, map(cycle, pools), rates, strict=True):
        for i, node in enumerate(walk):
            contexts = [other for j, other in enumerate(walk) if 0 < abs(i - j) <= span[i]]
            negatives = list(islice(pool, NEGATIVES_PER_CONTEXT * len(contexts)))
            apply_reference_step(*expected, node, contexts, negatives, rate)
    assert_same_update(initial, actual, expected)


def test_update_from_pairs_matches_reference_gradient_steps():
    rng = np.random.default_rng(1)
    initial = make_random_tables(rng)
    nodes = rng.integers(50, size=40, dtype=np.int32)
    targets = rng.integers(50, size=(40, 6), dtype=np.uint32)
    actual, expected = initial.copy(), initial.astype(float)
    skipgram.update_from_pairs(*actual, nodes, targets, np.float32(0.05))
    for node, row in zip(nodes, targets, strict=True):
        apply_reference_step(*expected, node, row[:1], row[1:], 0.05)
    assert_same_update(initial, actual, expected)


def test_sample_negatives_follows_frequency_to_noise_power():
    model = SkipGram(4, np.array([0, 1, 16, 81]), np.random.default_rng(0))
    frequencies = np.bincount(model.sample_negatives(1000, 100).ravel()) / 100_000
    np.testing.assert_allclose(frequencies, np.array([0, 1, 8, 27]) / 36, atol=0.02)
    assert frequencies[0] == 0
