from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from stance_sweep.analysis.discriminative_terms import find_discriminative_terms
from stance_sweep.data.corpus import Corpus, Edges, Interactions


def make_corpus():
    """Return two targets with opposite label skew, one prolific author and one hub account."""
    rows = []
    for index in range(120):
        target = ["tax", "war"][index % 2]
        label = int((index // 2 % 6 == 0) == (target == "tax"))
        rows.append((f"{target} {['#no', 'yes @chief'][label]}", f"u{index}", target, label))
    rows += [("tax #no slogan", "u2", "tax", 0)] * 50
    posts = pd.DataFrame(rows, columns=["text", "author", "target", "label"])
    corpus = Corpus("c", posts.assign(id=posts.index.astype(str)))
    nodes = pd.Index(sorted({*posts["author"], "hub"}))
    sources = nodes.get_indexer(posts["author"][corpus.labels == 0])
    edges = Edges(sources, np.full(len(sources), nodes.get_loc("hub")), np.ones(len(sources)))
    return replace(corpus, interactions=Interactions(nodes, {"friend": edges}))


def test_find_discriminative_terms_ignores_target_words_and_prolific_authors():
    terms = find_discriminative_terms(make_corpus(), 5)
    assert terms[["class", "kind", "marker"]].to_numpy().tolist() == [
        ["AGAINST", "word", "#no"],
        ["FAVOR", "word", "yes"],
        ["FAVOR", "mention", "@chief"],
        ["AGAINST", "account", "hub"],
    ]
    assert terms["authors"].eq(60).all()
    assert terms["share_elsewhere"].eq(0).all()
    # The Mantel-Haenszel statistic of two tables of 60, each perfectly separated into 10 and 50.
    assert terms["z"].to_numpy() == pytest.approx(2 * 500 / 60 / np.sqrt(2 * 500**2 / 60**2 / 59))
