"""A content-addressed disk cache of arrays: built once across processes, and memory-mapped."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from stance_sweep.core.arrays import Arrays, compute_digest

DEFAULT_LIMIT_GB = 10.0
LIMIT_VARIABLE = "STANCE_SWEEP_CACHE_GB"
# These entries are large but quick to rebuild, so a run leaves at most _MAX_TRANSIENT_BYTES.
_TRANSIENT_PREFIXES = ("recording-", "tokens-", "gram-")
_MAX_TRANSIENT_BYTES = 100e6
_MANIFEST = "manifest.json"
_ENTRY_NAME = re.compile(r"[a-z]+-[0-9a-f]{20}(\.partial)?")


class CacheError(OSError):
    """The cache cannot be written. This does not count as a trial's failure."""


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _get_entry_bytes(entry: Path) -> int:
    with suppress(FileNotFoundError):  # another process may be evicting it
        return sum(file.stat().st_size for file in entry.iterdir())
    return 0


class Cache:
    """An entry is a directory of .npy files and their checksums, written by an atomic rename."""

    def __init__(self, directory: Path, limit_gb: float = DEFAULT_LIMIT_GB) -> None:
        self.directory = directory
        self.limit_gb = limit_gb
        self.used_entries: set[str] = set()
        self.build_count = 0
        self._verified_files: set[tuple[Path, int, int]] = set()

    def get_or_compute(self, kind: str, key: Any, build: Callable[[], Arrays]) -> Arrays:
        """Return the arrays for the JSON `key`, calling `build` if they are absent or corrupt."""
        entry = self.directory / f"{kind}-{compute_digest(key)}"
        self.used_entries.add(entry.name)
        if (arrays := self._try_load_entry(entry)) is not None:
            return arrays
        with self._translate_os_errors():
            lock = self._make_lock(entry).acquire()
        with lock:
            if (arrays := self._try_load_entry(entry)) is None:
                self.build_count += 1
                self._write_entry(entry, build())
                arrays = self._load_entry(entry)
            self._evict_entries(self._list_entries(), self.limit_gb * 1e9)
        return arrays

    def get_usage(self) -> tuple[int, int]:
        """Return the number of entries and their total_bytes size in bytes."""
        entries = self._list_entries()
        return len(entries), sum(map(_get_entry_bytes, entries))

    def clear(self) -> None:
        self._evict_entries(self._list_entries(), -1)

    def evict_transient_entries(self) -> None:
        """Evict the entries that are quick to rebuild, down to _MAX_TRANSIENT_BYTES."""
        entries = [
            entry for entry in self._list_entries() if entry.name.startswith(_TRANSIENT_PREFIXES)
        ]
        self._evict_entries(entries, _MAX_TRANSIENT_BYTES)

    def export_entries(self, names: Iterable[str]) -> dict[str, Arrays]:
        """Return the entries called `names`, except transient ones, to send to other machines."""
        persistent_names = (name for name in names if not name.startswith(_TRANSIENT_PREFIXES))
        try:
            return {name: self._load_entry(self.directory / name) for name in persistent_names}
        except FileNotFoundError:
            raise CacheError(
                f"the features do not all fit in the cache's {self.limit_gb:g} GB. "
                f"Raise {LIMIT_VARIABLE}."
            ) from None

    def import_entries(self, entries: dict[str, Arrays]) -> None:
        for name, arrays in entries.items():
            with self._make_lock(self.directory / name):
                self._write_entry(self.directory / name, arrays)

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CacheError(
                f"cannot write to the cache {self.directory}: {error.strerror or error}. "
                "Free some space (stance-sweep cache --clear), or choose another --workspace."
            ) from error

    def _make_lock(self, entry: Path, timeout: float = -1) -> FileLock:
        return FileLock(self.directory / "locks" / entry.stem, timeout=timeout)

    def _list_entries(self) -> list[Path]:
        return [path for path in self.directory.glob("*") if _ENTRY_NAME.fullmatch(path.name)]

    def _try_load_entry(self, entry: Path) -> Arrays | None:
        try:
            return self._load_entry(entry)
        except OSError, ValueError, TypeError, KeyError:
            return None

    def _load_entry(self, entry: Path) -> Arrays:
        arrays = {}
        manifest = json.loads((entry / _MANIFEST).read_bytes())
        for index, (name, checksum) in enumerate(manifest["arrays"]):
            path = entry / f"{index}.npy"
            stat = path.stat()
            version = (path, stat.st_mtime_ns, stat.st_size)
            if version not in self._verified_files and _compute_checksum(path) != checksum:
                raise ValueError(f"{path} is corrupt")
            self._verified_files.add(version)
            # Copy-on-write, since PyTorch and numba give read-only arrays a different type.
            arrays[name] = np.asarray(np.load(path, mmap_mode="c"))
        if manifest["digest"] != compute_digest(manifest["arrays"]):
            raise ValueError(f"the manifest of {entry} is corrupt")
        os.utime(entry)  # for LRU eviction
        return arrays

    def _write_entry(self, entry: Path, arrays: Arrays) -> None:
        partial = entry.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            with self._translate_os_errors():
                partial.mkdir()
                checksums = []
                for index, (name, array) in enumerate(arrays.items()):
                    np.save(partial / f"{index}.npy", array, allow_pickle=False)
                    checksums.append([name, _compute_checksum(partial / f"{index}.npy")])
                manifest = {"arrays": checksums, "digest": compute_digest(checksums)}
                (partial / _MANIFEST).write_text(json.dumps(manifest))
                shutil.rmtree(entry, ignore_errors=True)
                partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _evict_entries(self, entries: list[Path], max_bytes: float) -> None:
        """Evict the least recently used `entries` down to `max_bytes`, skipping locked ones."""
        records = []
        for entry in entries:
            with suppress(FileNotFoundError):
                records.append((entry.stat().st_mtime_ns, entry, _get_entry_bytes(entry)))
        total_bytes = sum(size for _, _, size in records)
        for _, entry, size in sorted(records):
            if total_bytes <= max_bytes:
                return
            with suppress(Timeout), self._make_lock(entry, timeout=0):
                shutil.rmtree(entry, ignore_errors=True)
                total_bytes -= size
