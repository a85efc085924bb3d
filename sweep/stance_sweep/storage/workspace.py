"""The directory that holds a user's studies and cache."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from stance_sweep.core.errors import UserError
from stance_sweep.features.cache import DEFAULT_LIMIT_GB, LIMIT_VARIABLE, Cache


@dataclass(frozen=True)
class Workspace:
    """Where studies and the feature cache are kept.

    Args:
        folder: The directory for the cache and, without `db`, the studies in study.db.
        db: An SQLAlchemy URL for SQLite or PostgreSQL.
    """

    folder: Path | str = "storage"
    db: str | None = None

    @classmethod
    def from_location(cls, location: WorkspaceLike) -> Workspace:
        return location if isinstance(location, Workspace) else cls(location)

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"  # the URL may hold a password

    @property
    def database_path(self) -> Path:
        return Path(self.folder).absolute() / "study.db"

    @property
    def cache(self) -> Cache:
        """The persistent cache, or a temporary one if its directory is read-only."""
        persistent = self.persistent_cache
        if is_read_only(
            persistent.directory if persistent.directory.exists() else persistent.directory.parent
        ):
            return Cache(get_scratch_directory() / "cache", persistent.limit_gb)
        return persistent

    @property
    def persistent_cache(self) -> Cache:
        limit_gb = os.environ.get(LIMIT_VARIABLE, str(DEFAULT_LIMIT_GB))
        try:
            return Cache(Path(self.folder).absolute() / "cache", float(limit_gb))
        except ValueError:
            raise UserError(f"{LIMIT_VARIABLE} must be a number, not {limit_gb!r}.") from None


def is_read_only(path: Path) -> bool:
    """Return whether `path` exists and is not writable, or is a file in a read-only directory."""
    required_paths = [path] if path.is_dir() else [path, path.resolve().parent]
    return path.exists() and not all(os.access(required, os.W_OK) for required in required_paths)


def get_scratch_directory() -> Path:
    """Return a directory that is private to this process, and removed when it exits."""
    return Path(_create_scratch_directory().name)


@cache
def _create_scratch_directory() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="stance-sweep-", ignore_cleanup_errors=True)


WorkspaceLike = Workspace | Path | str
DEFAULT_WORKSPACE = Workspace()
