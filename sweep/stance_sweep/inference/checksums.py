"""Checksums of a saved model's files. They detect damage and edits, but are not a signature."""

from pathlib import Path
from typing import Any

from stance_sweep.core.arrays import compute_digest, compute_file_digest
from stance_sweep.inference.model_directory import get_encoder_name

_MANIFEST_CHECKSUM_KEY = "manifest_checksum"
# Earlier formats list only their safetensors files (format 2), or no file (format 1).
_FIRST_COMPLETE_FORMAT = 3


def add_checksums(directory: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return `manifest` with a checksum of each file in `directory`, and one of itself."""
    checksums = {
        name: compute_file_digest(directory / name) for name in _list_files(directory, "**/*")
    }
    manifest = manifest | {"checksums": checksums}
    return manifest | {_MANIFEST_CHECKSUM_KEY: compute_digest(manifest)}


def verify_checksums(directory: Path, manifest: dict[str, Any]) -> None:
    """Raise ValueError if `manifest` or a file that the model reads differs from what was saved."""
    checksums = manifest["checksums"] if manifest["format"] > 1 else {}
    if manifest["format"] >= _FIRST_COMPLETE_FORMAT:
        contents = {key: value for key, value in manifest.items() if key != _MANIFEST_CHECKSUM_KEY}
        if compute_digest(contents) != manifest[_MANIFEST_CHECKSUM_KEY]:
            raise ValueError("model.json has changed since it was saved")
        # transformers reads optional files, such as added_tokens.json, wherever they exist.
        for index in range(len(manifest["encoders"])):
            for name in _list_files(directory, f"{get_encoder_name(index)}/**/*"):
                if name not in checksums:
                    raise ValueError(f"{name} was added after the model was saved")
    for name, checksum in checksums.items():
        if not (directory / name).is_file():
            raise ValueError(f"{name} is missing")
        if compute_file_digest(directory / name) != checksum:
            raise ValueError(f"{name} has changed since it was saved")


def _list_files(directory: Path, pattern: str) -> list[str]:
    """Return relative paths, except dotfiles, which file managers add and no loader reads."""
    files = (path for path in directory.glob(pattern) if path.is_file())
    return sorted(
        path.relative_to(directory).as_posix() for path in files if not path.name.startswith(".")
    )
