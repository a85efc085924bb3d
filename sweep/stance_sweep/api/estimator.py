"""A scikit-learn classifier over DataFrames of posts."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from stance_sweep.api.models import ModelSource, load_recipe
from stance_sweep.core.arrays import Array
from stance_sweep.core.classes import STANCES
from stance_sweep.data.corpus import Interactions
from stance_sweep.data.readers.collection import TextSource, to_frame
from stance_sweep.data.readers.edges import match_authors_to_nodes
from stance_sweep.data.readers.load import (
    build_corpus_from_frame,
    find_label_columns,
    load_graph,
    mark_training_rows,
)
from stance_sweep.workflows.fit import FitOptions, train_model


class StanceClassifier(ClassifierMixin, BaseEstimator):
    """A config or a selected ensemble as a scikit-learn classifier.

    It takes DataFrames of posts, or plain texts. Predictions are spelt as the labels in `y` were.

    Args:
        config: A `Study`, for its selected ensemble; an exported file; or a dict of
            hyperparameters.
        graph: An edge file, or a data directory of which only the edges are read.
        calibrate: Calibrate `predict_proba` out of fold, for five more trainings in each `fit`.
    """

    def __init__(
        self, config: ModelSource, graph: Path | str | None = None, calibrate: bool = False
    ) -> None:
        self.config = config
        self.graph = graph
        self.calibrate = calibrate

    def fit(self, X: TextSource, y: Any = None) -> Self:
        """Train on the posts `X` with the labels `y`, which default to the label column of `X`."""
        frame = to_frame(X)
        label_columns = find_label_columns(frame)
        if y is not None:
            frame = frame.drop(columns=label_columns).assign(label=_decode_labels(np.asarray(y)))
        interactions = load_graph(self.graph) if self.graph else Interactions()
        corpus = build_corpus_from_frame(frame)
        train = match_authors_to_nodes(corpus.train, interactions)
        corpus = replace(corpus, train=train, interactions=interactions)
        options = FitOptions(calibrate=bool(self.calibrate))
        self.model_ = train_model(corpus, load_recipe(self.config, corpus), None, options)

        labels = np.asarray(frame[label_columns[0]] if y is None else y)[mark_training_rows(frame)]
        first_indices = np.unique(corpus.labels, return_index=True)[1]
        # scikit-learn's scorers assume that classes_ is sorted.
        first_indices = first_indices[np.argsort(labels[first_indices])]
        self.classes_ = labels[first_indices]
        self._class_indices = corpus.labels[first_indices]
        return self

    def predict_proba(self, X: TextSource) -> Array:
        """Return the probabilities for the posts `X`, with columns in the order of `classes_`."""
        check_is_fitted(self)
        probabilities = self.model_.predict_proba(to_frame(X))[:, self._class_indices]
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: TextSource) -> Array:
        """Return a label from `classes_` for each of the posts `X`."""
        check_is_fitted(self)
        class_names = pd.Index(self.model_.classes.names)[self._class_indices]
        return self.classes_[class_names.get_indexer(self.model_.predict(to_frame(X)))]


def _decode_labels(y: Array) -> Array:
    """Read 0, 1 and 2 in `y` as the stances, because `cross_val_predict` label-encodes them."""
    is_encoded = np.issubdtype(y.dtype, np.integer) and np.isin(y, range(len(STANCES))).all()
    return np.array(STANCES.names)[y] if is_encoded else y
