"""Detect near duplicates: retweets, truncations, small edits, and other links or mentions."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array
from stance_sweep.data.tokens import UNSPACED_CHARACTERS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Two texts are near duplicates if they share this many word bigrams, and these fractions of the
# bigrams of the shorter text and of the longer one.
MIN_SHARED_BIGRAMS = 4
MIN_FRACTION_OF_SHORTER = 0.6
MIN_FRACTION_OF_LONGER = 0.2
# A larger fraction of the distinct texts in one cluster indicates a template, as in a form.
MAX_CLUSTER_FRACTION = 0.1
# The limit for a viral post: a cluster whose texts average at most this many edited words.
MAX_VIRAL_FRACTION = 1 / 3
MAX_VIRAL_EDITED_WORDS = 3
# A word 4-gram is part of a template if it occurs in more than a fraction of the texts, and in more
# than MIN_TEMPLATE_TEXTS. Several fractions are tried, since a viral post is frequent too.
TEMPLATE_FRACTIONS = (0.01, 0.03, 0.1, 0.3)
MIN_TEMPLATE_TEXTS = 5
# A template that covers less of a text than this fraction barely affects its similarities.
MIN_TEMPLATE_COVERAGE = 0.2
# Two texts are compared only if they are adjacent in this fraction of their trigrams' postings.
MIN_CANDIDATE_FRACTION = 0.02
_BIGRAM_CHUNK_SIZE = 2_000_000

_RETWEET_MARKUP = re.compile(
    r"\b(?:rt|mt|via) +@\w+|@\w+|https?\S*|(?:www|pic\.twitter)\.\S+|&amp;|^rt\b"
)
# Alphabets without spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts,
# Buginese, Balinese and Javanese. Their punctuation is left out.
_UNSPACED_LETTERS = (
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u0edc-\u0edf\u0f40-\u0fbc\u1000-\u103f\u1050-\u108f"
    "\u1780-\u17d3\u1950-\u19c9\u1a00-\u1a1b\u1a20-\u1a7f\u1b00-\u1b4c\ua980-\ua9c0\ua9e0-\ua9ef"
    "\uaa60-\uaadd"
)
_UNSPACED = (
    f"{UNSPACED_CHARACTERS}{_UNSPACED_LETTERS}\u3105-\u312f\ua000-\ua48c"  # with Bopomofo and Yi
)
# Scripts without spaces count each character as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_LETTER_RUN = re.compile(rf"[{_UNSPACED_LETTERS}](?: [{_UNSPACED_LETTERS}])+")
_LETTERS_PER_WORD = 4


def normalize_text(text: str) -> str:
    """Remove differences of case and spacing from `text`."""
    return " ".join(text.casefold().split())


def make_duplicate_key(text: str) -> str:
    """Normalise `text`, and remove its links, mentions, punctuation and retweet prefix."""
    normalized = normalize_text(unicodedata.normalize("NFKC", text))
    return " ".join(_WORD.findall(_RETWEET_MARKUP.sub(" ", normalized))) or normalized


def compute_text_ids(texts: pd.Series) -> Array:
    """Return ids that are equal where `normalize_text` is. Each empty text has a unique id."""
    return _factorize_keys([normalize_text(text) for text in texts.tolist()])[0]


def compute_duplicate_ids(texts: pd.Series) -> Array:
    """Return ids that are equal for near duplicates. Each empty text has a unique id."""
    codes, keys = _factorize_keys([make_duplicate_key(text) for text in texts.tolist()])
    words, text_indices = _encode_words(key if isinstance(key, str) else "" for key in keys)
    text_count = len(keys)
    clusters = np.arange(text_count)
    masks = list(_generate_template_masks(words, text_indices, text_count))
    rare_word_counts = np.bincount(text_indices[masks[0]], minlength=text_count)
    for is_kept in masks:
        first, second = _find_near_pairs(words[is_kept], text_indices[is_kept], text_count)
        merged = find_components(text_count, clusters[first], clusters[second])[clusters]
        sizes = np.bincount(merged)[merged]
        is_viral = np.bincount(merged, rare_word_counts)[merged] <= MAX_VIRAL_EDITED_WORDS * sizes
        max_sizes = np.where(is_viral, MAX_VIRAL_FRACTION, MAX_CLUSTER_FRACTION) * text_count
        # A cluster that a template inflates falls back to those computed without the template.
        is_template = sizes > max_sizes.clip(3)
        clusters = pd.factorize(np.where(is_template, text_count + clusters, merged))[0]
    return pd.factorize(clusters[codes])[0].astype(np.int64)


def find_components(node_count: int, sources: Array, targets: Array) -> Array:
    """Return each node's connected component in the graph of edges `sources` to `targets`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1]


def _factorize_keys(keys: list[str]) -> tuple[Array, Array]:
    """Factorize `keys`, replacing each empty one with its index so that it matches no other."""
    values = np.array([key or index for index, key in enumerate(keys)], object)
    codes, distinct = pd.factorize(values)
    return codes.astype(np.int64), distinct


def _encode_words(keys: Iterable[str]) -> tuple[Array, Array]:
    """Return the code of every word in `keys`, and the index of the key that it is in."""
    vocabulary: dict[str, int] = {}
    codes = array("i")
    lengths = []
    for key in keys:
        words = (key if key.isascii() else _LETTER_RUN.sub(_format_letter_ngrams, key)).split()
        codes.extend([vocabulary.setdefault(word, len(vocabulary)) for word in words])
        lengths.append(len(words))
    return np.asarray(codes), np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def _format_letter_ngrams(run: re.Match[str]) -> str:
    """Use overlapping n-grams as words: unrelated texts share most pairs of single letters."""
    letters = run[0].replace(" ", "")
    starts = range(max(len(letters) - _LETTERS_PER_WORD, 0) + 1)
    return " ".join(letters[start : start + _LETTERS_PER_WORD] for start in starts)


def _encode_pairs(first: Array, second: Array) -> Array:
    """Return a code for each distinct pair of non-negative integers."""
    pairs = first.astype(np.int64) * (second.max(initial=0) + 1) + second
    return pd.factorize(pairs)[0].astype(np.int32)


def _build_incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    """Return a Boolean matrix that is true at each distinct pair of `rows` and `columns`."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def _generate_template_masks(words: Array, text_indices: Array, text_count: int) -> Iterator[Array]:
    """Yield masks of the words to compare, from the smallest mask to all words."""
    bigrams = _encode_pairs(words[:-1], words[1:])
    starts = np.flatnonzero(text_indices[:-3] == text_indices[3:])
    ngrams = _encode_pairs(bigrams[starts], bigrams[starts + 2])
    has_ngram = _build_incidence(text_indices[starts], ngrams, (text_count, len(ngrams)))
    frequencies = np.bincount(has_ngram.indices).astype(np.int32)[ngrams]
    del bigrams, ngrams, has_ngram
    lengths = np.bincount(text_indices, minlength=text_count)
    previous = None
    for fraction in (*TEMPLATE_FRACTIONS, 1):
        template_starts = starts[frequencies > max(fraction * text_count, MIN_TEMPLATE_TEXTS)]
        is_template = np.zeros(len(words), bool)
        for offset in range(4):
            is_template[template_starts + offset] = True
        covered = np.bincount(text_indices[is_template], minlength=text_count)
        is_template &= (covered >= MIN_TEMPLATE_COVERAGE * lengths)[text_indices]
        if previous is None or not np.array_equal(is_template, previous):
            yield ~is_template
        previous = is_template


def _find_near_pairs(words: Array, text_indices: Array, text_count: int) -> tuple[Array, Array]:
    """Return the indices of pairs of near duplicates, in time and memory linear in `words`."""
    bigrams = _encode_pairs(words[:-1], words[1:])
    is_inside = text_indices[:-1] == text_indices[1:]
    has_bigram = _build_incidence(
        text_indices[1:][is_inside], bigrams[is_inside], (text_count, len(words))
    )
    sizes = np.diff(has_bigram.indptr)

    # A text's candidates are the previous texts to contain each of its trigrams.
    is_inside = text_indices[:-2] == text_indices[2:]
    trigrams = _encode_pairs(bigrams[:-1], words[2:])[is_inside]
    order = np.argsort(trigrams, kind="stable")
    trigrams = trigrams[order]
    postings = text_indices[2:][is_inside][order]
    is_shared = (trigrams[:-1] == trigrams[1:]) & (postings[:-1] != postings[1:])
    candidates, trigram_counts = np.unique(
        postings[:-1][is_shared].astype(np.int64) * text_count + postings[1:][is_shared],
        return_counts=True,
    )
    first, second = np.divmod(candidates, text_count)
    shorter, longer = np.sort([sizes[first], sizes[second]], axis=0)
    required = np.maximum(MIN_FRACTION_OF_SHORTER * shorter, MIN_FRACTION_OF_LONGER * longer)
    required = required.clip(MIN_SHARED_BIGRAMS)
    viable = np.flatnonzero(
        (required <= shorter) & (trigram_counts >= MIN_CANDIDATE_FRACTION * shorter)
    )

    chunk_indices = np.cumsum(longer[viable]) // _BIGRAM_CHUNK_SIZE
    is_near = np.zeros(len(candidates), bool)
    for chunk in np.split(viable, np.flatnonzero(np.diff(chunk_indices)) + 1):
        shared = has_bigram[first[chunk]].multiply(has_bigram[second[chunk]])
        is_near[chunk] = np.diff(shared.indptr) >= required[chunk]
    return first[is_near], second[is_near]
