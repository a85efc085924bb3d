"""Estimate run times in seconds on one core, to order jobs and to plan time budgets.

The estimates depend on corpus sizes and not on a clock, so a budget plans the same work every time.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import pandas as pd

from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import estimate_token_count
from stance_sweep.features.dependencies import CorpusSize, FeatureDependency
from stance_sweep.features.pretrained_model import MAX_TOKENS
from stance_sweep.models.families import get_family
from stance_sweep.training.evaluator import TrainingContext

_CHARACTERS_PER_WORD = 5
# Tokens that a pretrained encoder adds: special tokens, and the template around a topic.
_EXTRA_TEXT_TOKENS = 2
_EXTRA_CLAIM_TOKENS = 1
_EXTRA_TOPIC_TOKENS = 8


class FoldCost(NamedTuple):
    training_seconds: float
    dependencies: set[FeatureDependency]


class CostModel:
    def __init__(self, context: TrainingContext) -> None:
        corpus = context.corpus
        texts = corpus.train["text"]
        targets = corpus.train["target"]
        extra_tokens = _EXTRA_CLAIM_TOKENS if corpus.has_claim_targets else _EXTRA_TOPIC_TOKENS
        self._size = CorpusSize(
            post_count=len(texts),
            word_count=texts.str.len().sum() / _CHARACTERS_PER_WORD,
            class_count=len(corpus.classes),
            edge_count=corpus.interactions.edge_count,
            text_token_count=_count_tokens(texts, _EXTRA_TEXT_TOKENS),
            target_token_count=_count_tokens(targets[targets.ne("")], extra_tokens),
        )
        self._components = context.declarations.components
        self._fold_count = len(context.splits.folds)
        self._estimate_cost = cache(
            lambda dependency: dependency.estimate_cost(self._size, self._components)
        )

    def estimate_training_seconds(self, config: TrialConfig, epochs: int | None = None) -> float:
        """Return the seconds to train `config` once, with its features already built."""
        return get_family(config, self._components).estimate_seconds(config, self._size, epochs)

    def get_dependencies(self, config: TrialConfig) -> set[FeatureDependency]:
        return set(get_family(config, self._components).get_dependencies(config))

    def estimate_fold(self, config: TrialConfig, epochs: int | None = None) -> FoldCost:
        return FoldCost(
            self.estimate_training_seconds(config, epochs), self.get_dependencies(config)
        )

    def estimate_cross_validation_seconds(self, fold_costs: Iterable[FoldCost]) -> float:
        """Return the seconds for all folds. A shared dependency is built once per fold."""
        fold_costs = list(fold_costs)
        dependencies = set().union(*(cost.dependencies for cost in fold_costs))
        training_seconds = sum(cost.training_seconds for cost in fold_costs)
        feature_seconds = sum(self._estimate_cost(d).per_split for d in dependencies)
        return self._fold_count * (training_seconds + feature_seconds)

    def estimate_preparation_seconds(self, dependencies: Iterable[FeatureDependency]) -> float:
        """Return the seconds for the part of `dependencies` that is the same in every split."""
        return sum(self._estimate_cost(dependency).fixed for dependency in dependencies)


def _count_tokens(texts: pd.Series, extra_tokens: int) -> float:
    return float(sum(min(estimate_token_count(text) + extra_tokens, MAX_TOKENS) for text in texts))
