"""Suspected label errors, and uncertainty sampling of unlabelled posts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.deduplication import compute_duplicate_ids
from stance_sweep.data.validation import has_one_label_per_author

_POST_COLUMNS = ["author", "target", "text"]
# Near-duplicate detection is the slow step, so it runs on only `_SHORTLIST_FACTOR * k` posts.
_SHORTLIST_FACTOR = 20


def find_label_errors(
    posts: pd.DataFrame,
    probabilities: Array,
    class_names: Sequence[str],
    include_uncertain: bool = False,
) -> pd.DataFrame:
    """Return the `posts` that out-of-fold `probabilities` misclassify with confidence.

    A prediction is confident if its probability is at least 0.5, and at least the mean probability
    of that class on its own posts: the threshold of confident learning (Northcutt et al. 2021).
    `include_uncertain` drops the threshold. The least probable gold label comes first.
    """
    gold = posts["label"].to_numpy(np.int64)
    predicted_labels = probabilities.argmax(1)
    gold_probabilities = probabilities[np.arange(len(gold)), gold]
    confidences = probabilities.max(1)
    class_counts = np.bincount(gold, minlength=len(class_names)).clip(1)
    thresholds = (np.bincount(gold, gold_probabilities, len(class_names)) / class_counts).clip(0.5)
    is_error = predicted_labels != gold
    if not include_uncertain:
        is_error &= confidences >= thresholds[predicted_labels]
    table = pd.DataFrame(
        {
            "id": posts["id"],
            "gold": np.take(class_names, gold),
            "label": np.take(class_names, predicted_labels),
            "probability": confidences.astype(float),
            "gold_probability": gold_probabilities.astype(float),
            **posts[_POST_COLUMNS],
        }
    )
    return table[is_error].sort_values("gold_probability", kind="stable", ignore_index=True)


def select_uncertain_posts(
    posts: pd.DataFrame, probabilities: Array, corpus: Corpus, k: int
) -> pd.DataFrame:
    """Return the `k` posts with the smallest margin between their two most probable classes.

    Near duplicates of each other or of the labelled posts of `corpus` are excluded. If each author
    has one label, so are known and repeated authors. Otherwise authors may repeat: one post per
    author was measured to be no better than random sampling.
    """
    class_names = corpus.classes.names
    labelled = corpus.train
    top_classes = np.argsort(-probabilities, 1, kind="stable")[:, :2]
    highest, second_highest = np.take_along_axis(probabilities, top_classes, 1).T.astype(float)
    table = pd.DataFrame(
        {
            "id": posts["id"],
            "label": np.take(class_names, top_classes[:, 0]),
            "or": np.take(class_names, top_classes[:, 1]),
            "margin": highest - second_highest,
            **posts[_POST_COLUMNS],
        }
    ).sort_values("margin", kind="stable")
    table = table[table["text"].ne("") & ~table["text"].isin(labelled["text"])]
    if has_one_label_per_author(labelled):
        is_known = table["author"].isin(labelled["author"]) | table["author"].duplicated()
        table = table[table["author"].eq("") | ~is_known]
    table = table.drop_duplicates("text").head(_SHORTLIST_FACTOR * k)
    duplicate_ids = compute_duplicate_ids(pd.concat([labelled["text"], table["text"]]))
    is_duplicate = pd.Series(duplicate_ids).duplicated().to_numpy()[len(labelled) :]
    return table[~is_duplicate].head(k).reset_index(drop=True)
