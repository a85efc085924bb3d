"""The author of each post, for computations over all posts of an author."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stance_sweep.core.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


def encode_authors(posts: pd.DataFrame) -> Array:
    """Return an integer code for the author of each of `posts`; a unique one if it has none."""
    author_codes, _ = posts["author"].factorize()
    codes = np.where(posts["author"].eq(""), -1 - np.arange(len(posts)), author_codes)
    return np.unique_inverse(codes).inverse_indices


@dataclass(frozen=True, eq=False)
class Authorship:
    """Each post's author code, from `encode_authors`.

    A text that its author posted n times has `duplicate_weights` of 1/n, so that it counts once.
    """

    codes: Array
    duplicate_weights: Array

    @classmethod
    def from_posts(cls, posts: pd.DataFrame) -> Authorship:
        codes = encode_authors(posts)
        text_codes, _ = posts["text"].factorize()
        pair_ids = np.unique_inverse(codes * len(posts) + text_codes).inverse_indices
        return cls(codes, 1 / np.bincount(pair_ids)[pair_ids])

    def __getitem__(self, row_indices: Array) -> Authorship:
        return Authorship(self.codes[row_indices], self.duplicate_weights[row_indices])

    @property
    def post_counts(self) -> Array:
        """For each post, the number of distinct posts by its author."""
        return np.bincount(self.codes, self.duplicate_weights)[self.codes]

    @property
    def is_single_post(self) -> Array:
        return self.post_counts < 1.5

    @property
    def weights(self) -> Array:
        """Sample weights with mean 1. An author's n posts sum to a multiple of sqrt(n)."""
        weights = self.duplicate_weights * self.post_counts**-0.5
        return weights / weights.mean()

    def average_other_posts(self, values: Array) -> Array:
        """Average `values` over the other posts of each row's author, shrunk towards zero."""
        totals = np.column_stack(
            [np.bincount(self.codes, self.duplicate_weights * column) for column in values.T]
        )
        return (totals[self.codes] - values) / self.post_counts[:, None]
