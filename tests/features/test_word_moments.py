import numpy as np
import pandas as pd
import pytest

from stance_sweep import fit, load_model, shares
from stance_sweep.features.word_moments import WordMoments


def make_posts(seed, prevalence, topic="old", count=600):
    """Return synthetic posts with class words, common words and one uninformative topic word."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(2, count, p=prevalence)
    texts = [
        " ".join(
            [f"class{label ^ (rng.random() < 0.2)}word{n}" for n in rng.integers(0, 20, 2)]
            + [f"common{n}" for n in rng.integers(0, 300, 8)]
            + [f"{topic}{rng.integers(10)}"]
        )
        for label in labels
    ]
    return pd.DataFrame({"text": texts, "target": "", "author": "", "group": ""}), labels


def test_p_value_is_rarely_small_under_label_shift():
    posts, labels = make_posts(0, [0.5, 0.5])
    strata = np.zeros(len(posts), int)
    moments = WordMoments.fit(posts["text"].tolist(), labels, strata, np.arange(len(posts)))
    collections = (make_posts(seed, [0.9, 0.1])[0] for seed in range(1, 21))
    p_values = [moments.compute_p_value(collection, strata) for collection in collections]
    assert sum(p_value < 0.05 for p_value in p_values) <= 2


@pytest.mark.slow
def test_prevalence_uses_classify_and_count_under_covariate_shift(tmp_path):
    posts, labels = make_posts(0, [0.5, 0.5])
    training = posts[["text"]].assign(label=np.where(labels, "FAVOR", "AGAINST"))
    fit(training, {"head": "linear", "use_unigram": True}, tmp_path).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    for topic, expected in (("old", "corrected"), ("new", "counted")):
        collection = make_posts(1, [0.8, 0.2], topic)[0][["text"]]
        assert shares(model, collection).attrs["method"] == expected
