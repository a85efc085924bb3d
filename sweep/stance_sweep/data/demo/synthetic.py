"""Generate the tables of the synthetic corpus.

Each author has a latent stance and a graph cluster that correlates with it. Tweets contain a few
cue words for their label, and most edges stay within a cluster. Both signals are noisy, so no
model scores near 1.0, and the graph adds information to the text.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from numpy.random import Generator

from stance_sweep.core.arrays import Array
from stance_sweep.core.classes import STANCES

# SardiStance's sizes: tweets by label, authors, and the graph's nodes and edges.
TRAIN_LABEL_COUNTS = (1028, 589, 515)
TEST_LABEL_COUNTS = (742, 196, 172)
AUTHOR_COUNT = 2900
FULL_GRAPH = (669_745, 2_871_791)
SMALL_GRAPH = (5_000, 30_000)
RELATION_FRACTIONS = {"FRIEND": 0.70, "RETWEET": 0.20, "QUOTE": 0.04, "REPLY": 0.06}

VOCABULARY_SIZE = 12_000
CUES_PER_LABEL = 60
CUE_RATE = 0.10  # of all tokens
CUE_ACCURACY = 0.50  # of cues; the others come from any label
AUTHOR_CONSISTENCY = 0.9  # of tweets
CLUSTER_ACCURACY = 0.69  # of authors
HOMOPHILY = 0.8  # of edges
COMMUNITIES_PER_CLUSTER = 3

EMOJI = {
    "🐟": "fish",
    "🌈": "rainbow",
    "⚽": "ball",
    "🌻": "sunflower",
    "📚": "books",
    "⭐": "star",
}


def generate_tables(
    full_graph: bool, scale: float, graph_scale: float, seed: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each file's name and table. The graph's size has no effect on the tweets."""
    rng, graph_rng = np.random.default_rng(seed).spawn(2)
    train = _sample_labels(rng, TRAIN_LABEL_COUNTS, scale)
    test = _sample_labels(rng, TEST_LABEL_COUNTS, scale)
    labels = np.concatenate([train, test])
    author_of_tweet, stances = _sample_authors(rng, labels, max(round(AUTHOR_COUNT * scale), 9))
    author_count = len(stances)

    graph_size = FULL_GRAPH if full_graph else SMALL_GRAPH
    node_count, edge_count = (round(size * graph_scale) for size in graph_size)
    if node_count < author_count:
        edge_count = round(edge_count * author_count / max(node_count, 1))
        node_count = author_count
    user_ids = _sample_ids(np.random.default_rng([seed, 1]), node_count, digits=10)

    tweets = pd.DataFrame(
        {
            "tweet_id": _sample_ids(rng, len(labels), digits=18),
            "user_id": user_ids[author_of_tweet],
            "text": _sample_texts(rng, labels),
            "label": np.array(STANCES.names)[labels],
        }
    )
    yield "TRAIN.csv", tweets[: len(train)]
    yield "TEST.csv", tweets[len(train) :].drop(columns="label")
    yield "TEST-GOLD.csv", tweets[len(train) :][["tweet_id", "label"]]
    yield "TWEET.csv", _sample_tweet_metadata(rng, tweets)
    yield "USER.csv", _sample_user_metadata(rng, user_ids[:author_count], stances)

    source, target = _sample_edges(graph_rng, stances, node_count, max(edge_count, node_count))
    relation = graph_rng.choice(
        len(RELATION_FRACTIONS), len(source), p=list(RELATION_FRACTIONS.values())
    )
    for index, name in enumerate(RELATION_FRACTIONS):
        mask = relation == index
        table = pd.DataFrame({"Source": user_ids[source[mask]], "Target": user_ids[target[mask]]})
        if name != "FRIEND":
            table["Weight"] = graph_rng.geometric(0.6, len(table))
        yield f"{name}.csv", table


def _sample_labels(rng: Generator, counts: tuple[int, ...], scale: float) -> Array:
    scaled = [max(round(count * scale), 1) for count in counts]
    return rng.permutation(np.repeat(np.arange(len(STANCES)), scaled))


def _add_label_noise(rng: Generator, labels: Array, keep_probability: float) -> Array:
    """Keep each of `labels` with `keep_probability`, and otherwise draw one uniformly."""
    random_labels = rng.integers(len(STANCES), size=len(labels))
    return np.where(rng.random(len(labels)) < keep_probability, labels, random_labels)


def _sample_zipf(rng: Generator, value_count: int, size: int, exponent: float = 1.0) -> Array:
    weights = (np.arange(value_count) + 2.0) ** -exponent
    return rng.choice(value_count, size, p=weights / weights.sum())


def _sample_ids(rng: Generator, count: int, digits: int) -> Array:
    """Return distinct ids. The result for a smaller `count` is a prefix of that for a larger."""
    return 10 ** (digits - 1) + np.cumsum(rng.integers(1, 10 ** (digits - 7), count))


def _sample_authors(rng: Generator, labels: Array, count: int) -> tuple[Array, Array]:
    """Return each tweet's author and each author's stance. Every author has a tweet."""
    tweet_stances = _add_label_noise(rng, labels, AUTHOR_CONSISTENCY)
    author_of_tweet = np.empty(len(labels), np.int64)
    stances: list[int] = []
    for stance in np.unique(tweet_stances):
        row_indices = rng.permutation(np.flatnonzero(tweet_stances == stance))
        author_count = min(max(round(count * len(row_indices) / len(labels)), 1), len(row_indices))
        repeat_authors = _sample_zipf(rng, author_count, len(row_indices) - author_count, 0.7)
        author_of_tweet[row_indices] = len(stances) + np.concatenate(
            [np.arange(author_count), repeat_authors]
        )
        stances += [stance] * author_count
    # Shuffle, so that an author's id is independent of the stance.
    order = rng.permutation(len(stances))
    return np.argsort(order)[author_of_tweet], np.array(stances)[order]


def _sample_texts(rng: Generator, labels: Array) -> list[str]:
    syllables = ["".join(pair) for pair in product("bcdfglmnprstvz", "aeiou")]
    lengths = 2 + (np.arange(2 * VOCABULARY_SIZE) > 200) + (rng.random(2 * VOCABULARY_SIZE) < 0.3)
    candidates = (
        "".join(syllables[index] for index in rng.integers(70, size=size)) for size in lengths
    )
    words = np.array(list(dict.fromkeys(candidates))[:VOCABULARY_SIZE], dtype=object)
    cues = rng.choice(np.arange(100, 3000), (len(STANCES), CUES_PER_LABEL), replace=False)
    hashtags = np.concatenate([cues[:, ::6].ravel(), np.arange(40, VOCABULARY_SIZE, 90)])
    words[np.unique(hashtags)] = "#" + words[np.unique(hashtags)]

    sizes = np.clip(rng.normal(26, 9, len(labels)).round().astype(int), 4, 55)
    total = sizes.sum()
    word_indices = _sample_zipf(rng, len(words), total)
    cue_labels = _add_label_noise(rng, np.repeat(labels, sizes), CUE_ACCURACY)
    is_cue = rng.random(total) < CUE_RATE
    word_indices[is_cue] = cues[cue_labels, _sample_zipf(rng, CUES_PER_LABEL, total, 0.7)][is_cue]
    tokens = words[word_indices]
    is_mention = rng.random(total) < 0.02
    tokens[is_mention] = [f"@user{number}" for number in _sample_zipf(rng, 400, is_mention.sum())]
    marks = np.array(["", ",", ".", "!", "?", ";", " 🐟"], dtype=object)
    tokens += rng.choice(marks, total, p=[0.86, 0.06, 0.04, 0.02, 0.012, 0.003, 0.005])
    return [" ".join(tweet).capitalize() for tweet in np.split(tokens, np.cumsum(sizes)[:-1])]


def _sample_dates(rng: Generator, start: str, days: int, count: int) -> Array:
    return np.datetime64(start, "s") + rng.integers(days * 86_400, size=count)


def _sample_counts(rng: Generator, median: float, count: int) -> Array:
    return rng.lognormal(np.log(median), 1.3, count).astype(np.int64)


def _sample_tweet_metadata(rng: Generator, tweets: pd.DataFrame) -> pd.DataFrame:
    count = len(tweets)
    return tweets[["tweet_id", "user_id"]].assign(
        retweet_count=_sample_counts(rng, 1, count),
        favorite_count=_sample_counts(rng, 3, count),
        source=rng.choice(["Phone", "Tablet", "Web"], count),
        created_at=_sample_dates(rng, "2019-11-15", 75, count),
    )


def _sample_user_metadata(rng: Generator, user_ids: Array, stances: Array) -> pd.DataFrame:
    count = len(user_ids)
    entries = [f"{symbol}---->{name}" for symbol, name in EMOJI.items()]
    pairs = zip(_add_label_noise(rng, stances, 0.3), rng.integers(3, 6, count), strict=True)
    emoji_counts = rng.choice(3, count, p=[0.7, 0.2, 0.1])
    return pd.DataFrame(
        {
            "user_id": user_ids,
            "statuses_count": _sample_counts(rng, 5000, count),
            "friends_count": _sample_counts(rng, 400, count),
            "followers_count": _sample_counts(rng, 300, count),
            "listed_count": _sample_counts(rng, 3, count),
            "created_at": _sample_dates(rng, "2009-01-01", 3900, count),
            "emoji": [
                ":--:".join(entries[index] for index in pair[:size])
                for pair, size in zip(pairs, emoji_counts, strict=True)
            ],
        }
    )


def _sample_edges(
    rng: Generator, stances: Array, node_count: int, count: int
) -> tuple[Array, Array]:
    """Return distinct edges that cover every node. As in a crawl, each starts at an author.

    Authors are the first nodes. Activity and popularity are heavy-tailed.
    """
    author_count = len(stances)
    clusters = _add_label_noise(rng, stances, CLUSTER_ACCURACY)
    clusters = np.concatenate([clusters, rng.choice(clusters, node_count - author_count)])
    community = clusters * COMMUNITIES_PER_CLUSTER + rng.integers(
        COMMUNITIES_PER_CLUSTER, size=node_count
    )
    activity = rng.lognormal(0, 1.0, author_count)
    popularity = (rng.permutation(node_count) + 5.0) ** -0.9

    def sample_neighbours(nodes: Array, weights: Array) -> Array:
        """Draw a neighbour for each of `nodes` by `weights`, mostly from the same community."""
        neighbours = rng.choice(len(weights), len(nodes), p=weights / weights.sum())
        required_community = np.where(rng.random(len(nodes)) < HOMOPHILY, community[nodes], -1)
        for community_id in np.unique(community[: len(weights)]):
            members = np.flatnonzero(community[: len(weights)] == community_id)
            mask = required_community == community_id
            neighbours[mask] = rng.choice(
                members, mask.sum(), p=weights[members] / weights[members].sum()
            )
        return neighbours

    all_nodes = np.arange(node_count)
    source = sample_neighbours(all_nodes, activity)
    source = np.where(source == all_nodes, (source + 1) % author_count, source)
    pairs = source * node_count + all_nodes
    # A small corpus has few possible pairs.
    count = max(min(count, author_count * node_count // 4), node_count)
    while len(pairs) < count:
        source = rng.choice(
            author_count, 2 * (count - len(pairs)) + 100, p=activity / activity.sum()
        )
        target = sample_neighbours(source, popularity)
        pairs = pd.unique(np.concatenate([pairs, (source * node_count + target)[source != target]]))
    return np.divmod(np.sort(pairs[:count]), node_count)
