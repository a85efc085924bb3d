"""Conversion between probabilities and the rows of sweep_predictions."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, select

from stance_sweep.core.arrays import Array
from stance_sweep.storage.schema import PREDICTIONS, replace_row

_DTYPE = "<f4"


def read_predictions(
    connection: Connection, study_name: str, models: Sequence[str], fold: int
) -> list[tuple[str, Array]]:
    """Return the name and the flat probabilities of each of `models` that has a row for `fold`."""
    query = select(PREDICTIONS.c.model, PREDICTIONS.c.probabilities).where(
        PREDICTIONS.c.study == study_name,
        PREDICTIONS.c.model.in_(models),
        PREDICTIONS.c.fold == fold,
    )
    return [(model, np.frombuffer(blob, _DTYPE)) for model, blob in connection.execute(query)]


def write_predictions(
    connection: Connection, study_name: str, model: str, fold: int, probabilities: Array
) -> None:
    key = {"study": study_name, "model": model, "fold": fold}
    values = {"probabilities": probabilities.astype(_DTYPE).tobytes()}
    replace_row(connection, PREDICTIONS, key, values)
