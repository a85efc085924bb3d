"""Migrating a saved model of an earlier format in memory. Its directory is not modified."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stance_sweep.core.arrays import Array, Arrays, pack_json, unpack_json
from stance_sweep.ensemble.selected_ensemble import Member
from stance_sweep.features.inputs.target import hash_targets
from stance_sweep.features.term_hashes import hash_terms
from stance_sweep.features.word_vectors import hash_words
from stance_sweep.graph.methods import GraphEmbeddingConfig

type Manifest = dict[str, Any]

# By kind of state: the plain-text array of format 2, its name in format 3, and the conversion.
_VOCABULARIES: dict[str, tuple[str, str, Callable[[list[str]], Array]]] = {
    "block": ("terms", "term_hashes", hash_terms),
    "vectors": ("words", "word_hashes", hash_words),
    "targets": ("names", "hashes", hash_targets),
}


def migrate_model(manifest: Manifest, arrays: Arrays) -> tuple[Manifest, Arrays]:
    """Return `manifest` and `arrays` in the current format."""
    stored_format = manifest["format"]
    if stored_format == 1:
        manifest, arrays = _migrate_format_1(manifest, arrays)
    if stored_format <= 2:
        manifest = manifest | {"original_format": stored_format, "data_digests": {}}
        arrays = _migrate_format_2_state(manifest["state"], arrays)
    return manifest, arrays


def _migrate_format_2_state(state_names: list[str], arrays: Arrays) -> Arrays:
    """Hash the vocabularies. Posts, training rows and labels stay: predictions depend on them."""
    arrays = dict(arrays)
    for index, name in enumerate(state_names):
        prefix = f"state{index}"
        kind = name.split()[0]
        if kind == "accounts":
            arrays[f"{prefix}.self_loops"] = np.ones(1, bool)
        elif kind in _VOCABULARIES:
            old_key, new_key, convert = _VOCABULARIES[kind]
            if (vocabulary := arrays.pop(f"{prefix}.{old_key}", None)) is not None:
                arrays[f"{prefix}.{new_key}"] = convert(unpack_json(vocabulary))
    return arrays


def _migrate_format_1(manifest: Manifest, arrays: Arrays) -> tuple[Manifest, Arrays]:
    _validate_format_1_arrays(arrays)
    members = [{**member, "space": member["config"]["params"]} for member in manifest["members"]]
    inductive_methods = {
        f"state{index}.fold_in": pack_json("means")
        for index, name in enumerate(manifest["state"])
        if name.startswith("authors ")
    }
    manifest = manifest | {
        "classes": ["AGAINST", "FAVOR", "NONE"],
        "outlook": [],
        "pick": {"members": members},
        "member_arrays": {
            Member.from_dict(member).key: f"member{index}" for index, member in enumerate(members)
        },
        "edgeless_authors": None,
        "state": list(map(_migrate_state_name, manifest["state"])),
        "segment": False,
    }
    return manifest, arrays | inductive_methods


def _validate_format_1_arrays(arrays: Arrays) -> None:
    """Raise ValueError for `arrays` that would give every post one label: it has no checksums."""
    for name, array in arrays.items():
        is_weights = name.startswith("member")
        if array.dtype.kind == "f":
            is_invalid = ~np.isfinite(array) if is_weights else np.isnan(array)
            if is_invalid.any():
                raise ValueError(f"{name} has non-finite values")
        if is_weights and array.ndim > 1 and array.size and not array.any():
            raise ValueError(f"{name} is all zero")


def _migrate_state_name(name: str) -> str:
    if not name.startswith("authors "):
        return name
    _, method, edges, p, q = name.split()
    return f"authors {GraphEmbeddingConfig(method, edges, float(p), float(q)).name}"
