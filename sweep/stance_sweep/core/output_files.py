"""Output files: validated before the work, written atomically, and recorded by checksum."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from stance_sweep.core.arrays import compute_file_digest
from stance_sweep.core.errors import UserError

# The command that writes the file. auto writes the kinds "predict" and "report".
type OutputKind = Literal[
    "baseline",
    "demo",
    "embed",
    "label-next",
    "markers",
    "mistakes",
    "predict",
    "predictions",
    "report",
    "shares",
]

# One line for each output in its directory: "CHECKSUM:KIND NAME". A submission has no room for a
# marker, and looks like a file of gold labels.
CHECKSUM_FILE = ".stance-sweep-written"
# The kind of a line without one. Version 0.3.0 recorded none, and listed the demo's separately.
_DEFAULT_KINDS = {CHECKSUM_FILE: "", ".demo-files": "demo"}
_STDOUT_DESCRIPTOR = 1


class OutputRecord(NamedTuple):
    checksum: str
    kind: str
    name: str


@dataclass(frozen=True)
class OutputFile:
    """A path that a command may write. The constructor raises UserError for any other path.

    An existing file is replaced only if it is an unchanged output of the same `kind`, or with
    `overwrite`. One of `inputs` is never replaced.
    """

    path: Path
    kind: OutputKind
    overwrite: bool = False
    inputs: Sequence[Path] = ()

    def __post_init__(self) -> None:
        self._check_path()

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        self._check_path()  # the file may have changed since the constructor ran
        with open_atomic_file(self.path, self.kind) as file:
            yield file

    def _check_path(self) -> None:
        check_writable_path(self.path, self.inputs)
        path = self.path
        if self.overwrite or is_stream(path) or not path.exists() or not path.stat().st_size:
            return
        kinds = get_recorded_kinds(path)
        if not kinds:
            raise make_foreign_file_error(path)
        if kinds.isdisjoint({self.kind, ""}):
            raise UserError(
                f"{path} is an output of stance-sweep {min(kinds)}, not of {self.kind}. Choose "
                "another --out, or pass --overwrite to replace it."
            )


def make_foreign_file_error(path: Path) -> UserError:
    return UserError(
        f"{path} exists, and is not an unchanged result of stance-sweep. Choose another --out, "
        "or pass --overwrite to replace it."
    )


def check_writable_path(path: Path, inputs: Iterable[Path]) -> None:
    """Raise UserError if `path` is one of `inputs`, or cannot be written as a file."""
    with _convert_write_errors(path):
        target = path.resolve()
        if source := find_input(path, [*inputs, target.parent / CHECKSUM_FILE]):
            raise UserError(
                f"{path} belongs to the data, the study or the model: it would change the input "
                f"{source}. Choose another --out; --overwrite never replaces an input."
            )
        if is_stream(path):
            return
        if target.is_dir():
            raise UserError(f"{path} is a directory. Give the name of a file.")
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(target.stat().st_mode):
                raise UserError(f"{path} is not a regular file or a stream. Choose another file.")
        directory = next(parent for parent in target.parents if parent.exists())
        if not os.access(directory, os.W_OK):
            raise UserError(f"cannot write {path}: {directory} is read-only. Choose another file.")


def find_input(path: Path, inputs: Iterable[Path]) -> Path | None:
    """Return the input, a file or a directory, that `path` is, lies in, or links to."""
    for source in inputs:
        target, root = path.resolve(), source.resolve()
        if target == root or (root.is_dir() and target.is_relative_to(root)):
            return source
        files = [source, *source.rglob("*")] if path.exists() else []
        if any(file.exists() and file.samefile(path) for file in files):
            return source
    return None


def is_stdout(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(_STDOUT_DESCRIPTOR))
    return False


def is_stream(path: Path) -> bool:
    """Return whether `path` is written in place. Standard output may be a regular file."""
    return path.is_fifo() or path.is_char_device() or is_stdout(path)


@contextmanager
def open_atomic_file(path: Path, kind: OutputKind | None = None) -> Iterator[TextIO]:
    """Open a text file that replaces the target of `path` only once it is complete.

    A stream is written in place. With `kind`, a regular file's checksum is recorded.
    """
    with _convert_write_errors(path):
        if is_stream(path):
            # Duplicating standard output keeps its offset, and the shell's append mode.
            descriptor = (
                os.dup(_STDOUT_DESCRIPTOR) if is_stdout(path) else os.open(path, os.O_WRONLY)
            )
            with os.fdopen(descriptor, "w", encoding="utf-8", newline="\n") as file:
                yield file
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name[:50]}.{os.getpid()}.partial")
        try:
            with partial.open("w", encoding="utf-8", newline="\n") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            if kind:
                record_output(target, kind, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def record_output(target: Path, kind: OutputKind, content_path: Path) -> None:
    """Record `content_path` as `target`. Call it before the rename, which may be interrupted."""
    with target.with_name(CHECKSUM_FILE).open("ab") as records:
        records.write(os.fsencode(f"{compute_file_digest(content_path)}:{kind} {target.name}\n"))


def read_records(directory: Path) -> Iterator[OutputRecord]:
    for file_name, default_kind in _DEFAULT_KINDS.items():
        if (file := directory / file_name).is_file():
            for line in file.read_bytes().splitlines():
                prefix, _, name = os.fsdecode(line).partition(" ")
                checksum, _, kind = prefix.partition(":")
                yield OutputRecord(checksum, kind or default_kind, name)


def get_recorded_kinds(path: Path) -> set[str]:
    """Return the kinds under which the file was written, with its current name and content."""
    target = path.resolve()
    records = [record for record in read_records(target.parent) if record.name in (target.name, "")]
    return _get_matching_kinds(target, records)


def is_generated(path: Path, other_directories: Iterable[Path] = ()) -> bool:
    """Return whether the file is an unchanged output other than demo data, under any name.

    The records in its own directory and in `other_directories` are searched.
    """
    directories = {path.resolve().parent, *other_directories}
    records = [record for directory in directories for record in read_records(directory)]
    return bool(_get_matching_kinds(path, [record for record in records if record.kind != "demo"]))


def remove_output(path: Path, kind: OutputKind, inputs: Iterable[Path]) -> None:
    """Delete the target of `path` if it is an unchanged output of `kind`, and not an input."""
    if get_recorded_kinds(path) & {kind, ""} and not find_input(path, inputs):
        path.resolve().unlink()


def _get_matching_kinds(path: Path, records: Sequence[OutputRecord]) -> set[str]:
    if not records or not path.is_file():
        return set()
    checksum = compute_file_digest(path)
    return {record.kind for record in records if record.checksum == checksum}


@contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another file.") from error
    except UnicodeEncodeError as error:
        line = error.object.split("\n")[error.object.count("\n", 0, error.start)]
        raise UserError(
            f"cannot write {path}: it would name a file or directory whose name is not UTF-8, in "
            f"{line.strip()[:200]!r}. Rename that, and try again."
        ) from None
