from dataclasses import replace

import numpy as np
import pytest
import torch

from stance_sweep.core.classes import STANCES
from stance_sweep.core.metrics import Metric
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.family import DivergedError, TrainingData
from stance_sweep.models.neural.backend import CPU_KERNELS_VARIABLE
from stance_sweep.models.neural.cpu_kernels.head_training import CompiledHeadTrainer
from stance_sweep.models.neural.encoders import ENCODERS
from stance_sweep.models.neural.layers import Network, NetworkInputs
from stance_sweep.models.neural.screening import (
    compute_activations_key,
    compute_branch_activations,
    make_branch_config,
    screen_head,
)
from stance_sweep.models.neural.training import HeadTrainer, Trainer

RNG = np.random.default_rng(0)
POST_COUNT = 90
VALIDATION_INDICES = np.arange(70, POST_COUNT)
LABELS = RNG.integers(3, size=POST_COUNT)
TRAINING = TrainingData(np.arange(70), LABELS, np.arange(POST_COUNT), Metric.from_classes(STANCES))
VECTORS = RNG.standard_normal((POST_COUNT, 12), np.float32)
TOKENS = Tokens(
    RNG.standard_normal((50, 8), np.float32),
    RNG.integers(50, size=(POST_COUNT, 6)),
    RNG.integers(1, 7, POST_COUNT),
)
ONE_EPOCH_ACTIVATIONS = {"orders": TRAINING.row_indices[None], "0": VECTORS}


def make_config(**overrides):
    sizes = {"max_tokens": 6, "batch_size": 16, "hidden": 10, "epochs": 9, "patience": 9}
    rates = {"learning_rate": 0.01, "weight_decay": 0.5, "dropout": 0.3}
    return TrialConfig(
        {"encoder": "cnn2d", "weighting": "class", "seed": 1} | sizes | rates | overrides
    )


def run_screen_head(config, training=TRAINING):
    inputs = NetworkInputs(VECTORS)
    return screen_head(config, inputs, [ONE_EPOCH_ACTIVATIONS], training, VALIDATION_INDICES)


@pytest.fixture(params=["0", "1"], ids=["stock", "kernels"])
def each_backend(request, monkeypatch):
    monkeypatch.setenv(CPU_KERNELS_VARIABLE, request.param)


@pytest.mark.parametrize("trainer_class", [HeadTrainer, CompiledHeadTrainer])
def test_head_trainer_matches_network_trainer(trainer_class, monkeypatch):
    batches = np.split(TRAINING.row_indices, range(16, 70, 16))
    monkeypatch.setattr(TrainingData, "sample_batches", lambda *_: batches)
    config = make_config()
    expected, actual = (Network(config, NetworkInputs(VECTORS), None, 3) for _ in range(2))
    network_trainer = Trainer(expected, TRAINING)
    head_trainer = trainer_class(actual.head, config, TRAINING)
    for _ in range(3):
        order = network_trainer.run_epoch()
        head_trainer.run_epoch([VECTORS[:, :5].copy(), VECTORS[:, 5:].copy()], order)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-5, rtol=1e-4)


def test_branch_activations_match_the_encoder_during_training():
    config = make_config()
    encoder = ENCODERS["cnn2d"]
    activations = compute_branch_activations(config, TOKENS, encoder, TRAINING, VALIDATION_INDICES)
    network = Network(config, NetworkInputs(VECTORS[:, :0], [TOKENS]), encoder, 3)
    first_rows = activations["orders"][0, :6]
    expected = network.branches(first_rows)[0].detach()
    np.testing.assert_allclose(activations["0"][first_rows], expected, rtol=0, atol=1e-5)
    trainer = Trainer(network, TRAINING)
    for epoch, order in enumerate(activations["orders"]):
        np.testing.assert_array_equal(order, trainer.run_epoch())
        expected = network.eval().branches(VALIDATION_INDICES)[0].detach()
        np.testing.assert_allclose(activations[str(epoch)][VALIDATION_INDICES], expected, atol=1e-5)


def test_activations_key_differs_between_backends(monkeypatch):
    keys = set()
    for value in ("0", "1"):
        monkeypatch.setenv(CPU_KERNELS_VARIABLE, value)
        keys.add(compute_activations_key(make_config(), TOKENS, TRAINING, VALIDATION_INDICES))
    assert len(keys) == 2


@pytest.mark.usefixtures("each_backend")
def test_screen_head_reuses_the_last_epoch_and_masks_absent_classes():
    curve = run_screen_head(make_config(), replace(TRAINING, labels=LABELS % 2))
    assert len(curve.scores) >= 3
    assert not curve.probabilities[:, 2].any()


@pytest.mark.usefixtures("each_backend")
def test_screen_head_raises_on_divergence():
    with pytest.raises(DivergedError, match=r"NaN.*learning_rate"):
        run_screen_head(make_config(learning_rate=1e30))


def test_branch_config_rounds_rates_and_ignores_the_head():
    branch_config = make_branch_config(make_config(learning_rate=0.00312, weight_decay=0.27))
    assert (branch_config["learning_rate"], branch_config["weight_decay"]) == (0.003, 0.3)
    other = make_config(learning_rate=0.0028, weight_decay=0.3, hidden=7, dropout=0.5, seed=2)
    assert make_branch_config(other) == branch_config


def test_branch_config_ignores_negligible_weight_decay():
    assert make_branch_config(make_config(weight_decay=1e-6))["weight_decay"] == 0
