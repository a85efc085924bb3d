"""A study's JSON documents in the table sweep_notes. `StudyStore` gives them their types."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, select

from stance_sweep.storage.schema import NOTES, replace_row


class MetadataKey(StrEnum):
    """The stored name of each document."""

    RECORD = "record"
    LAST_RUN = "run"
    SPLITS = "partition"
    BASELINE_SCORES = "baselines"
    SELECTION = "confirmation"
    OUT_OF_FOLD = "held_out"
    UNSCREENED_TRIALS = "alone"
    UNUSED_ENCODERS = "unused_encoders"
    FORMAT_1_SPLIT = "format_1"


def read_metadata(connection: Connection, study_name: str, key: MetadataKey) -> Any:
    """Return the document `key` of the study, or None if there is none."""
    return connection.scalar(select(NOTES.c.value).filter_by(study=study_name, name=key.value))


def write_metadata(
    connection: Connection, study_name: str, documents: Mapping[MetadataKey, Any]
) -> None:
    """Insert or replace `documents`. A value of None clears one."""
    for key, value in documents.items():
        replace_row(connection, NOTES, {"study": study_name, "name": key.value}, {"value": value})
