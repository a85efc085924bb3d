"""Named arrays, the form in which fitted state is cached and saved without pickle, and digests."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def pack_json(value: Any) -> Array:
    """Encode the JSON-serializable `value` as an array of bytes."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8).copy()


def unpack_json(packed: Array) -> Any:
    return json.loads(packed.tobytes())


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def extract_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the `arrays` that `add_prefix` gave `prefix`, under their original names."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def compute_digest(*values: Any) -> str:
    """Return a short content hash of `values`, which are arrays or JSON-serializable."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hasher.update(f"{value.dtype}{value.shape}".encode())
            hasher.update(value.tobytes())
        else:
            hasher.update(json.dumps(value, sort_keys=True).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()[:20]


def derive_seed(*values: Any) -> int:
    return int(compute_digest(*values)[:7], 16)


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def normalize_rows(matrix: Array) -> Array:
    """Scale each row of `matrix` to unit L2 norm. A zero row stays zero."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
