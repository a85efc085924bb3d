"""The sweep tables, which share a database with Optuna's."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

METADATA = MetaData()

FORMAT = Table("sweep_format", METADATA, Column("version", Integer, primary_key=True))

# JSON documents about a study. `metadata.MetadataKey` lists their names.
NOTES = Table(
    "sweep_notes",
    METADATA,
    Column("study", String(512), primary_key=True),
    Column("name", String(64), primary_key=True),
    Column("value", JSON, nullable=False),
)

# `score` is in the study's metric. `scores` has all metrics; three also have columns, for SQL.
TRIALS = Table(
    "sweep_trials",
    METADATA,
    Column("study", String(512), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("state", String(8), nullable=False),
    Column("params", JSON, nullable=False),
    Column("score", Double),
    *(Column(metric, Double) for metric in ("f_avg", "macro_f1", "accuracy")),
    Column("scores", JSON),
    Column("best_epoch", Integer, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0),
    Column("screened", Boolean, nullable=False, default=False),
    Column("screened_score", Double),
    Column("screening_group", Integer),
    Column("failure", Text),
    Column("traceback", Text),
)

# Little-endian float32 probabilities as [epochs, rows, classes]. Fold -1 is the validation split.
PREDICTIONS = Table(
    "sweep_predictions",
    METADATA,
    Column("study", String(512), primary_key=True),
    Column("model", String(64), primary_key=True),
    Column("fold", Integer, primary_key=True),
    Column("probabilities", LargeBinary, nullable=False),
)

STUDY_TABLES = (NOTES, TRIALS, PREDICTIONS)


def replace_row(
    connection: Connection, table: Table, key: Mapping[str, Any], values: Mapping[str, Any]
) -> None:
    """Insert the row of `table` with the primary `key`, replacing any existing one."""
    connection.execute(table.delete().filter_by(**key))
    connection.execute(table.insert(), {**key, **values})
