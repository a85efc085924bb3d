"""The declaration of an input that a post can be missing at prediction time.

A model that always had an input in training is unreliable without it. Posts that are missing the
input are therefore routed to a fallback model, which was trained without it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import TrialConfig

if TYPE_CHECKING:
    import pandas as pd

    from stance_sweep.data.corpus import Corpus
    from stance_sweep.features.pipeline import FeaturePipeline

# A model learns to handle a missing input if this fraction of its training data is missing it.
MIN_LEARNABLE_FRACTION = 0.1
MIN_ISOLATED_AUTHORS = 30


@dataclass(frozen=True)
class Fallback:
    """How to detect that posts are missing an input, and how to describe that.

    Attributes:
        name: The stored name, as it appears in missing-input patterns.
        description: The input, as in "trial 3 without the graph".
        missing_description: What is unknown, as in "where an author's edges are unknown".
        find_missing: Returns a mask of the pipeline's posts, given the main ensemble's configs.
        find_missing_in_training: Returns a mask of the labelled rows that the fallback predicts
            in cross-validation.
        is_cross_validated: Whether model selection cross-validates fallback models for it. If
            false, each ensemble is refitted without the input and keeps its weights.
        is_needed: Whether a model trained on the corpus gets that refit.
    """

    name: str
    description: str
    missing_description: str
    find_missing: Callable[[FeaturePipeline, Sequence[TrialConfig]], Array]
    find_missing_in_training: Callable[[Corpus], Array]
    is_cross_validated: bool = True
    is_needed: Callable[[Corpus], bool] = lambda corpus: True

    @classmethod
    def from_posts(
        cls, name: str, description: str, is_missing: Callable[[pd.DataFrame], Array | pd.Series]
    ) -> Fallback:
        """Declare a fallback for the rows of a table of posts that `is_missing` marks."""
        return cls(
            name,
            description,
            missing_description=description,
            find_missing=lambda features, _: np.asarray(is_missing(features.posts), bool),
            find_missing_in_training=lambda corpus: np.asarray(is_missing(corpus.train), bool),
        )


def has_enough_isolated_authors(corpus: Corpus) -> bool:
    """Return whether a model can learn from `corpus` how to label authors without edges."""
    authors = corpus.train["author"]
    isolated_count = authors[~corpus.has_edges].nunique()
    return isolated_count >= max(MIN_ISOLATED_AUTHORS, MIN_LEARNABLE_FRACTION * authors.nunique())
