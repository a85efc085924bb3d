"""Feature blocks: what each one counts, and how counts become scaled sparse columns."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.registry import Registry
from stance_sweep.data.corpus import RELATIONS
from stance_sweep.features.term_counts import NGRAM_BOUNDARY, Ngrams, count_terms
from stance_sweep.features.term_hashes import hash_terms

# A term that occurs in one post cannot generalise, and makes training rows differ from new ones.
_MIN_DOCUMENT_FREQUENCY = 2
# Keeps the scale of a block that is nearly always empty from becoming huge.
_MIN_VARIANCE = 0.1


class Posts(Protocol):
    """What a block may read: a table of posts (see Corpus), without labels."""

    @property
    def table(self) -> pd.DataFrame: ...
    def words(self) -> list[list[str]]: ...
    def communities(self, relation: str) -> Array: ...


@dataclass(frozen=True)
class TermBlock:
    """Terms for each post, as binary columns or as sublinear TF-IDF.

    The other fields are those of `features.inputs.base.Input`: `needs` is its `required_column` and
    `reads_words` its `uses_tokenizer`. `most_columns` bounds the block's width.
    """

    terms: Callable[[Posts], Iterable[Iterable[str]] | Ngrams]
    tfidf: bool = False
    needs: str | None = None
    reads_words: bool = False
    most_columns: int | None = None
    version: int | str = 1
    description: str = ""
    references: Mapping[str, str] = field(default_factory=dict)

    def measure_posts(self, posts: Posts, is_training: bool = False) -> Arrays:
        """Count every term in every post. This is the slow step, and all splits share it."""
        min_post_count = _MIN_DOCUMENT_FREQUENCY if is_training else 1
        terms, counts = count_terms(self.terms(posts), min_post_count)
        return {"term_hashes": hash_terms(terms), **pack_sparse(counts)}

    def fit(self, measurements: Arrays, row_indices: Array) -> Arrays:
        post_counts = np.diff(unpack_sparse(measurements)[row_indices].indptr)
        kept_indices = np.flatnonzero(post_counts >= _MIN_DOCUMENT_FREQUENCY)
        weights = np.ones(len(kept_indices))
        if self.tfidf:
            weights += np.log((1 + len(row_indices)) / (1 + post_counts[kept_indices]))
        return {
            "term_hashes": measurements["term_hashes"][kept_indices],
            "weights": weights.astype(np.float32),
        }

    def transform(self, state: Arrays, measurements: Arrays) -> sp.csc_array:
        """Return the columns, computed in place: a large corpus has tens of millions of values."""
        counts = unpack_sparse(measurements)
        term_hashes = pd.Index(measurements["term_hashes"])
        # A fitted term that none of these posts has maps to an empty last column.
        indptr = np.append(counts.indptr, counts.indptr[-1])
        shape = (counts.shape[0], len(term_hashes) + 1)
        counts = sp.csc_array((counts.data, counts.indices, indptr), shape)
        matrix = counts[:, term_hashes.get_indexer(state["term_hashes"])]
        if not self.tfidf:
            matrix.data = np.ones(matrix.nnz, np.float32)
            return matrix
        matrix.data = np.log(matrix.data, dtype=np.float32)
        matrix.data += 1
        matrix.data *= np.repeat(state["weights"], np.diff(matrix.indptr))
        matrix.data /= np.sqrt(_compute_squared_norms(matrix))[matrix.indices]
        return matrix


@dataclass(frozen=True)
class NumberBlock:
    """A row of numbers for each post, standardised, with the mean for a missing number.

    The other fields are as in `TermBlock`.
    """

    numbers: Callable[[Posts], Array]
    needs: str | None = None
    reads_words: bool = False
    most_columns: int | None = None
    version: int | str = 1
    description: str = ""
    references: Mapping[str, str] = field(default_factory=dict)

    def measure_posts(self, posts: Posts, is_training: bool = False) -> Arrays:
        return {"numbers": np.asarray(self.numbers(posts), float).reshape(len(posts.table), -1)}

    def fit(self, measurements: Arrays, row_indices: Array) -> Arrays:
        table = pd.DataFrame(measurements["numbers"][row_indices])
        deviations = table.std(ddof=0)
        return {
            "mean": table.mean().fillna(0).to_numpy(),
            "spread": deviations.where(deviations > 1e-9, np.inf).to_numpy(),
        }

    def transform(self, state: Arrays, measurements: Arrays) -> sp.csc_array:
        standardized = (measurements["numbers"] - state["mean"]) / state["spread"]
        return sp.csc_array(np.nan_to_num(standardized).astype(np.float32))


type Block = TermBlock | NumberBlock


def fit_block(block: Block, measurements: Arrays, row_indices: Array) -> Arrays:
    """Return the state of `block`, with a scale that gives the rows at `row_indices` variance 1."""
    state = block.fit(measurements, row_indices)
    matrix = block.transform(state, measurements)
    row_counts = np.bincount(row_indices, minlength=matrix.shape[0]).astype(np.float32)
    means = (row_counts @ matrix).astype(float) / len(row_indices)
    variance = _compute_squared_norms(matrix)[row_indices].mean(dtype=float) - means @ means
    return {**state, "scale": np.array([max(variance, _MIN_VARIANCE) ** -0.5], np.float32)}


def transform_block(block: Block, state: Arrays, measurements: Arrays) -> Arrays:
    matrix = block.transform(state, measurements)
    matrix.data *= state["scale"][0]
    return pack_sparse(matrix)


def _compute_squared_norms(rows: sp.csc_array) -> Array:
    squares = sp.csc_array((np.square(rows.data), rows.indices, rows.indptr), rows.shape)
    return squares @ np.ones(rows.shape[1], np.float32)


def pack_sparse(matrix: sp.csc_array) -> Arrays:
    return {
        "data": matrix.data,
        "indices": matrix.indices.astype(np.int32, copy=False),
        "indptr": matrix.indptr.astype(np.int32),
        "shape": np.array(matrix.shape),
    }


def unpack_sparse(arrays: Arrays) -> sp.csc_array:
    csc_arrays = (arrays["data"], arrays["indices"], arrays["indptr"])
    return sp.csc_array(csc_arrays, shape=tuple(arrays["shape"]))


def _extract_unigrams(posts: Posts) -> Iterable[Iterable[str]]:
    return posts.words()


def _extract_ngrams(posts: Posts) -> Ngrams:
    return Ngrams(posts.words(), 1, 3)


def _extract_hashtags(posts: Posts) -> list[list[str]]:
    return [re.findall(r"#\w+", text.lower()) for text in posts.table["text"]]


def _extract_mentions(posts: Posts) -> Iterable[Iterable[str]]:
    return (re.findall(r"@\w+", text.lower()) for text in posts.table["text"])


def _extract_chargrams(posts: Posts) -> Ngrams:
    return Ngrams([" ".join(text.lower().split()) for text in posts.table["text"]], 2, 5)


def _extract_word_chargrams(posts: Posts) -> Ngrams:
    documents = (text.lower().split() for text in posts.table["text"])
    return Ngrams([NGRAM_BOUNDARY.join(f" {word} " for word in words) for words in documents], 2, 5)


def _count_hashtags(posts: Posts) -> Array:
    return np.log1p([len(hashtags) for hashtags in _extract_hashtags(posts)])


def _count_retweets(posts: Posts) -> Array:
    return np.log1p(posts.table["retweet_count"].clip(lower=0).to_numpy(float))


def _count_punctuation(posts: Posts) -> Array:
    counts = np.array([[text.count(mark) for mark in "!?.,;"] for text in posts.table["text"]])
    return np.log1p(np.column_stack([counts, counts.sum(1)]))


def _measure_lengths(posts: Posts) -> Array:
    """Return each post's log character count, mean word length and word count."""
    rows = []
    for text in posts.table["text"]:
        word_lengths = [len(word) for word in text.split()]
        rows.append([len(text), sum(word_lengths) / max(len(word_lengths), 1), len(word_lengths)])
    return np.log1p(rows)


def _extract_bio_emoji(posts: Posts) -> Iterable[Iterable[str]]:
    return (emoji.split() for emoji in posts.table["bio_emoji"])


def _extract_time_terms(posts: Posts) -> Iterable[Iterable[str]]:
    for timestamp in posts.table["created_at"]:
        if pd.isna(timestamp):
            yield []
        else:
            yield [f"hour {timestamp.hour}", f"day {timestamp.day_of_week}"]


def _create_community_block(relation: str) -> TermBlock:
    return TermBlock(
        lambda posts: ([str(community)] for community in posts.communities(relation)),
        needs=relation,
        description=f"the author's {relation} community (Blondel et al. 2008)",
        references={
            "Blondel et al. 2008": "Fast Unfolding of Communities in Large Networks. Journal of "
            "Statistical Mechanics"
        },
    )


BLOCKS: Registry[Block] = Registry("block")
BLOCKS.update(
    unigram=TermBlock(_extract_unigrams, reads_words=True, description="words"),
    tfidf_unigram=TermBlock(
        _extract_unigrams, tfidf=True, reads_words=True, description="TF-IDF of words"
    ),
    ngrams=TermBlock(_extract_ngrams, reads_words=True, description="word 1-3-grams"),
    chargrams=TermBlock(_extract_chargrams, description="character 2-5-grams"),
    tfidf_chargrams=TermBlock(
        _extract_word_chargrams, tfidf=True, description="TF-IDF of character 2-5-grams"
    ),
    hashtags=TermBlock(_extract_hashtags),
    mentions=TermBlock(_extract_mentions, tfidf=True),
    hashtag_count=NumberBlock(_count_hashtags, most_columns=1),
    retweet_count=NumberBlock(_count_retweets, needs="retweet_count", most_columns=1),
    punctuation=NumberBlock(_count_punctuation, most_columns=6),
    length=NumberBlock(_measure_lengths, most_columns=3),
    bio_emoji=TermBlock(
        _extract_bio_emoji, needs="bio_emoji", description="the emoji in the author's profile"
    ),
    created_at=TermBlock(
        _extract_time_terms,
        needs="created_at",
        most_columns=31,
        description="the hour and weekday of posting",
    ),
    **{f"{relation}_community": _create_community_block(relation) for relation in RELATIONS},
)
