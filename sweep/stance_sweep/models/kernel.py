"""Kernel ridge regression over a sum of kernels, with noise that an author's posts share.

Unit-norm groups enter through a low-rank RBF kernel (Nystrom), and the others through a linear one.
Conjugate gradients never form a Gram matrix, so time and memory are linear in the rows.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from stance_sweep.core.arrays import Array, Arrays, add_prefix, extract_prefix, normalize_rows
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import TrialConfig, list_enabled_blocks
from stance_sweep.features.dependencies import CorpusSize
from stance_sweep.features.design_matrix import DesignMatrix
from stance_sweep.features.feature_groups import (
    FeatureGroup,
    augment_by_target,
    find_augmented_columns,
)
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.profiles import build_membership_matrix
from stance_sweep.models.family import ABSENT_CLASS_LOGIT, ModelFamily, TrainingData

MAX_LANDMARKS = 256
# With one landmark for each author, its coefficient would encode that author's label. So a landmark
# is the mean of several authors, and there are fewer landmarks than authors.
AUTHORS_PER_LANDMARK = 3
MIN_AUTHOR_TO_LANDMARK_RATIO = 2
CONJUGATE_GRADIENT_STEPS = 24
# Converts scores to uncalibrated probabilities. Model selection calibrates each member later.
INVERSE_TEMPERATURE = 4
_INTERCEPT_WEIGHT = 0.3
# With several targets, relative to the columns that are specific to one target.
_SHARED_COLUMN_WEIGHT = 0.7


class KernelFamily(ModelFamily):
    def get_hyperparameters(self) -> dict[str, Hyperparameter]:
        return {
            "text_weight": Hyperparameter(
                1.0, lambda params: bool(list_enabled_blocks(params)), low=0.001, high=1000
            ),
            "gamma": Hyperparameter(2.0, low=0.001, high=1000),
            "author_noise": Hyperparameter(0.1, high=1000),
        }

    def estimate_seconds(
        self, config: TrialConfig, size: CorpusSize, epochs: int | None = None
    ) -> float:
        inputs = self.get_vector_inputs(config)
        sparse_size = 1 + sum(input_.relative_sparse_size for input_ in inputs)
        return 0.03 + 3e-7 * size.word_count * sparse_size * size.class_count

    def fit(
        self, features: FeaturePipeline, config: TrialConfig, training: TrainingData, epochs: int
    ) -> Arrays:
        design = self.get_design_matrix(features, config)
        row_indices = training.row_indices
        blocks = _stack_blocks(design)
        state: Arrays = {"copies": find_augmented_columns(blocks, design.targets, row_indices)}
        groups = _build_groups(design, blocks, state["copies"])
        for index, group in enumerate(groups):
            if group.is_unit_norm:
                points = group.values[np.unique(group.row_indices[row_indices])]
                state |= add_prefix(f"map{index}", _fit_landmarks(points, config["gamma"]))
        groups = _apply_nystrom_maps(groups, state, config["gamma"])
        one_hot = np.eye(training.class_count, dtype=np.float32)[training.labels[row_indices]]
        coefficients = solve_ridge(
            [group.select_posts(row_indices) for group in groups],
            one_hot - 1 / training.class_count,
            features.authors.codes[row_indices],
            config["author_noise"],
        )
        state |= {f"weight{index}": weights for index, weights in enumerate(coefficients)}
        state["bias"] = np.where(one_hot.any(0), 0, ABSENT_CLASS_LOGIT).astype(np.float32)
        return state

    def predict(
        self, features: FeaturePipeline, config: TrialConfig, state: Arrays, row_indices: Array
    ) -> Array:
        design = self.get_design_matrix(features, config)
        groups = _build_groups(design, _stack_blocks(design), state.get("copies"))
        groups = _apply_nystrom_maps(groups, state, config["gamma"])
        coefficients = [state[f"weight{index}"] for index in range(len(groups))]
        scores = _compute_scores(groups, coefficients)[row_indices]
        return softmax(INVERSE_TEMPERATURE * scores + state["bias"], axis=1).astype(np.float32)


def solve_ridge(
    groups: Sequence[FeatureGroup], responses: Array, author_codes: Array, author_noise: float
) -> list[Array]:
    """Return each group's coefficients for `responses`, by preconditioned conjugate gradients.

    The noise variance is 1 for a post, plus `author_noise` shared by equal `author_codes`.
    """
    author_sums = build_membership_matrix(author_codes)
    group_sums = [
        build_membership_matrix(group.row_indices, min_group_count=group.values.shape[0])
        for group in groups
    ]

    def to_primal(dual: Array) -> list[Array]:
        return [
            group.values.T @ (np.float32(group.weight**2) * (sums @ dual))
            for group, sums in zip(groups, group_sums, strict=True)
        ]

    # Inverting an approximation of each author's diagonal block saves about half of the steps.
    variance = author_noise + sum(group.weight**2 for group in groups if group.is_per_author) / 4
    shrinkage = (variance / (1 + variance * author_sums.sum(1)[:, None])).astype(np.float32)

    def apply_preconditioner(residual: Array) -> Array:
        return residual - (shrinkage * (author_sums @ residual))[author_codes]

    dual = np.zeros_like(responses)
    residual = responses.copy()
    direction = apply_preconditioner(responses)
    residual_norm = (residual * direction).sum(0)
    for _ in range(CONJUGATE_GRADIENT_STEPS):
        noise = direction + np.float32(author_noise) * (author_sums @ direction)[author_codes]
        product = noise + _compute_scores(groups, to_primal(direction))
        step_size = residual_norm / (direction * product).sum(0).clip(1e-30)
        dual += step_size * direction
        residual -= step_size * product
        preconditioned = apply_preconditioner(residual)
        previous_norm = residual_norm
        residual_norm = (residual * preconditioned).sum(0)
        direction = preconditioned + residual_norm / previous_norm.clip(1e-30) * direction
    return to_primal(dual)


def _compute_scores(groups: Sequence[FeatureGroup], coefficients: Sequence[Array]) -> Array:
    pairs = zip(groups, coefficients, strict=True)
    return np.sum([(group.values @ weights)[group.row_indices] for group, weights in pairs], 0)


def _stack_blocks(design: DesignMatrix) -> sp.csc_array:
    no_columns = sp.csc_array((design.post_count, 0), dtype=np.float32)
    return sp.hstack([no_columns, *design.blocks], format="csc")


def _build_groups(
    design: DesignMatrix, blocks: sp.csc_array, augmented_columns: Array | None
) -> list[FeatureGroup]:
    """Return one group for each kernel. Saved coefficients are keyed by index in this list."""
    targets = design.targets
    intercepts = np.column_stack([np.ones(design.post_count, np.float32), targets])
    groups = [FeatureGroup.from_post_values(intercepts, _INTERCEPT_WEIGHT)]
    if design.blocks:
        block_scale = len(design.blocks) ** -0.5
        weight = design.config["text_weight"] * block_scale
        if targets.size:
            augmented = augment_by_target(blocks, targets, augmented_columns)
            groups.append(FeatureGroup.from_post_values(blocks, weight * _SHARED_COLUMN_WEIGHT))
            groups.append(FeatureGroup.from_post_values(augmented, weight))
        else:
            groups.append(FeatureGroup.from_post_values(blocks, weight))
        for interaction in design.block_interactions:
            masked = interaction.apply_mask(blocks)
            groups.append(FeatureGroup.from_post_values(masked, interaction.weight * block_scale))
    return groups + design.groups


def _apply_nystrom_maps(
    groups: Sequence[FeatureGroup], state: Arrays, gamma: float
) -> list[FeatureGroup]:
    """Map each unit-norm group to rows whose dot products approximate the RBF kernel."""
    mapped_groups = list(groups)
    for index, group in enumerate(groups):
        if nystrom_map := extract_prefix(f"map{index}", state):
            kernel = _compute_rbf(group.values, nystrom_map["landmarks"], gamma)
            mapped_groups[index] = group._replace(values=kernel @ nystrom_map["whiten"])
    return mapped_groups


def _fit_landmarks(points: Array, gamma: float) -> Arrays:
    """Return landmarks, each the normalised sum of the `points` nearest to a random one."""
    points = points[points.any(1)]
    landmark_count = min(MAX_LANDMARKS, len(points) // MIN_AUTHOR_TO_LANDMARK_RATIO)
    centers = np.random.default_rng(0).permutation(np.unique(points, axis=0))[:landmark_count]
    nearest = np.argsort(-centers @ points.T, axis=1, kind="stable")[:, :AUTHORS_PER_LANDMARK]
    landmarks = normalize_rows(points[nearest].sum(1))
    kernel = _compute_rbf(landmarks, landmarks, gamma).astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    is_kept = eigenvalues > 1e-3
    whitening = eigenvectors[:, is_kept] / eigenvalues[is_kept] ** 0.5
    return {"landmarks": landmarks, "whiten": whitening.astype(np.float32)}


def _compute_rbf(points: Array, landmarks: Array, gamma: float) -> Array:
    """Return the kernel of unit vectors. A zero row of `points` (unknown author) gives zeros."""
    return np.exp(np.float32(gamma) * (points @ landmarks.T - 1)) * points.any(1, keepdims=True)
