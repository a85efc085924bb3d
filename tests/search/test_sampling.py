from dataclasses import replace

import numpy as np
import pytest

from stance_sweep.models.components import Components
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.screening import MAX_GROUP_SIZE, group_for_screening
from stance_sweep.search.space_files import load_space


def sample_trials(space, count, seed=0, previous_trials=(), kind="random"):
    sampler = Sampler(load_space(space), seed, kind, previous_trials)
    return [trial for _ in range(count) if (trial := sampler.sample_trial())]


def test_sampler_trial_depends_only_on_seed_and_number():
    trials = sample_trials("paper", 12)
    assert sample_trials("paper", 7, previous_trials=trials[:5]) == trials[5:]
    assert sample_trials("paper", 12, seed=1)[3].config != trials[3].config


def test_sampler_omits_inapplicable_hyperparameters():
    for trial in sample_trials("paper", 40):
        assert ("similarity_pca" in trial.config.params) == (trial.config["similarity"] == "pca")
        assert ("node2vec_q" in trial.config.params) == (trial.config["graph"] == "node2vec")


@pytest.mark.parametrize("kind", ["random", "tpe"])
@pytest.mark.parametrize(
    ("space", "size"),
    [
        (
            {"embedding": ["none", "word2vec100"], "encoder": ["cnn1d", "cnn2d"], "graph": "netmf"},
            3,
        ),
        ({"use_length": [True, False], "use_unigram": [True, False], "frequency_pca": [5, 9]}, 5),
        ({"graph": ["netmf", "deepwalk"], "second_graph": ["none", "netmf", "deepwalk"]}, 3),
        ({"graph": "netmf", "dropout": {"low": 0.1, "high": 0.7, "step": 0.1}}, 7),
        ({"graph": "netmf", "hidden": {"low": 1, "high": 60, "log": True}}, 60),
        ({"graph": "netmf", "seed": [1, 2]}, 2),
    ],
)
def test_sampler_yields_each_distinct_model_once(space, size, kind):
    trials = sample_trials(space, 70, kind=kind)
    assert len(trials) == size
    if kind == "random":
        assert sample_trials(space, 70, previous_trials=trials[:-2]) == trials[-2:]


def test_sampler_yields_initial_trials_first(tmp_path):
    (space := tmp_path / "s.toml").write_text(
        '[space]\ngraph = ["netmf", "deepwalk"]\nhidden = {low = 5, high = 99}\n'
        '[[starts]]\nhidden = 7\n[[starts]]\ngraph = "deepwalk"'
    )
    trials = sample_trials(space, 4)
    assert [(trial.config["graph"], trial.config["hidden"]) for trial in trials[:2]] == [
        ("netmf", 7),
        ("deepwalk", 5),
    ]
    assert sample_trials(space, 3, previous_trials=trials[:1]) == trials[1:]


def test_tpe_sampler_prefers_values_with_high_scores():
    space = {"graph": "netmf", "dropout": {"low": 0, "high": 0.9}}
    previous_trials = [
        replace(trial, score=trial.config["dropout"], scores={"f_avg": 0})
        for trial in sample_trials(space, 30)
    ]
    tpe_trials = sample_trials(space, 15, previous_trials=previous_trials, kind="tpe")
    assert np.median([trial.config["dropout"] for trial in tpe_trials]) > 0.7


def test_group_for_screening_separates_encoders_and_is_stable_on_resume():
    space = {
        "embedding": "word2vec100",
        "encoder": ["cnn1d", "bilstm"],
        "hidden": {"low": 1, "high": 999},
    }
    trials = sample_trials(space, 3 * MAX_GROUP_SIZE)
    groups = group_for_screening(trials, Components())
    assert max(map(len, groups)) == MAX_GROUP_SIZE
    assert all(len({trial.config["encoder"] for trial in group}) == 1 for group in groups)
    remaining = group_for_screening(
        [trial for trial in trials if trial not in groups[0]], Components()
    )
    assert sorted(remaining, key=lambda group: group[0].number) == sorted(
        groups[1:], key=lambda group: group[0].number
    )
