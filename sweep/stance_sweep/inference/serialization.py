"""The saved model format: JSON and safetensors, with no pickle and no reference to a study."""

import io
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from stance_sweep.core.arrays import Arrays, add_prefix, extract_prefix, pack_json, unpack_json
from stance_sweep.core.classes import Classes
from stance_sweep.core.errors import UserError
from stance_sweep.core.format_versions import MODEL_FORMAT, require_supported_format
from stance_sweep.data.corpus import RELATIONS, Edges, Interactions
from stance_sweep.ensemble.calibration import Calibration
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.features.hub import save_encoder
from stance_sweep.features.store import FeatureStore
from stance_sweep.inference.checksums import add_checksums, verify_checksums
from stance_sweep.inference.migrations import Manifest, migrate_model
from stance_sweep.inference.model import Model
from stance_sweep.inference.model_directory import (
    ARRAYS_NAME,
    MANIFEST_NAME,
    get_encoder_name,
    get_plugin_name,
    recover_replacement,
    replace_model_directory,
    require_replaceable_directory,
)
from stance_sweep.training.declarations import Declarations

_CORRUPTION_ERRORS = (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError)


def save_model(model: Model, directory: Path, overwrite: bool) -> None:
    """Write `model` to `directory`. With `overwrite`, that may hold other files too."""
    _require_saveable_inputs(model)
    directory = directory.resolve()
    require_replaceable_directory(directory, overwrite)
    try:
        with replace_model_directory(directory) as staging:
            _write_files(model, staging)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"cannot write {directory}: {cause}. Free some disk space, or choose another --out."
        ) from error


def load_model(folder: Path | str, trust_code: bool = False) -> Model:
    """Load a model that `fit` saved.

    Args:
        folder: The model's directory.
        trust_code: Run the Python plugins that the model contains, if it has any.
    """
    directory = Path(folder)
    recover_replacement(directory.resolve())
    if not (directory / MANIFEST_NAME).is_file():
        raise UserError(
            f"{directory} is not a model. Give the directory that stance-sweep fit wrote."
        )
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        require_supported_format(directory, manifest["format"], MODEL_FORMAT)
        if manifest["plugins"] and not trust_code:
            raise UserError(
                f"{directory} contains Python code (plugin-*.py). If you trust its author, "
                "pass --trust-code."
            )
        verify_checksums(directory, manifest)
        manifest, arrays = migrate_model(manifest, load_file(directory / ARRAYS_NAME))
        return _build_model(directory, manifest, arrays)
    except _CORRUPTION_ERRORS as error:
        raise UserError(f"the model {directory} is damaged ({error}). Fit it again.") from error


def _require_saveable_inputs(model: Model) -> None:
    if model.is_legacy:  # it was saved with those inputs before
        return
    for member in model.selected_ensemble.members:
        for input_ in model.declarations.components.get_enabled_inputs(member.config.params):
            if input_.unsaveable_reason:
                raise UserError(
                    f"cannot save a model with {input_.name} = {member.config[input_.name]}: "
                    f"{input_.unsaveable_reason}. Train it with {input_.name} = "
                    f"{input_.disabled_value}, as stance_sweep.fit does."
                )


def _write_files(model: Model, directory: Path) -> None:
    for index, name in enumerate(model.encoders):
        source = model.declarations.components.pretrained[name]
        save_encoder(source.model, source.key, directory / get_encoder_name(index))
    for index, code in enumerate(model.declarations.plugins.values()):
        (directory / get_plugin_name(index)).write_text(code, encoding="utf-8")
    save_file(_build_arrays(model), directory / ARRAYS_NAME)
    manifest = add_checksums(directory, _build_manifest(model))
    (directory / MANIFEST_NAME).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    # safetensors creates its file with mode 0600, whatever the umask.
    shutil.copymode(directory / MANIFEST_NAME, directory / ARRAYS_NAME)


def _build_arrays(model: Model) -> Arrays:
    graph = model.store.interactions
    arrays = {"nodes": pack_json(graph.nodes.tolist())}
    for relation, edges in graph.relations.items():
        arrays |= add_prefix(
            relation, {"source": edges.source, "target": edges.target, "weight": edges.weight}
        )
    for index, state in enumerate(model.store.state.values()):
        arrays |= add_prefix(f"state{index}", state)
    for index, member in enumerate(model.selected_ensemble.members):
        arrays |= add_prefix(f"member{index}", model.member_arrays[member.key])
    if model.known_posts is not None:
        arrays["known_posts"] = np.frombuffer(model.known_posts.to_parquet(index=False), np.uint8)
    if model.calibration:
        arrays |= add_prefix("calibration", model.calibration.to_arrays())
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _build_manifest(model: Model) -> Manifest:
    members = model.selected_ensemble.members
    return {
        "format": MODEL_FORMAT,
        "original_format": model.original_format,
        "trained_on": model.trained_on,
        "data_digests": dict(model.data_digests),
        "classes": model.classes.names,
        "outlook": model.performance_summary,
        "pick": model.selected_ensemble.to_dict(),
        "member_arrays": {member.key: f"member{index}" for index, member in enumerate(members)},
        "edgeless_authors": model.isolated_authors,
        "state": list(model.store.state),
        "stop_words": sorted(model.store.stop_words),
        "segment": model.store.segment,
        "embeddings": {
            name: _strip_directories(table) for name, table in model.declarations.embeddings.items()
        },
        "encoders": model.encoders,
        "plugins": len(model.declarations.plugins),
    }


def _strip_directories(embedding: Mapping[str, Any]) -> dict[str, Any]:
    """Reduce the absolute paths in an [embeddings.NAME] table to file names."""
    return {
        key: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for key, value in embedding.items()
    }


def _build_model(directory: Path, manifest: Manifest, arrays: Arrays) -> Model:
    declarations = _load_declarations(directory, manifest)
    ensembles = {}
    member_arrays = {}
    for pattern, stored in SelectedEnsemble.from_dict(manifest["pick"]).by_missing_inputs.items():
        # Hyperparameters added since the model was saved get their defaults, which changes keys.
        configs = [declarations.build_config(member.config.params) for member in stored.members]
        ensembles[pattern] = stored.replace_configs(configs)
        for stored_member, member in zip(stored.members, ensembles[pattern].members, strict=True):
            prefix = manifest["member_arrays"][stored_member.key]
            member_arrays[member.key] = extract_prefix(prefix, arrays)
    known_posts = None
    if "known_posts" in arrays:
        known_posts = pd.read_parquet(io.BytesIO(arrays["known_posts"].tobytes()))
    calibration_arrays = extract_prefix("calibration", arrays)
    return Model(
        selected_ensemble=SelectedEnsemble(ensembles),
        member_arrays=member_arrays,
        store=_build_feature_store(declarations, manifest, arrays),
        declarations=declarations,
        classes=Classes(tuple(manifest["classes"])),
        trained_on=manifest["trained_on"],
        isolated_authors=manifest["edgeless_authors"],
        known_posts=known_posts,
        performance_summary=tuple(manifest["outlook"]),
        calibration=Calibration.from_arrays(calibration_arrays) if calibration_arrays else None,
        data_digests=manifest["data_digests"],
        original_format=manifest["original_format"],
    )


def _load_declarations(directory: Path, manifest: Manifest) -> Declarations:
    encoders = {
        name: {"model": str(directory.absolute() / get_encoder_name(index)), "digest": ""}
        for index, name in enumerate(manifest["encoders"])
    }
    plugin_paths = [directory / get_plugin_name(index) for index in range(manifest["plugins"])]
    plugins = {str(path): path.read_text(encoding="utf-8") for path in plugin_paths}
    return Declarations(manifest["embeddings"] | encoders, plugins)


def _build_feature_store(
    declarations: Declarations, manifest: Manifest, arrays: Arrays
) -> FeatureStore:
    relations = {
        name: Edges(columns["source"], columns["target"], columns["weight"])
        for name in RELATIONS
        if (columns := extract_prefix(name, arrays))
    }
    state = {
        name: extract_prefix(f"state{index}", arrays)
        for index, name in enumerate(manifest["state"])
    }
    return FeatureStore(
        declarations.components,
        Interactions(pd.Index(unpack_json(arrays["nodes"]), dtype="str"), relations),
        frozenset(manifest["stop_words"]),
        manifest["segment"],
        state=state,
    )
