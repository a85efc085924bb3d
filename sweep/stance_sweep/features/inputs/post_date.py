"""The date of a post, as its rank among the dates of the training posts."""

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.features import profiles
from stance_sweep.features.inputs.base import VectorInput
from stance_sweep.features.pipeline import FeaturePipeline

_QUANTILE_COUNT = 201
_BIN_WIDTH = 0.025


class PostDate(VectorInput):
    name = "post_date"
    modality = "details"
    required_column = "created_at"
    ablation_name = "date"
    description = "the date of posting"
    is_cached = False
    temporal_warning = (
        "the model reads each post's date, so the months partly repeat the trend in its training "
        "data. To measure a trend, fit a model with post_date = 0."
    )

    def get_state_name(self) -> str:
        return "dates"

    def fit(self, features: FeaturePipeline) -> Arrays:
        timestamps = _to_timestamps(features.training.table)
        timestamps = timestamps[~np.isnan(timestamps)]
        if not len(timestamps):
            return {"quantiles": np.zeros(1)}
        return {"quantiles": np.quantile(timestamps, np.linspace(0, 1, _QUANTILE_COUNT))}

    def transform(self, features: FeaturePipeline, state: Arrays) -> Array:
        """Return soft bins of the rank. A date outside the training range is treated as missing."""
        quantiles = state["quantiles"]
        levels = np.linspace(0, 1, len(quantiles))
        ranks = np.interp(_to_timestamps(features.posts), quantiles, levels, np.nan, np.nan)
        return profiles.encode_soft_bins(ranks, _BIN_WIDTH)

    def find_missing_columns(self, features: FeaturePipeline) -> list[str]:
        return [] if self.fit_transform(features)["values"].any() else ["created_at"]


def _to_timestamps(posts: pd.DataFrame) -> Array:
    return (posts["created_at"] - pd.Timestamp(0)).dt.total_seconds().to_numpy(float)
