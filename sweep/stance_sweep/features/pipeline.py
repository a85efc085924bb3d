"""A table of posts with the fitted state to transform it: for trials, folds and saved models."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import pandas as pd

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.authorship import Authorship
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.store import CacheScope, FeatureStore, TrainingPosts


class FeaturePipeline:
    """The argument of every input's `fit` and `transform`.

    If `store` has `training_posts`, then `posts` are all the labelled posts.
    """

    def __init__(self, store: FeatureStore, posts: pd.DataFrame) -> None:
        self.store = store
        self.posts = posts
        self._memoized: dict[Hashable, Any] = {}

    @property
    def components(self) -> FeatureComponents:
        return self.store.components

    @property
    def training(self) -> TrainingPosts:
        """The training rows and their labels. Only `fit` may read them."""
        if self.store.training_posts is None:
            raise RuntimeError("features.training is available in fit, but not in a saved model")
        return self.store.training_posts

    @cached_property
    def authors(self) -> Authorship:
        return Authorship.from_posts(self.posts)

    @property
    def author_ids(self) -> pd.Index:
        """The distinct values of the author column."""
        return self._factorized_authors[1]

    @property
    def author_indices(self) -> Array:
        """Each post's index into `author_ids`."""
        return self._factorized_authors[0]

    def memoize_result[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, kept in memory for the lifetime of this pipeline."""
        if key not in self._memoized:
            self._memoized[key] = compute()
        return self._memoized[key]

    def get_or_compute(
        self, kind: str, key: Any, compute: Callable[[], Arrays], scope: CacheScope = "split"
    ) -> Arrays:
        """Return arrays that depend on `posts`. They are cached in training only."""
        if self.store.training_posts is None:
            return compute()
        return self.store.get_or_compute(kind, key, compute, scope)

    @cached_property
    def _factorized_authors(self) -> tuple[Array, pd.Index]:
        return pd.factorize(self.posts["author"])
