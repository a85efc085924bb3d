"""The words, mentions and accounts that best discriminate each class.

One observation is an author's posts with one label on one target, so a prolific author counts once.
The test is stratified by target: otherwise the vocabulary of a target with skewed labels would be
attributed to its majority class.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from stance_sweep.core.arrays import Array
from stance_sweep.core.authorship import Authorship
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.tokens import UNSPACED_CHARACTERS, tokenize_text

MIN_AUTHORS = 4
MIN_Z_SCORE = 3
# Targets with fewer posts are pooled into one stratum.
MIN_TARGET_POSTS = 20
_LINK = re.compile(r"https?://\S+|&\w+;")
_WORD = re.compile(rf"[#@]?\w\w|[{UNSPACED_CHARACTERS}]|[\u2600-\u27bf\U0001f300-\U0001faff]")
_COLUMNS = ["class", "kind", "marker", "z", "authors", "share", "share_elsewhere"]


def find_discriminative_terms(corpus: Corpus, k: int) -> pd.DataFrame:
    """Return up to `k` terms of each kind for each class of `corpus`, by descending `z`.

    `z` is the z-score of the term's frequency in the class, under permutation of the labels within
    targets. `share` is that frequency, and `share_elsewhere` the frequency in the other classes.
    """
    posts = corpus.train
    is_large_target = posts.groupby("target")["id"].transform("size") >= MIN_TARGET_POSTS
    post_keys = np.column_stack(
        [
            Authorship.from_posts(posts).codes,
            posts["target"].where(is_large_target, "").factorize()[0],
            corpus.labels,
        ]
    )
    observations, observation_ids = np.unique(post_keys, axis=0, return_inverse=True)
    authors, targets, labels = observations.T
    post_counts = np.bincount(observation_ids)[:, None]
    averaging_matrix = _build_indicator_matrix(observation_ids).multiply(1 / post_counts).tocsr()
    rows = []
    for kind, terms, frequencies in _iter_term_frequencies(corpus, averaging_matrix):
        all_z_scores = _compute_stratified_z_scores(
            frequencies, labels, targets, len(corpus.classes)
        )
        for label, class_name in enumerate(corpus.classes.names):
            z_scores = all_z_scores[label]
            in_class = frequencies[labels == label]
            in_other_classes = frequencies[labels != label]
            by_author = _build_indicator_matrix(authors[labels == label]) @ in_class
            author_counts = (by_author > 0).sum(0)
            significant = np.flatnonzero((author_counts >= MIN_AUTHORS) & (z_scores >= MIN_Z_SCORE))
            for index in significant[np.argsort(-z_scores[significant], kind="stable")[:k]]:
                rows.append(
                    {
                        "class": class_name,
                        "kind": kind,
                        "marker": terms[index],
                        "z": z_scores[index],
                        "authors": int(author_counts[index]),
                        "share": float(in_class[:, [index]].mean()),
                        "share_elsewhere": float(in_other_classes[:, [index]].mean()),
                    }
                )
    return pd.DataFrame(rows, columns=_COLUMNS)


def _iter_term_frequencies(
    corpus: Corpus, averaging_matrix: sparse.csr_array
) -> Iterator[tuple[str, Sequence[str], sparse.csr_array]]:
    """Yield each kind, its terms, and the fraction of each observation's posts with each term.

    `averaging_matrix` has shape [observations, posts], and the fractions [observations, terms].
    """
    posts = corpus.train
    occurrences = posts["text"].map(lambda text: _extract_terms(text, corpus)).explode().dropna()
    term_ids, terms = occurrences.factorize(sort=True)
    incidence = sparse.csr_array(
        (np.ones(len(term_ids)), (occurrences.index, term_ids)), (len(posts), len(terms))
    )
    frequencies = averaging_matrix @ incidence
    is_mention = np.array([term.startswith("@") for term in terms], bool)
    yield "word", terms[~is_mention], frequencies[:, ~is_mention]
    yield "mention", terms[is_mention], frequencies[:, is_mention]
    nodes = corpus.interactions.nodes
    node_indices = nodes.get_indexer(posts["author"])
    if (node_indices >= 0).any():
        from stance_sweep.graph.adjacency import count_relations

        first_posts = averaging_matrix.indices[averaging_matrix.indptr[:-1]]
        author_nodes = node_indices[first_posts]
        edges = count_relations(corpus.interactions)[author_nodes] > 0
        edges = edges.multiply((author_nodes >= 0)[:, None]).astype(float).tocsr()
        frequent = np.flatnonzero(edges.sum(0) >= MIN_AUTHORS)
        yield "account", nodes[frequent], edges[:, frequent]


def _extract_terms(text: str, corpus: Corpus) -> list[str]:
    """Return the distinct words of `text`, without links and the stop words of `corpus`."""
    tokens = tokenize_text(_LINK.sub(" ", text).lower(), False, frozenset(), corpus.segment)
    return [token for token in set(tokens) - corpus.stop_words if _WORD.match(token)]


def _build_indicator_matrix(codes: Array) -> sparse.csr_array:
    """Return the one-hot matrix of `codes`, of shape [values, rows]."""
    shape = (codes.max(initial=0) + 1, len(codes))
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), shape)


def _compute_stratified_z_scores(
    frequencies: sparse.csr_array, labels: Array, strata: Array, class_count: int
) -> Array:
    """Return [classes, terms] z-scores of class totals, under permutation within `strata`."""
    in_stratum = _build_indicator_matrix(strata)
    in_class = np.eye(class_count)[labels]
    stratum_sizes = np.bincount(strata)[:, None]
    class_sizes = in_stratum @ in_class
    totals = in_stratum @ frequencies
    scatter = in_stratum @ frequencies.power(2) - totals.power(2).multiply(1 / stratum_sizes)
    excess = in_class.T @ frequencies - (class_sizes / stratum_sizes).T @ totals
    pair_counts = (stratum_sizes * (stratum_sizes - 1)).clip(1)
    variance = (class_sizes * (stratum_sizes - class_sizes) / pair_counts).T @ scatter
    return excess / np.sqrt(variance.clip(1e-9))
