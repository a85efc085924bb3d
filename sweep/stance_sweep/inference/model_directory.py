"""A saved model's directory: its entries, and how it is replaced without losing any file."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import make_foreign_file_error

MANIFEST_NAME = "model.json"
ARRAYS_NAME = "arrays.safetensors"


def get_encoder_name(index: int) -> str:
    return f"encoder-{index}"


def get_plugin_name(index: int) -> str:
    return f"plugin-{index}.py"


def require_replaceable_directory(directory: Path, overwrite: bool) -> None:
    """Raise UserError if `directory` is a file or, unless `overwrite`, holds foreign files."""
    recover_replacement(directory.resolve())
    if directory.is_file():
        raise UserError(f"{directory} is a file, and a model is a directory. Choose another --out.")
    if not overwrite and _has_foreign_entries(directory):
        raise make_foreign_file_error(directory)


@contextmanager
def replace_model_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, whose contents then replace the model in `directory`."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".saving-") as temporary:
        staging = Path(temporary, "new")
        staging.mkdir()
        yield staging
        if _has_foreign_entries(directory):
            _merge_directories(staging, directory)
        else:
            _swap_directories(staging, directory)


def recover_replacement(directory: Path) -> None:
    """Delete the backup of `directory` if it was replaced, and otherwise restore the backup."""
    backup = _get_backup_path(directory)
    if not backup.is_dir():
        return
    if directory.exists():
        shutil.rmtree(backup, ignore_errors=True)
    else:
        backup.rename(directory)


def _has_foreign_entries(directory: Path) -> bool:
    """Return whether `directory` holds anything that its manifest does not claim."""
    names = {entry.name for entry in directory.iterdir()} if directory.exists() else set()
    return not names <= _list_model_entries(directory)


def _list_model_entries(directory: Path) -> set[str]:
    """Return the names that the manifest in `directory` claims, or none if it has no manifest."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        if {"format", "trained_on", "state", "stop_words"} <= manifest.keys():
            encoders = map(get_encoder_name, range(len(manifest["encoders"])))
            plugins = map(get_plugin_name, range(manifest["plugins"]))
            return {MANIFEST_NAME, ARRAYS_NAME, *encoders, *plugins}
    return set()


def _merge_directories(staging: Path, directory: Path) -> None:
    """Move the model in `staging` into `directory`, replacing only a model's entries.

    Whole entries are moved, so that no link is followed and no file of an earlier encoder remains.
    """
    new_names = {entry.name for entry in staging.iterdir()}
    existing_names = {entry.name for entry in directory.iterdir()}
    replaced = staging.with_name("replaced")
    replaced.mkdir()
    for name in existing_names & (new_names | _list_model_entries(directory)):
        shutil.move(directory / name, replaced / name)
    for name in new_names:
        shutil.move(staging / name, directory / name)


def _swap_directories(staging: Path, directory: Path) -> None:
    try:
        if directory.exists():
            directory.rename(_get_backup_path(directory))
        staging.rename(directory)
    finally:
        recover_replacement(directory)


def _get_backup_path(directory: Path) -> Path:
    return directory.parent / f".{directory.name}.being-replaced"
