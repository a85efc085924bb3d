from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from builders import LABELS
from stance_sweep import load_data, sweep
from stance_sweep.data.reference import select_reference_rows

ROW_COUNT = 750
DEV_COUNT = 150
IS_DEV = np.arange(ROW_COUNT) >= ROW_COUNT - DEV_COUNT


def run_study(workspace, noise_rate):
    """Sweep synthetic posts where a cue word gives the gold label, with noisy training labels."""
    rng = np.random.default_rng(0)
    gold = np.arange(ROW_COUNT) % 3
    is_noisy = ~IS_DEV & (rng.random(ROW_COUNT) < noise_rate)
    labels = np.where(is_noisy, rng.integers(3, size=ROW_COUNT), gold)
    texts = [f"post{row} cue{label}" for row, label in enumerate(gold)]
    corpus = load_data(pd.DataFrame({"text": texts, "label": np.take(LABELS, labels)}))
    corpus = replace(corpus, train=corpus.train.assign(dev=IS_DEV))
    return sweep(corpus, {"head": "linear", "use_unigram": True}, 1, workspace=workspace)


@pytest.mark.slow
def test_estimate_with_noisy_training_labels_describes_the_dev_rows(workspace):
    study = run_study(workspace, noise_rate=0.5)
    result = study.confirmation
    assert result.expected > 0.95 and result.baseline > 0.8  # pooled, both are below 0.75
    assert result.rows == np.sum(result.confusion) == len(study.predictions()) == DEV_COUNT
    assert len(study.mistakes(every=True)) > 150  # the noisy training labels are still listed


@pytest.mark.slow
def test_estimate_with_clean_labels_pools_both_files(workspace):
    study = run_study(workspace, noise_rate=0)
    assert study.confirmation.rows == ROW_COUNT


@pytest.mark.slow
def test_methods_say_that_the_final_model_trains_on_dev_posts(workspace):
    paragraph = run_study(workspace, noise_rate=0).methods().paragraph
    assert "never trained on" not in paragraph and "including those of the dev file" in paragraph


@pytest.mark.parametrize(("noise_rate", "low", "high"), [(0, 0, 0.25), (0.3, 0.95, 1)])
def test_select_reference_rows_rate_with_correlated_rows(noise_rate, low, high):
    group_ids = np.arange(ROW_COUNT) // 5
    decisions = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        gold = rng.integers(3, size=group_ids.max() + 1)[group_ids]
        odds = np.exp(rng.standard_normal((ROW_COUNT, 3)) + 2 * np.eye(3)[gold])
        is_noisy = ~IS_DEV & (rng.random(ROW_COUNT) < noise_rate)
        labels = np.where(is_noisy, rng.integers(3, size=ROW_COUNT), gold)
        mask = select_reference_rows(IS_DEV, group_ids, labels, odds / odds.sum(1, keepdims=True))
        decisions.append(not mask.all())
    assert low <= np.mean(decisions) <= high
