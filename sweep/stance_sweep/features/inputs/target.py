"""A post's target as one-hot columns."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.missing_inputs import MISSING_TARGET
from stance_sweep.core.records import Params, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.deduplication import normalize_text
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.fallbacks import MIN_LEARNABLE_FRACTION, Fallback
from stance_sweep.features.inputs.base import Transformer, is_column_empty
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.term_hashes import hash_terms

# Rarer targets count as unknown: a column for each would cost much and generalise little.
MAX_TARGETS = 50
MIN_ROWS_PER_TARGET = 5


def _find_new_targets(features: FeaturePipeline, configs: Iterable[TrialConfig]) -> Array:
    if any(TARGET.is_enabled(config.params) for config in configs):
        return TARGET.find_unknown_targets(features)
    return np.zeros(len(features.posts), bool)


def needs_target_fallback(corpus: Corpus) -> bool:
    """Return whether too few rows of `corpus` have a rare target for a model to learn from.

    Otherwise the main ensemble takes posts with a new target, as it did in cross-validation.
    """
    common_targets = get_common_targets(corpus.train)
    is_rare = ~corpus.train["target"].map(normalize_text).isin(common_targets)
    return len(common_targets) > 1 and is_rare.mean() < MIN_LEARNABLE_FRACTION


TARGET_FALLBACK = Fallback(
    MISSING_TARGET,
    "the target",
    "target",
    _find_new_targets,
    lambda corpus: np.zeros(len(corpus.train), bool),
    is_cross_validated=False,
    is_needed=needs_target_fallback,
)


class TargetInput(Transformer):
    name = "by_target"
    disabled_value = False
    modality = None
    fallback = TARGET_FALLBACK
    description = ""
    is_cached = False

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        return Hyperparameter(True)

    def is_enabled(self, params: Params) -> bool:
        """Every config has `by_target`, but a backbone reads the target as text instead."""
        return super().is_enabled(params) and "backbone" not in params

    def get_state_name(self) -> str:
        return "targets"

    def fit(self, features: FeaturePipeline) -> Arrays:
        return {"hashes": hash_targets(get_common_targets(features.training.table))}

    def transform(self, features: FeaturePipeline, state: Arrays) -> Array:
        """Return one-hot rows, with no columns if training had fewer than two common targets."""
        hashes = state["hashes"]
        if len(hashes) < 2:
            return np.zeros((len(features.posts), 0))
        target_indices, targets = pd.factorize(features.posts["target"])
        # Format 1 has a column for each spelling of a target, so an exact match comes first.
        is_exact = hash_terms(targets)[:, None] == hashes[:, 0]
        is_normalized = hash_terms(map(normalize_text, targets))[:, None] == hashes[:, 1]
        matches = np.where(is_exact.any(1, keepdims=True), is_exact, is_normalized)
        is_last_match = matches & (matches.cumsum(1) == matches.sum(1, keepdims=True))
        return is_last_match[target_indices]

    def get_one_hot(self, features: FeaturePipeline) -> Array:
        return self.fit_transform(features)["values"]

    def find_unknown_targets(self, features: FeaturePipeline) -> Array:
        """Return a mask of the posts whose target has no column, if any target has one."""
        one_hot = self.get_one_hot(features)
        return ~one_hot.any(1) & bool(one_hot.shape[1])

    def find_missing_columns(self, features: FeaturePipeline) -> list[str]:
        is_empty = is_column_empty(features.posts, "target")
        return ["target"] if is_empty and self.find_unknown_targets(features).any() else []


TARGET = TargetInput()


def get_common_targets(posts: pd.DataFrame) -> list[str]:
    """Return the normalised targets that are frequent enough in `posts` to get a column."""
    counts = posts["target"].map(normalize_text).value_counts().head(MAX_TARGETS)
    return sorted(counts.index[counts >= MIN_ROWS_PER_TARGET])


def hash_targets(names: list[str]) -> Array:
    """Return [targets, 2]: the hash of each of `names` as it is, and of its normalised form."""
    return np.column_stack([hash_terms(names), hash_terms(map(normalize_text, names))])
