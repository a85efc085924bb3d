"""The word selection and the error type that all vector file readers share."""

from collections.abc import Collection

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.features.word_vectors import NgramHasher, WordVectors, list_spellings

SUPPORTED_FORMATS_HINT = (
    "Use word2vec (text or binary), GloVe, fastText (.vec or .bin) or a gensim save."
)


class VectorFileError(Exception):
    """A malformed vector file. `read_vectors` adds the path to the message."""


class WordSelection:
    """The words to load: those for `required_tokens`, and the first `extra_word_count` rows."""

    def __init__(self, required_tokens: Collection[str], extra_word_count: int) -> None:
        self.required_tokens = required_tokens
        self.extra_word_count = extra_word_count
        self._caseless = {
            word.lower() for token in required_tokens for word in list_spellings(token)
        }

    def includes_word(self, row_index: int, word: str) -> bool:
        return row_index < self.extra_word_count or word.lower() in self._caseless

    def select_row_indices(self, words: list[str]) -> list[int]:
        return [index for index, word in enumerate(words) if self.includes_word(index, word)]

    def select_buckets(self, hasher: NgramHasher, words: list[str]) -> Array:
        """Return the buckets that lookups can reach when only `words` have vectors."""
        if self.extra_word_count:
            return np.arange(hasher.bucket_count)
        vocabulary = WordVectors(words, np.empty((len(words), 0)))
        unseen = (
            token for token in self.required_tokens if vocabulary.find_row_index(token) is None
        )
        return np.unique(
            np.array(
                [bucket for token in unseen for bucket in hasher.hash_unseen_token(token)], int
            )
        )
