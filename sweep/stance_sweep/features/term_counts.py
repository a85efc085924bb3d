"""Term counts for each post. Character and word n-grams are counted as integer codes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
import scipy.sparse as sp

from stance_sweep.core.arrays import Array

# No n-gram spans this symbol.
NGRAM_BOUNDARY = "\n"
_CHUNK_SIZE = 4_000_000

# Terms, and a [posts, terms] matrix of their counts.
type TermCounts = tuple[list[str], sp.csc_array]


@dataclass(frozen=True)
class Ngrams:
    """All n-grams of `min_length` to `max_length`: of characters in strings, of words in lists."""

    posts: Sequence[str] | Sequence[list[str]]
    min_length: int
    max_length: int


def count_terms(posts: Iterable[Iterable[str]] | Ngrams, min_post_count: int) -> TermCounts:
    """Return the sorted terms that occur in at least `min_post_count` posts, and their counts.

    The counts have the smallest integer type that fits.
    """
    if isinstance(posts, Ngrams):
        chunks = _count_ngrams(posts, min_post_count)
    else:
        chunks = _count_listed_terms(posts, min_post_count)
    terms: list[str] = []
    matrices = []
    for chunk_terms, chunk_counts in chunks:
        terms += chunk_terms
        matrices.append(chunk_counts)
    order = sorted(range(len(terms)), key=terms.__getitem__)
    counts = sp.hstack(matrices, "csc")
    matrices.clear()  # lowers peak memory during the column permutation
    return [terms[index] for index in order], counts[:, np.array(order, np.int32)]


def _count_listed_terms(
    posts: Iterable[Iterable[str]], min_post_count: int
) -> Iterator[TermCounts]:
    vocabulary: dict[str, int] = {}
    post_codes = [[vocabulary.setdefault(term, len(vocabulary)) for term in post] for post in posts]
    post_offsets = np.cumsum([0, *map(len, post_codes)])
    codes = np.fromiter(chain.from_iterable(post_codes), np.int32)
    kept_codes, counts = _build_count_matrix(codes, post_offsets, len(vocabulary), min_post_count)
    terms = list(vocabulary)
    yield [terms[code] for code in kept_codes], counts


def _count_ngrams(ngrams: Ngrams, min_post_count: int) -> Iterator[TermCounts]:
    """Yield the counts for each n. An n-gram's code derives from its prefix and its last symbol."""
    sequence: str | list[str]
    if not ngrams.posts or isinstance(ngrams.posts[0], str):
        sequence = "".join(f"{post}{NGRAM_BOUNDARY}" for post in ngrams.posts)
        symbols = np.frombuffer(sequence.encode("utf-32-le", "surrogatepass"), np.int32)
    else:
        sequence = [word for post in ngrams.posts for word in (*post, NGRAM_BOUNDARY)]
        vocabulary: dict[str, int] = {}
        symbols = np.array(
            [vocabulary.setdefault(word, len(vocabulary)) for word in sequence], np.int32
        )
    post_starts = np.cumsum([0, *(len(post) + 1 for post in ngrams.posts)], dtype=np.int32)
    starts = np.arange(len(sequence), dtype=np.int32)
    codes = np.zeros(len(sequence), np.int32)
    for length in range(1, ngrams.max_length + 1):
        last_symbols = symbols[length - 1 :]
        is_valid = last_symbols[starts] != symbols[-1:]  # the sequence ends with a boundary
        starts, codes = starts[is_valid], codes[is_valid]
        code_count = _extend_codes(codes, starts, last_symbols)
        if length >= ngrams.min_length:
            post_offsets = starts.searchsorted(post_starts)
            kept_codes, counts = _build_count_matrix(
                codes, post_offsets, code_count, min_post_count
            )
            start_by_code = np.empty(code_count, np.int32)
            start_by_code[codes] = starts
            slices = (sequence[i : i + length] for i in start_by_code[kept_codes].tolist())
            yield [term if isinstance(term, str) else " ".join(term) for term in slices], counts


def _extend_codes(codes: Array, starts: Array, symbols: Array) -> int:
    """Replace `codes` by codes of the pairs (code, `symbols[start]`). Return the distinct count."""
    distinct_pairs = np.zeros(0, np.int64)
    for offset in range(0, len(codes), _CHUNK_SIZE):
        chunk = slice(offset, offset + _CHUNK_SIZE)
        local_codes, local_pairs = pd.factorize(
            codes[chunk].astype(np.int64) << 32 | symbols[starts[chunk]]
        )
        global_codes, distinct_pairs = pd.factorize(np.append(distinct_pairs, local_pairs))
        codes[chunk] = global_codes[len(global_codes) - len(local_pairs) :][local_codes]
    return len(distinct_pairs)


def _build_count_matrix(
    codes: Array, post_offsets: Array, code_count: int, min_post_count: int
) -> tuple[Array, sp.csc_array]:
    """Return the frequent codes and their counts. Post i's codes start at `post_offsets[i]`."""
    ones = np.ones(len(codes), np.min_scalar_type(np.diff(post_offsets).max(initial=0)))
    shape = (len(post_offsets) - 1, code_count)
    counts = sp.csr_array((ones, codes, post_offsets.astype(np.int32)), shape).tocsc()
    counts.sum_duplicates()
    counts.data = counts.data.astype(np.min_scalar_type(counts.data.max(initial=0)))
    kept_codes = np.flatnonzero(np.diff(counts.indptr) >= min_post_count)
    return kept_codes, counts[:, kept_codes]
