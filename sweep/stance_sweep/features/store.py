"""The data that features may be fitted on, and the store of their fitted state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal
from unicodedata import unidata_version

import pandas as pd

from stance_sweep.core.arrays import Array, Arrays, compute_digest
from stance_sweep.data.corpus import Interactions
from stance_sweep.data.tokens import tokenize_text
from stance_sweep.features.cache import Cache
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.sources import Hardware

# Increment when a code change alters cached arrays. Tokenisation depends on the Unicode version.
FEATURES_VERSION = f"5 unicode {unidata_version}"

# What a cache entry depends on besides its key: nothing, the labelled posts, or the split too.
type CacheScope = Literal["global", "corpus", "split"]


@dataclass(frozen=True)
class TrainingPosts:
    """The data that `fit` may read. No table has labels; `labels` are those of `row_indices`.

    Statistics must come from `table` alone. `known_posts` lists every post whose author needs a
    graph vector and whose words are looked up in vector files. `reserved_texts` are removed from
    unlabelled files. In cache keys, `posts_key` identifies `posts`, and `key` all fields.
    `is_final` is true for a model that may be saved.
    """

    posts: pd.DataFrame
    row_indices: Array
    labels: Array
    known_posts: pd.DataFrame
    reserved_texts: frozenset[str]
    posts_key: str
    key: str
    is_final: bool = False

    @property
    def table(self) -> pd.DataFrame:
        """The training rows of `posts`."""
        return self.posts.iloc[self.row_indices]


@dataclass
class FeatureStore:
    """Fitted state by name: fitted on demand given `training_posts`, else that of a saved model."""

    components: FeatureComponents
    interactions: Interactions
    stop_words: frozenset[str]
    segment: bool
    cache: Cache | None = None
    training_posts: TrainingPosts | None = None
    state: dict[str, Arrays] = field(default_factory=dict)
    hardware: Hardware = field(default_factory=Hardware)
    _memory_cache: dict[str, Arrays] = field(default_factory=dict, init=False)

    def tokenize_text(self, text: str, clean: bool) -> list[str]:
        return tokenize_text(text, clean, self.stop_words, self.segment)

    def get_or_compute(
        self, kind: str, key: Any, compute: Callable[[], Arrays], scope: CacheScope = "global"
    ) -> Arrays:
        """Return the result of `compute`, cached under `kind`, the JSON `key` and `scope`."""
        if scope != "global":
            training = self.training_posts
            assert training, f"scope {scope!r} requires training_posts"
            key = [training.key if scope == "split" else training.posts_key, key]
        if self.cache:
            return self.cache.get_or_compute(kind, [FEATURES_VERSION, key], compute)
        if (digest := compute_digest(kind, key)) not in self._memory_cache:
            self._memory_cache[digest] = compute()
        return self._memory_cache[digest]

    def is_cached(self, kind: str, key: Any) -> bool:
        """Return whether the disk cache has an entry of global scope for `kind` and `key`."""
        entry_name = f"{kind}-{compute_digest([FEATURES_VERSION, key])}"
        return self.cache is not None and (self.cache.directory / entry_name).is_dir()

    def get_or_fit(self, name: str, fit: Callable[[], Arrays], cache_key: Any = None) -> Arrays:
        """Return the state called `name`, from `fit` if it is absent.

        With a `cache_key`, the result of `fit` is also cached, under the first word of `name`.
        """
        if name not in self.state:
            if self.training_posts is None:
                raise KeyError(f"the model has no fitted state {name!r}")
            if cache_key is None:
                self.state[name] = fit()
            else:
                kind = name.split()[0]
                self.state[name] = self.get_or_compute(kind, ["fit", cache_key], fit, "split")
        return self.state[name]
