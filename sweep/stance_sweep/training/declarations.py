"""What a space adds to the built-in components: its embeddings and its plugin files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stance_sweep.core.arrays import compute_digest, compute_file_digest
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import Params, TrialConfig
from stance_sweep.data.readers.files import read_text
from stance_sweep.features.hub import resolve_revision
from stance_sweep.features.inputs.registry import list_inputs
from stance_sweep.features.sources import (
    TRAINERS,
    FileSource,
    ModelSource,
    Source,
    make_gensim_source,
)
from stance_sweep.models.components import Components
from stance_sweep.training.hyperparameters import collect_hyperparameters, resolve_params
from stance_sweep.training.plugins import run_plugins

_EMBEDDING_KEY_TYPES = {"path": str, "model": str, "method": str, "size": int, "unlabelled": str}
_MAX_EMBEDDING_SIZE = 1024


@dataclass(frozen=True)
class Declarations:
    """A space's additions as plain data, which can be sent to workers.

    `embeddings` has each [embeddings.NAME] table with absolute paths and a digest of its files.
    `plugins` maps a Python file's path to its code, and `revisions` a hub model to its commit.
    """

    embeddings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    plugins: Mapping[str, str] = field(default_factory=dict)
    revisions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_document(cls, document: Mapping[str, Any], directory: Path) -> Declarations:
        """Read a space file's `document`, whose paths are relative to `directory`."""
        plugin_names = document.get("plugins", [])
        if not isinstance(plugin_names, list) or not all(isinstance(n, str) for n in plugin_names):
            raise UserError('plugins must be a list of Python files: plugins = ["mine.py"]')
        tables = document.get("embeddings", {})
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise UserError("declare each embedding as a table of its own: [embeddings.NAME]")
        embeddings = {name: _read_embedding(name, tables[name], directory) for name in tables}
        plugin_paths = [_resolve_file(name, directory) for name in plugin_names]
        return cls(embeddings, {str(path): read_text(path) for path in plugin_paths})

    def __reduce__(self) -> tuple:
        """Pickle without `components`: each process runs the plugins itself."""
        return Declarations, (self.embeddings, self.plugins, self.revisions)

    @cached_property
    def components(self) -> Components:
        """The built-in components and the declared ones. The first access runs the plugins."""
        components = Components(code_digest=compute_digest(list(self.plugins.values())))
        run_plugins(self.plugins, components)
        for name, table in self.embeddings.items():
            components.sources[name] = _create_source(table)
        for name, source in components.pretrained.items():
            key = self.revisions.get(source.model, source.key)
            components.sources[name] = replace(source, key=key)
        return components

    @cached_property
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return collect_hyperparameters(self.components)

    def build_config(self, values: Params) -> TrialConfig:
        """Return the hyperparameters that apply, each with its entry in `values` or its default."""
        return TrialConfig(resolve_params(self.hyperparameters, values))

    def pin_revisions(self, values: Iterable[Any]) -> Declarations:
        """Return a copy with a commit for each hub model among the hyperparameter `values`."""
        pretrained = self.components.pretrained
        sources = [pretrained[name] for name in pretrained.keys() & set(values)]
        revisions = {
            source.model: resolve_revision(source.model) for source in sources if not source.key
        }
        return replace(self, revisions={**self.revisions, **revisions}) if revisions else self

    def describe_plugin_inputs(self) -> dict[str, dict[str, Any]]:
        """Return the `description` template and `references` of the plugins' inputs, by name."""
        built_in_names = {input_.name for input_ in list_inputs()}
        return {
            input_.name: {"description": input_.description, "references": dict(input_.references)}
            for input_ in self.components.all_inputs
            if input_.name not in built_in_names
        }


def _create_source(table: Mapping[str, Any]) -> Source:
    if "path" in table:
        return FileSource(Path(table["path"]), table["digest"])
    if "model" in table:
        return ModelSource(table["model"], table["digest"])
    unlabelled = Path(table["unlabelled"]) if "unlabelled" in table else None
    return make_gensim_source(table["method"], table["size"], unlabelled, table["digest"])


def _resolve_file(name: str, directory: Path) -> Path:
    path = (directory / Path(name).expanduser()).absolute()
    if not path.is_file():
        raise UserError(f"{path} is not a file. Paths are relative to the space file's directory.")
    return path


def _read_embedding(name: str, table: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Validate the [embeddings.`name`] `table`. Return it with absolute paths and a digest."""
    heading = f"[embeddings.{name}]"
    for key, value in table.items():
        if key not in _EMBEDDING_KEY_TYPES:
            raise make_unknown_name_error(f"key in {heading}", key, _EMBEDDING_KEY_TYPES)
        if type(value) is not _EMBEDDING_KEY_TYPES[key]:
            expected = "a number" if key == "size" else "text"
            raise UserError(f"{heading}: {key} must be {expected}, got {value!r}.")
    if name == "none":
        raise UserError(f"{heading}: the value 'none' disables the input. Choose another name.")
    if table.keys() == {"path"}:
        path = _resolve_file(table["path"], directory)
        # gensim saves large arrays in files beside the main one.
        files = [path, *sorted(path.parent.glob(f"{path.name}.*.npy"))]
        return {"path": str(path), "digest": _compute_files_digest(files)}
    if table.keys() == {"model"}:
        # transformers also prefers a directory in the working directory to the hub.
        for base_directory in (directory, Path()):
            path = (base_directory / Path(table["model"]).expanduser()).absolute()
            if path.is_dir():
                files = sorted(file for file in path.iterdir() if file.is_file())
                return {"model": str(path), "digest": _compute_files_digest(files)}
        return {**table, "digest": ""}
    if table.keys() - {"unlabelled"} != {"method", "size"}:
        raise UserError(
            f"{heading} needs path, or model, or method and size (and optionally unlabelled)."
        )
    if table["method"] not in TRAINERS:
        raise make_unknown_name_error(f"method in {heading}", table["method"], TRAINERS)
    if not 1 <= table["size"] <= _MAX_EMBEDDING_SIZE:
        raise UserError(
            f"{heading}: size must be from 1 to {_MAX_EMBEDDING_SIZE}, got {table['size']}."
        )
    if "unlabelled" not in table:
        return {**table, "digest": ""}
    path = _resolve_file(table["unlabelled"], directory)
    return {**table, "unlabelled": str(path), "digest": compute_file_digest(path)}


def _compute_files_digest(files: list[Path]) -> str:
    return compute_digest([compute_file_digest(file) for file in files])
