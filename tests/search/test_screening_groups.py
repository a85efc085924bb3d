from dataclasses import replace

import numpy as np
import pytest

from builders import make_context
from stance_sweep.models.family import Fidelity
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.screening import MAX_GROUP_SIZE, group_for_screening
from stance_sweep.search.space_files import load_space
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import Evaluator

SPACE = {"embedding": "word2vec100", "use_unigram": True, "hidden": {"low": 5, "high": 999}}
COMPONENTS = Declarations().components


def sample_trials(count, **entries):
    sampler = Sampler(load_space(SPACE | entries), 0, "random", [])
    return [sampler.sample_trial() for _ in range(count)]


def test_group_for_screening_separates_distant_rates():
    rates = {"low": 1e-4, "high": 1e-2, "log": True}
    groups = group_for_screening(
        sample_trials(120, learning_rate=rates, weight_decay=[0.0, 0.5]), COMPONENTS
    )
    assert len(groups) < 40
    for group in groups:
        learning_rates = [trial.config["learning_rate"] for trial in group]
        assert max(learning_rates) < 1.7 * min(learning_rates)
        assert len({trial.config["weight_decay"] for trial in group}) == 1


def test_group_for_screening_appends_remainder_to_last_group():
    trials = sample_trials(2 * MAX_GROUP_SIZE + 1)
    groups = group_for_screening(trials, COMPONENTS)
    assert list(map(len, groups)) == [MAX_GROUP_SIZE, MAX_GROUP_SIZE + 1]
    assert group_for_screening(trials[MAX_GROUP_SIZE:], COMPONENTS) == groups[1:]
    assert list(map(len, group_for_screening(trials[:1], COMPONENTS))) == [1]


@pytest.mark.slow
def test_low_fidelity_result_ignores_other_tasks_and_cache(small_corpus, shared_cache):
    def sample_tasks(count, learning_rate):
        trials = sample_trials(count, learning_rate=learning_rate, frequency_encoder="cnn2d")
        return [context.make_validation_task(trial.config) for trial in trials]

    context = make_context(small_corpus, shared_cache)
    [slow_task] = sample_tasks(1, 1e-4)
    fast_task, other_task = sample_tasks(2, 0.01)
    _, cached = Evaluator(context).evaluate_tasks([slow_task, fast_task], Fidelity.LOW)
    uncached_evaluator = Evaluator(replace(context, cache_directory=None))
    uncached, _ = uncached_evaluator.evaluate_tasks([fast_task, other_task], Fidelity.LOW)
    assert uncached.screened
    np.testing.assert_array_equal(cached.probabilities, uncached.probabilities)
