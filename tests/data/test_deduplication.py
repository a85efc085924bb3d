import tracemalloc

import numpy as np
import pandas as pd
import pytest

from builders import make_labelled_frame
from stance_sweep import load_data, sweep
from stance_sweep.data.deduplication import compute_duplicate_ids
from stance_sweep.data.validation import validate_corpus

POST = "The council closed the tram line again and nobody told the drivers about it"


@pytest.mark.parametrize(
    "duplicate",
    [
        f"RT @anna: {POST}",
        f"RT @anna: {POST[:45]}…",
        f"@bo @cy {POST} https://example.org/x1",
        f"{POST.upper()}!!! via @news",
        POST.replace("again", "agian"),
        f"So true: {POST} #trams",
    ],
)
def test_duplicate_ids_match_only_near_duplicates(duplicate):
    others = ["The council closed the library and everybody was sad", "nobody told the mayor", ""]
    duplicate_ids = compute_duplicate_ids(pd.Series([POST, *others, "", duplicate]))
    assert duplicate_ids.tolist() == [0, 1, 2, 3, 4, 0]


def test_duplicate_ids_in_script_without_spaces():
    post = "市议会又关闭了电车线路却没有人告诉司机这件事"
    assert compute_duplicate_ids(
        pd.Series([post, "今天天气很好我们去公园散步", f"转发{post[:16]}…"])
    ).tolist() == [0, 1, 0]


def test_duplicate_ids_separate_posts_from_one_template():
    texts = pd.Series([f"I would like to say what I think of proposal {n}" for n in range(50)])
    assert len(set(compute_duplicate_ids(texts))) == 50


@pytest.mark.slow
def test_estimated_score_is_not_inflated_by_retweets(small_corpus, workspace):
    posts = make_labelled_frame(small_corpus)[:120]
    posts["label"] = np.random.default_rng(0).permutation(posts["label"])
    templates = ["{}", "RT @someone: {}", "{} https://example.org/1"]
    duplicates = [
        posts.assign(text=posts["text"].map(template.format), author=f"{index}-" + posts["author"])
        for index, template in enumerate(templates)
    ]
    corpus = load_data(pd.concat(duplicates))
    assert validate_corpus(corpus).near_duplicates == 240
    study = sweep(corpus, {"head": "linear", "use_unigram": True}, 1, workspace=workspace)
    assert study.confirm().expected < 0.5


def make_near_duplicates(
    vocabulary, separator=" ", post_count=100, word_count=15, duplicate_count=3
):
    """Return synthetic posts, each `duplicate_count` times in a row with one word replaced."""
    rng = np.random.default_rng(0)
    words = rng.choice(vocabulary, (post_count, word_count)).repeat(duplicate_count, axis=0)
    edited = np.arange(len(words)), rng.integers(word_count, size=len(words))
    words[edited] = rng.choice(vocabulary, len(words))
    return pd.Series([separator.join(post) for post in words])


@pytest.mark.parametrize("footer_count", [1, 2, 7, 20])
def test_duplicate_ids_ignore_shared_footers(footer_count):
    texts = make_near_duplicates([f"word{index}" for index in range(2000)])
    footers = [
        "".join(f" footer{row % footer_count}x{index}" for index in range(40)) for row in range(300)
    ]
    assert compute_duplicate_ids(texts + footers).tolist() == np.arange(100).repeat(3).tolist()


@pytest.mark.parametrize("footer_length", [0, 40])
def test_duplicate_ids_keep_viral_posts_together(footer_length):
    texts = make_near_duplicates([f"word{index}" for index in range(2000)], " ", 6, 20, 30)
    footer = "".join(f" footer{index}" for index in range(footer_length))
    assert compute_duplicate_ids(texts + footer).tolist() == np.arange(6).repeat(30).tolist()


@pytest.mark.parametrize("first_letter", ["ก", "ດ", "က", "ក", "ཀ", "ᨠ"])
@pytest.mark.parametrize("word_count", [15, 200])
def test_duplicate_ids_in_alphabets_without_spaces(first_letter, word_count):
    letters = [chr(ord(first_letter) + offset) for offset in range(20)]
    vocabulary = ["".join(word) for word in np.random.default_rng(0).choice(letters, (500, 4))]
    texts = make_near_duplicates(vocabulary, "", 30, word_count)
    assert compute_duplicate_ids(texts).tolist() == np.arange(30).repeat(3).tolist()


def test_duplicate_ids_memory_is_linear_on_long_documents():
    words = np.random.default_rng(0).zipf(1.3, (150, 1500)).astype(str)
    texts = pd.Series([" ".join(document) for document in words[[*range(150), 0], 1:]])
    texts[150] += " edited"
    tracemalloc.start()
    duplicate_ids = compute_duplicate_ids(texts)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert duplicate_ids.tolist() == [*range(150), 0]
    assert peak_bytes < 200 * words.size
