"""Resolving a study's stored paths after its files have moved together with its workspace."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stance_sweep.storage.study_record import StudyRecord

_PATH_KEYS = ("path", "model", "unlabelled")


def relocate_path(path: str, old_workspace: str | None, workspace: Path) -> str:
    """Return `path` or, if it is missing, the file at the same relative path from `workspace`.

    Callers verify the contents, as they do for a file that has not moved.
    """
    if old_workspace and Path(path).is_absolute() and not os.access(path, os.F_OK):
        with suppress(ValueError):  # Windows has no relative path between drives
            new_path = os.path.normpath(workspace / os.path.relpath(path, old_workspace))
            return new_path if os.access(new_path, os.F_OK) else path
    return path


def relocate_record_paths(record: StudyRecord, relocate: Callable[[str], str]) -> StudyRecord:
    """Return `record` with `relocate` applied to the paths of its embeddings and plugins."""
    embeddings = {
        name: {key: relocate(value) if key in _PATH_KEYS else value for key, value in table.items()}
        for name, table in record.embeddings.items()
    }
    plugins = {relocate(path): digest for path, digest in record.plugins.items()}
    return replace(record, embeddings=embeddings, plugins=plugins)
