"""Parse and validate dataset.toml, the optional file that names files, columns and labels."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from stance_sweep.core.classes import MAX_CLASSES, MIN_CLASSES, STANCES
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.data.language import parse_language_code
from stance_sweep.data.readers.files import read_text
from stance_sweep.data.readers.problems import MANIFEST_NAME, ManifestOptions, merge_options
from stance_sweep.data.readers.schema import (
    COLUMN_NAMES,
    FILE_KEYWORDS,
    SPLIT_NAMES,
    find_class,
    normalize_label,
)

SKIP = "skip"
_TABLE_ONLY_KEYS = ("header", "join", "on")
_TABLE_KEYS = ("encoding", "date_format", "target", "columns", "keep", *_TABLE_ONLY_KEYS)


class Manifest(BaseModel):
    """The keys of dataset.toml. An empty name in `files` or `columns` disables that role."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    synthetic: bool = False
    # Keep markup, placeholders and truncated retweets as the files have them.
    verbatim: bool = False
    language: str | None = None
    encoding: str = "UTF-8"
    date_format: str | None = None
    target: str = ""
    classes: tuple[str, ...] = ()
    files: dict[str, list[str]] = {}
    columns: dict[str, str] = {}
    labels: dict[str, str] = {}
    splits: dict[str, str] = {}
    keep: dict[str, list[str]] = {}
    table: dict[str, Manifest] = {}
    header: tuple[str, ...] = ()
    join: str = ""
    on: tuple[str, ...] = ()

    def resolve_for_file(self, path: Path) -> Self:
        """Return this manifest merged with the [table."..."] section for `path`."""
        options = dict(self)
        for file_name, section in self.table.items():
            if Path(file_name).name.lower() == path.name.lower():
                options = merge_options(options, section.model_dump(exclude_unset=True))
        return self.model_construct(**options)

    @field_validator("files", "keep", mode="before")
    @classmethod
    def _wrap_single_values(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        lists = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
        return {key: list(map(str, values)) for key, values in lists.items()}

    @field_validator("on", mode="before")
    @classmethod
    def _wrap_single_column(cls, columns: Any) -> Any:
        return list(filter(None, [columns])) if isinstance(columns, str) else columns

    @field_validator("classes", mode="before")
    @classmethod
    def _convert_numeric_classes(cls, classes: Any) -> Any:
        return list(map(str, classes)) if isinstance(classes, list) else classes

    @field_validator("table", mode="before")
    @classmethod
    def _validate_table_keys(cls, sections: Any) -> Any:
        for file_name, section in sections.items() if isinstance(sections, dict) else ():
            if isinstance(section, dict):
                description = f'[table."{file_name}"] key (a file\'s name needs its quotes)'
                sections = sections | {file_name: _validate_keys(section, description, _TABLE_KEYS)}
        return sections

    @field_validator("splits")
    @classmethod
    def _validate_splits(cls, splits: dict[str, str]) -> dict[str, str]:
        _validate_keys(dict.fromkeys(splits.values()), "split", (*SPLIT_NAMES, SKIP))
        return {normalize_label(value): split.lower() for value, split in splits.items()}

    @field_validator("language")
    @classmethod
    def _validate_language(cls, language: str) -> str:
        return parse_language_code(language)

    @field_validator("files")
    @classmethod
    def _validate_files(cls, files: dict[str, list[str]]) -> dict[str, list[str]]:
        return _validate_keys(files, "[files] key", FILE_KEYWORDS)

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        return _validate_keys(columns, "[columns] key", COLUMN_NAMES)

    @field_validator("classes")
    @classmethod
    def _validate_classes(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        distinct_count = len(set(map(normalize_label, classes)) - {"", SKIP})
        if not MIN_CLASSES <= distinct_count == len(classes) <= MAX_CLASSES:
            raise UserError(
                f"classes must list {MIN_CLASSES} to {MAX_CLASSES} labels that differ in more "
                f'than case and spacing, got {list(classes)}. None may be empty or "{SKIP}".'
            )
        return classes

    @field_validator("labels")
    @classmethod
    def _validate_labels(cls, labels: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        valid_names = [*(info.data.get("classes") or STANCES.names), SKIP]
        mapping: dict[str, str] = {}
        for label, name in labels.items():
            class_name = find_class(name, valid_names)
            if class_name is None:
                cause = make_unknown_name_error("label", name, valid_names)
                raise UserError(
                    f'{cause} Under [labels], write: your_label = "{valid_names[0]}". To use other '
                    "classes, list them first: classes = [...]"
                )
            if mapping.setdefault(normalize_label(label), class_name) != class_name:
                raise UserError(f"[labels] maps {label!r} to two classes (case is ignored).")
        return mapping


def find_manifest_path(data_path: Path) -> Path:
    """Return the path of the dataset.toml for a directory or a file, whether or not it exists."""
    directory = data_path if data_path.is_dir() else data_path.parent
    pattern = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in MANIFEST_NAME)
    return next(directory.glob(pattern), directory / MANIFEST_NAME)


def read_manifest_options(path: Path) -> ManifestOptions:
    try:
        return tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f'{path}: not valid TOML: {error}. A line has the form: name = "value"'
        ) from None


def parse_manifest(options: ManifestOptions, path: Path) -> Manifest:
    """Validate `options`. `path` is used only in error messages."""
    try:
        for key in options.keys() & _TABLE_ONLY_KEYS:
            raise UserError(f'{key} is for one file. Put it under [table."the file\'s name"].')
        valid_keys = [key for key in Manifest.model_fields if key not in _TABLE_ONLY_KEYS]
        return Manifest(**_validate_keys(options, "key", valid_keys))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}, not {first['input']!r}."
    except UserError as error:
        cause = str(error)
    raise UserError(f"{path}: {cause}")


def _validate_keys(table: dict, description: str, valid_keys: Iterable[str]) -> dict:
    """Return `table` with lower-case keys, or raise if one is not in `valid_keys`."""
    for key in table:
        if key.lower() not in valid_keys:
            raise make_unknown_name_error(description, key, valid_keys)
    return {key.lower(): value for key, value in table.items()}
