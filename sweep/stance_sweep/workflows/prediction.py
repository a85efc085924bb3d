"""Labelling posts with a final model. The column names and `attrs` keys here are public."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stance_sweep.data.readers.collection import PostCollection
from stance_sweep.execution.device import detect_device
from stance_sweep.features.pretrained_model import Hardware
from stance_sweep.inference.model import Model
from stance_sweep.progress import Observer

_PROBABILITY_DECIMALS = 7


def predict_collection(
    model: Model, collection: PostCollection, full: bool, observer: Observer
) -> pd.DataFrame:
    """Return `id`, `label` and the class probabilities of each post in `collection`.

    With `full`, probability columns start with `p_`, and the input's other columns follow.
    """
    if model.encoders:
        hardware = Hardware(device=detect_device(observer.say))
        model = replace(model, store=replace(model.store, hardware=hardware))
    posts = collection.posts
    class_names = model.classes.names
    predictions = model.predict_posts(posts, collection.interactions, observer)
    columns = [f"p_{name}" if full or name in ("id", "label") else name for name in class_names]
    table = pd.DataFrame(predictions.probabilities, columns=columns)
    table.insert(0, "label", pd.array(class_names, "str").take(predictions.labels))
    has_text = posts["text"].ne("").to_numpy()
    table.loc[~has_text] = np.nan
    table.insert(0, "id", posts["id"].array)
    if full:
        extra_columns = collection.get_extra_columns(list(table)).reset_index(drop=True)
        table = pd.concat([table.round(_PROBABILITY_DECIMALS), extra_columns], axis=1)
    is_not_argmax = predictions.labels != predictions.probabilities.argmax(1)
    table.attrs = measure_input_coverage(model, collection) | {
        "less_likely": int(is_not_argmax[has_text].sum()),
        "without_text": int((~has_text).sum()),
        "selection": {
            "ensemble": model.selected_ensemble.ensemble.fingerprint,
            "data": dict(model.data_digests),
        },
    }
    return table


def measure_input_coverage(model: Model, collection: PostCollection) -> dict[Hashable, Any]:
    """Return the `attrs` that count the authors, targets and columns that `model` cannot use."""
    posts = collection.posts
    new_targets = posts["target"][model.find_new_targets(posts)]
    return {
        "authors": model.count_authors(posts, collection.interactions),
        "new_targets": {"posts": len(new_targets), "targets": new_targets.nunique()},
        "reads_target_text": any("hypothesis" in member.config.params for member in model.members),
        "reads_other_posts": model.reads_other_posts,
        "missing": model.list_missing_columns(posts),
    }
