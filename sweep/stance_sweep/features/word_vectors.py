"""Static word vectors, and the lookup order for a token."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from stance_sweep.core.arrays import (
    Array,
    Arrays,
    add_prefix,
    extract_prefix,
    pack_json,
    unpack_json,
)
from stance_sweep.features.term_hashes import hash_terms


@dataclass(frozen=True)
class NgramHasher:
    """fastText's map from a word to the buckets of its character n-grams."""

    min_length: int
    max_length: int
    bucket_count: int
    lower_case: bool  # the model was trained on lower-case text only

    def hash_word(self, word: str) -> list[int]:
        """Return the buckets of `word`, as gensim's `ft_ngram_hashes` does, without its import."""
        characters = [character.encode(errors="replace") for character in f"<{word}>"]
        buckets = []
        for start in range(len(characters)):
            code = 2166136261  # FNV-1a, over signed bytes as in fastText
            for length, character in enumerate(characters[start : start + self.max_length], 1):
                for byte in character:
                    code = (code ^ (byte if byte < 128 else byte - 256)) * 16777619 & 0xFFFFFFFF
                is_boundary_only = length == 1 and start in (0, len(characters) - 1)
                if length >= self.min_length and not is_boundary_only:
                    buckets.append(code % self.bucket_count)
        return buckets

    def hash_unseen_token(self, token: str) -> list[int]:
        """Return the buckets that represent the out-of-vocabulary `token`."""
        word = list_spellings(token)[-1]
        return self.hash_word(word.lower() if self.lower_case else word)

    def to_dict(self) -> dict[str, Any]:
        return {
            "shortest": self.min_length,
            "longest": self.max_length,
            "bucket_count": self.bucket_count,
            "lower_case": self.lower_case,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            min_length=stored["shortest"],
            max_length=stored["longest"],
            bucket_count=stored["bucket_count"],
            lower_case=stored["lower_case"],
        )


@dataclass(frozen=True, eq=False)
class Subwords:
    """Some or all of a fastText model's n-gram table."""

    hasher: NgramHasher
    buckets: Array  # ascending
    vectors: Array  # a row for each of `buckets`

    def find_row_indices(self, buckets: Sequence[int]) -> Array:
        """Return the rows of `vectors` for `buckets`, omitting buckets that are not stored."""
        queries = np.array(buckets, self.buckets.dtype)
        row_indices = self.buckets.searchsorted(queries)
        return row_indices[row_indices != self.buckets.searchsorted(queries, "right")]

    def to_arrays(self) -> Arrays:
        return {
            "hasher": pack_json(self.hasher.to_dict()),
            "buckets": self.buckets,
            "vectors": self.vectors,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            NgramHasher.from_dict(unpack_json(arrays["hasher"])),
            arrays["buckets"],
            arrays["vectors"],
        )


@dataclass(frozen=True, eq=False)
class WordVectors:
    """Stored vectors have `word_hashes`, from `hash_words`, and an empty list of `words`."""

    words: list[str]  # in the source's order, which puts frequent words first
    vectors: Array  # a row for each of `words`
    subwords: Subwords | None = None
    word_hashes: Array | None = None

    @property
    def size(self) -> int:
        return int(self.vectors.shape[1])

    def look_up_tokens(self, tokens: Sequence[str]) -> Array:
        """Return a float32 row for each token: its word vector, its mean subword vector, or 0."""
        matrix = np.zeros((len(tokens), self.size), np.float32)
        for token_index, token in enumerate(tokens):
            if (row_index := self.find_row_index(token)) is not None:
                matrix[token_index] = self.vectors[row_index]
            elif self.subwords is not None:
                row_indices = self.subwords.find_row_indices(
                    self.subwords.hasher.hash_unseen_token(token)
                )
                if len(row_indices):
                    matrix[token_index] = self.subwords.vectors[row_indices].mean(0)
        return matrix

    def find_row_index(self, token: str) -> int | None:
        """Return the row of `token`: as written, in lower case, or in its most frequent casing."""
        for exact_hash, lowercase_hash in hash_words(list_spellings(token)).tolist():
            if exact_hash in self._exact_rows:
                return self._exact_rows[exact_hash]
            if lowercase_hash in self._caseless_rows:
                return self._caseless_rows[lowercase_hash]
        return None

    @cached_property
    def _hashes(self) -> Array:
        return hash_words(self.words) if self.word_hashes is None else self.word_hashes

    @cached_property
    def _exact_rows(self) -> dict[int, int]:
        return _index_first_occurrences(self._hashes[:, 0])

    @cached_property
    def _caseless_rows(self) -> dict[int, int]:
        return _index_first_occurrences(self._hashes[:, 1]) | self._exact_rows

    def to_arrays(self) -> Arrays:
        subwords = add_prefix("subwords", self.subwords.to_arrays()) if self.subwords else {}
        return {"word_hashes": self._hashes, "vectors": self.vectors, **subwords}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        table = extract_prefix("subwords", arrays)
        subwords = Subwords.from_arrays(table) if table else None
        return cls([], arrays["vectors"], subwords, arrays["word_hashes"])


def hash_words(words: Sequence[str]) -> Array:
    """Return [words, 2]: the hash of each word as written, and in lower case."""
    return np.column_stack([hash_terms(words), hash_terms(word.lower() for word in words)])


def list_spellings(token: str) -> tuple[str, ...]:
    """Return the words to look up for `token`, in order: a hashtag falls back to its text."""
    return (token, token[1:]) if token.startswith("#") and len(token) > 1 else (token,)


def compute_coverage(vectors: WordVectors, tokens: Iterable[str]) -> float:
    """Return the fraction of `tokens` that get a non-zero vector, from a word or subwords."""
    counts = Counter(tokens)
    covered = sum(count for token, count in counts.items() if vectors.look_up_tokens([token]).any())
    return covered / max(counts.total(), 1)


def _index_first_occurrences(hashes: Array) -> dict[int, int]:
    distinct, indices = np.unique(hashes, return_index=True)
    return dict(zip(distinct.tolist(), indices.tolist(), strict=True))
