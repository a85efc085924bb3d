import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict, cross_val_score

from builders import LABELS
from stance_sweep import StanceClassifier, UserError

TEXT_CONFIG = {"head": "linear", "use_tfidf_unigram": True}
GRAPH_CONFIG = TEXT_CONFIG | {"graph": "netmf"}


@pytest.mark.slow
def test_classifier_supports_cross_validation_and_clone(small_data, small_corpus):
    frame = small_corpus.train[["author", "text"]]
    labels = pd.Series(["anti", "pro", "neutral"])[small_corpus.labels].to_numpy()
    estimator = StanceClassifier(GRAPH_CONFIG | {"split": "dev"}, graph=small_data)
    assert cross_val_score(estimator, frame, labels, cv=2).mean() > 0.5
    fitted = clone(estimator).fit(frame, labels)
    assert fitted.classes_.tolist() == ["anti", "neutral", "pro"]
    assert fitted.score(frame, labels) > 0.8
    assert fitted.predict_proba(frame[:0]).shape == (0, 3)
    np.testing.assert_allclose(fitted.predict_proba(frame[50:53]).sum(1), 1, atol=1e-6)


def test_classifier_ignores_target_column_that_leaks_labels(small_corpus):
    shuffled = np.random.default_rng(0).permutation(np.array(LABELS)[small_corpus.labels])
    frame = small_corpus.train[["text"]].assign(target=shuffled)
    assert cross_val_score(StanceClassifier(TEXT_CONFIG), frame, shuffled, cv=2).mean() < 0.6


def test_classifier_accepts_plain_texts_and_encoded_labels(small_corpus):
    texts = small_corpus.train["text"]
    labels = np.array(LABELS)[small_corpus.labels]
    estimator = StanceClassifier(TEXT_CONFIG)
    probabilities = cross_val_predict(estimator, texts, labels, cv=2, method="predict_proba")
    predicted_labels = cross_val_predict(estimator, texts.tolist(), labels, cv=2)
    assert predicted_labels.tolist() == [LABELS[index] for index in probabilities.argmax(1)]


def test_classifier_without_y_keeps_label_spelling(small_corpus, small_data):
    labels = np.array(["anti", "pro", "neutral"])[small_corpus.labels]
    frame = small_corpus.train[["author", "text"]].assign(Stance=labels)
    estimator = StanceClassifier(GRAPH_CONFIG, graph=small_data / "RETWEET.csv")
    assert estimator.fit(frame).score(frame, labels) > 0.8
    with pytest.raises(UserError, match="no author column"):
        estimator.fit(frame.drop(columns="author"))
