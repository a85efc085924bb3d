"""Ensemble selection on out-of-fold predictions, and its nested cross-validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.out_of_fold import OutOfFoldModel
from stance_sweep.ensemble.selected_ensemble import Ensemble
from stance_sweep.ensemble.stacking import fit_class_weights, fit_stacking_weights

MAX_UNIFORM_MEMBERS = 8
MAX_GREEDY_MEMBERS = 12
MIN_GREEDY_WEIGHT = 0.03
GREEDY_STEP_COUNT = 12
BAG_COUNT = 20
# A strategy replaces the default only if it wins by a margin: smaller gains are mostly sampling
# variance. BRIER_MARGIN is relative, and is divided by the square root of the author count.
BRIER_MARGIN = 1.1
CLASS_WEIGHT_MARGIN = 0.02
# Bagging resamples chunks of whole groups.
_CHUNKS_PER_FOLD = 8

type Indices = tuple[int, ...]


@dataclass(frozen=True)
class Strategy:
    """An ensembling strategy: greedy selection or a uniform average, and what is fitted on top."""

    greedy: bool
    stacking: bool
    class_weights: bool = False


DEFAULT_STRATEGY = Strategy(greedy=False, stacking=True)
ALTERNATIVE_STRATEGIES = (
    Strategy(greedy=False, stacking=False),
    Strategy(greedy=True, stacking=False),
    Strategy(greedy=True, stacking=True),
)


@dataclass(frozen=True, eq=False)
class FittedEnsemble:
    """An ensemble, and the index of each of its members in `EnsembleSelector.models`."""

    ensemble: Ensemble
    model_indices: Indices


class EnsembleSelector:
    """Selects a strategy by cross-validation, and fits an ensemble of `models` with it.

    In the private methods, `folds` are the folds to fit on, and `candidates` are the indices of the
    models that may become members.

    Args:
        models: The cross-validated models.
        rows: The labelled rows that they predicted.
        reads_other_posts: A mask of `models`. The meta-learner reads an author's other posts only
            if a candidate does.
    """

    def __init__(
        self, models: Sequence[OutOfFoldModel], rows: LabelledRows, reads_other_posts: Array
    ) -> None:
        self.models = models
        self.rows = rows
        self._reads_other_posts = reads_other_posts
        self._folds: Indices = tuple(np.unique(rows.fold_ids).tolist())
        self._one_hot = np.eye(len(rows.metric.classes), dtype=np.float32)[rows.gold]
        self._row_weights = rows.authors.weights
        self._chunk_folds, self._error_products = self._compute_error_products()
        # Nested cross-validation repeats the same fits many times.
        self._fit = cache(self._fit_strategy)
        self._fit_best = cache(self._fit_best_strategy)

    def select_ensemble(self, is_eligible: Array) -> Ensemble:
        """Return an ensemble of the models that `is_eligible` marks, fitted on all folds."""
        return self._fit_best(self._folds, _to_indices(is_eligible)).ensemble

    def predict_nested_scores(self, is_eligible: Array) -> Array:
        """Return each row's decision scores from an ensemble selected on the other folds.

        `is_eligible` has the shape [models, rows], and marks the models that may predict each row.
        """
        scores = np.zeros(self._one_hot.shape)
        masks, mask_indices = np.unique(is_eligible, axis=1, return_inverse=True)
        for index, mask in enumerate(masks.T):
            scores += self._cross_validate(
                self._fit_best, self._folds, _to_indices(mask), mask_indices == index
            )
        return scores

    def _fit_best_strategy(self, folds: Indices, candidates: Indices) -> FittedEnsemble:
        """Fit `DEFAULT_STRATEGY`, unless another wins by a margin in cross-validation."""
        if len(folds) < 2:
            return self._fit(Strategy(greedy=True, stacking=False), folds, candidates)
        in_folds = np.isin(self.rows.fold_ids, folds)

        @cache
        def predict_out_of_fold(strategy: Strategy) -> Array:
            fit = partial(self._fit, strategy)
            return self._cross_validate(fit, folds, candidates, in_folds)[in_folds]

        def compute_brier_score(strategy: Strategy) -> float:
            errors = predict_out_of_fold(strategy) - self._one_hot[in_folds]
            return self._row_weights[in_folds] @ np.square(errors).sum(1)

        def compute_metric(strategy: Strategy) -> float:
            return self.rows.metric(
                self.rows.gold[in_folds], predict_out_of_fold(strategy).argmax(1)
            )

        best = DEFAULT_STRATEGY
        alternative = min(ALTERNATIVE_STRATEGIES, key=compute_brier_score)
        margin = BRIER_MARGIN / len(np.unique(self.rows.authors.codes)) ** 0.5
        if compute_brier_score(alternative) < (1 - margin) * compute_brier_score(best):
            best = alternative
        weighted = replace(best, class_weights=True)
        if compute_metric(weighted) > compute_metric(best) + CLASS_WEIGHT_MARGIN:
            best = weighted
        return self._fit(best, folds, candidates)

    def _fit_strategy(
        self, strategy: Strategy, folds: Indices, candidates: Indices
    ) -> FittedEnsemble:
        """Fit the last stage of `strategy` on the output of its earlier stages."""
        in_folds = np.isin(self.rows.fold_ids, folds)
        if strategy.class_weights:
            base = self._fit(replace(strategy, class_weights=False), folds, candidates)
            weights = fit_class_weights(self._predict_scores(base, in_folds), self.rows[in_folds])
            return replace(base, ensemble=replace(base.ensemble, class_weights=weights.tolist()))
        if strategy.stacking:
            base = self._fit(replace(strategy, stacking=False), folds, candidates)
            pool_authors = bool(self._reads_other_posts[list(candidates)].any())
            weights = fit_stacking_weights(
                self._predict_scores(base, in_folds), self.rows[in_folds], pool_authors
            )
            return replace(base, ensemble=replace(base.ensemble, stacking_weights=weights.tolist()))
        if strategy.greedy:
            return self._fit_bagged_greedy(folds, candidates)
        return self._fit_uniform_average(folds, candidates)

    def _fit_uniform_average(self, folds: Indices, candidates: Indices) -> FittedEnsemble:
        """Average the better half by Brier score. Among similar models, finer weights overfit."""
        brier_scores = self._get_error_products(folds, candidates).sum(0).diagonal()
        member_count = min(MAX_UNIFORM_MEMBERS, math.ceil(len(candidates) / 2))
        best = np.argsort(brier_scores, kind="stable")[:member_count]
        return self._build_ensemble(np.take(candidates, best), np.ones(member_count))

    def _fit_bagged_greedy(self, folds: Indices, candidates: Indices) -> FittedEnsemble:
        """Average greedy selections on bootstrap samples. A single one overfits a few authors."""
        products = self._get_error_products(folds, candidates)
        chunk_count = len(products)
        multiplicities = np.random.default_rng(0).multinomial(
            chunk_count, np.full(chunk_count, 1 / chunk_count), BAG_COUNT
        )
        bags = np.tensordot(multiplicities, products, 1)
        weights = np.mean([select_greedy_weights(bag) for bag in bags], 0)
        best = np.argsort(-weights, kind="stable")[:MAX_GREEDY_MEMBERS]
        best = best[weights[best] >= min(MIN_GREEDY_WEIGHT, weights.max())]
        return self._build_ensemble(np.take(candidates, best), weights[best])

    def _build_ensemble(self, model_indices: Array, weights: Array) -> FittedEnsemble:
        members = tuple(
            replace(self.models[index].member, weight=float(weight))
            for index, weight in zip(model_indices, weights / weights.sum(), strict=True)
        )
        return FittedEnsemble(Ensemble(members), tuple(model_indices.tolist()))

    def _cross_validate(
        self,
        fit: Callable[[Indices, Indices], FittedEnsemble],
        folds: Indices,
        candidates: Indices,
        row_mask: Array,
    ) -> Array:
        """Return the out-of-fold decision scores of `fit` within `row_mask`, and 0 elsewhere."""
        scores = np.zeros(self._one_hot.shape)
        for fold in folds:
            in_fold = self.rows.fold_ids == fold
            is_requested = row_mask & in_fold
            if is_requested.any():
                fitted = fit(tuple(other for other in folds if other != fold), candidates)
                # Predict the whole fold, since the meta-learner may read an author's other posts.
                scores[is_requested] = self._predict_scores(fitted, in_fold)[is_requested[in_fold]]
        return scores

    def _predict_scores(self, fitted: FittedEnsemble, row_mask: Array) -> Array:
        probabilities = [
            self.models[index].probabilities[row_mask] for index in fitted.model_indices
        ]
        return fitted.ensemble.compute_scores(probabilities, self.rows.authors[row_mask])

    def _compute_error_products(self) -> tuple[Array, Array]:
        """Return each chunk's fold, and its Gram matrix [models, models] of weighted errors.

        The Brier score of any weighted average on any chunks is a quadratic form in these.
        """
        chunk_ids = self.rows.fold_ids * _CHUNKS_PER_FOLD + self.rows.group_ids % _CHUNKS_PER_FOLD
        chunks = np.unique(chunk_ids)
        products = []
        for chunk in chunks:
            in_chunk = chunk_ids == chunk
            probabilities = np.stack([model.probabilities[in_chunk] for model in self.models])
            errors = probabilities - self._one_hot[in_chunk]
            errors = errors * self._row_weights[in_chunk, None] ** 0.5
            errors = errors.reshape(len(self.models), -1)
            products.append(errors @ errors.T)
        return chunks // _CHUNKS_PER_FOLD, np.array(products, float)

    def _get_error_products(self, folds: Indices, candidates: Indices) -> Array:
        chunk_indices = np.flatnonzero(np.isin(self._chunk_folds, folds))
        model_indices = np.array(candidates)
        return self._error_products[np.ix_(chunk_indices, model_indices, model_indices)]


def select_greedy_weights(error_products: Array) -> Array:
    """Run greedy ensemble selection with replacement (Caruana et al. 2004); return the weights.

    It minimises the Brier score, which is less noisy than F1. `error_products` is the Gram matrix
    of the models' errors.
    """
    counts = np.zeros(len(error_products))
    best_weights = np.zeros(len(error_products))
    best_loss = np.inf
    for size in range(1, GREEDY_STEP_COUNT + 1):
        # For each model, size**2 times the Brier score after adding it.
        losses = (
            counts @ error_products @ counts
            + 2 * error_products @ counts
            + error_products.diagonal()
        )
        counts[losses.argmin()] += 1
        loss = losses.min() / size**2
        if loss < best_loss * (1 - 1e-6):
            best_weights = counts / size
            best_loss = loss
    return best_weights


def _to_indices(mask: Array) -> Indices:
    return tuple(np.flatnonzero(mask).tolist())
