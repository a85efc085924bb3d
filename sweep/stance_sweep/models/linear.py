"""Logistic regression on the sparse blocks, without PCA or a text encoder."""

import warnings

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.dependencies import CorpusSize
from stance_sweep.features.design_matrix import DesignMatrix
from stance_sweep.features.feature_groups import augment_by_target, find_augmented_columns
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.models.family import ABSENT_CLASS_LOGIT, WEIGHTING, ModelFamily, TrainingData
from stance_sweep.models.sparse_products import FastProductCsrArray, hstack_rows

# With several targets, relative to the columns that are specific to one target.
_SHARED_COLUMN_WEIGHT = 0.5
_TARGET_INDICATOR_WEIGHT = 3


class LinearFamily(ModelFamily):
    def get_hyperparameters(self) -> dict[str, Hyperparameter]:
        return {"l2": Hyperparameter(0.1, low=1e-6, high=1e6), "weighting": WEIGHTING}

    def estimate_seconds(
        self, config: TrialConfig, size: CorpusSize, epochs: int | None = None
    ) -> float:
        dense_size = sum(input_.relative_dense_size for input_ in self.get_vector_inputs(config))
        dense_seconds = 1e-4 * size.post_count * dense_size
        return 2e-6 * size.word_count * (1 + len(config.blocks)) + dense_seconds

    def fit(
        self, features: FeaturePipeline, config: TrialConfig, training: TrainingData, epochs: int
    ) -> Arrays:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        design = self.get_design_matrix(features, config)
        row_indices = training.row_indices
        shared = _stack_shared_columns(design, row_indices)
        augmented_columns = find_augmented_columns(
            shared, design.targets[row_indices], np.arange(len(row_indices))
        )
        matrix = FastProductCsrArray(
            _add_target_columns(design, row_indices, shared, augmented_columns)
        )
        sample_weights = training.compute_sample_weights(config)[row_indices]
        model = LogisticRegression(alpha=config["l2"], solver="newton-cg", tol=3e-4, max_iter=30)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(matrix, training.labels[row_indices], sample_weights)
        weight = np.zeros((training.class_count, matrix.shape[1]), np.float32)
        bias = np.full(training.class_count, ABSENT_CLASS_LOGIT, np.float32)
        bias[model.classes_] = 0
        # With two classes, scikit-learn has coefficients for the second only.
        fitted_classes = model.classes_[-len(model.coef_) :]
        weight[fitted_classes] = model.coef_
        bias[fitted_classes] = model.intercept_
        return {"weight": weight, "bias": bias, "copies": augmented_columns}

    def predict(
        self, features: FeaturePipeline, config: TrialConfig, state: Arrays, row_indices: Array
    ) -> Array:
        design = self.get_design_matrix(features, config)
        shared = _stack_shared_columns(design, row_indices)
        matrix = _add_target_columns(design, row_indices, shared, state.get("copies"))
        logits = matrix @ state["weight"].T + state["bias"]
        return softmax(logits, axis=1).astype(np.float32)


def _stack_shared_columns(design: DesignMatrix, row_indices: Array) -> sp.csr_array:
    """Return the rows at `row_indices` of all columns that do not depend on the target."""
    columns = [sp.csc_array((design.post_count, 0), dtype=np.float32), *design.blocks]
    groups = [group for group in design.groups if not group.is_target_aware]
    columns += [sp.csc_array(group.to_matrix()) for group in groups if not group.is_sparse]
    # An author's sparse row would be copied for each post; its principal components replace it.
    columns += [
        group.to_matrix() for group in groups if group.is_sparse and not group.is_per_author
    ]
    for interaction in design.block_interactions:
        columns += [interaction.apply_mask(block) * interaction.weight for block in design.blocks]
    return hstack_rows(columns, row_indices)


def _add_target_columns(
    design: DesignMatrix, row_indices: Array, shared: sp.csr_array, augmented_columns: Array | None
) -> sp.csr_array:
    """Return `shared` with feature augmentation (Daumé 2007) and the target-aware groups."""
    columns = [shared]
    targets = design.targets[row_indices]
    if targets.shape[1]:
        columns = [
            shared * _SHARED_COLUMN_WEIGHT,
            sp.csr_array(targets * _TARGET_INDICATOR_WEIGHT),
            augment_by_target(shared, targets, augmented_columns),
        ]
    columns += [
        sp.csr_array(group.to_matrix()[row_indices])
        for group in design.groups
        if group.is_target_aware
    ]
    return sp.hstack(columns, format="csr") if len(columns) > 1 else shared
