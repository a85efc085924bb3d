"""Assign roles, such as train or retweet, to the files in a data directory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import chain
from pathlib import Path

from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import is_generated
from stance_sweep.data.readers import schema
from stance_sweep.data.readers.columns import has_required_columns
from stance_sweep.data.readers.files import get_extension, read_bytes
from stance_sweep.data.readers.formats import read_raw_table
from stance_sweep.data.readers.manifest import (
    Manifest,
    find_manifest_path,
    parse_manifest,
    read_manifest_options,
)
from stance_sweep.data.readers.problems import MANIFEST_NAME, DataError, ManifestOptions, Problem
from stance_sweep.data.readers.schema import SPLIT_NAMES, has_keyword

MAPPING_NAME = "mapping.txt"


@dataclass(frozen=True)
class Layout:
    """The files of a data directory by role, or a single file with the role that was requested.

    `joins` maps a file that lacks columns to the file that has them.
    """

    path: Path
    manifest: Manifest
    files_by_role: dict[str, list[Path]]
    joins: dict[Path, Path]

    def get_files(self, role: str) -> list[Path]:
        """Return the files for `role`. Raise on several, unless dataset.toml lists them."""
        files = self.files_by_role.get(role, [])
        if len(files) > 1 and role not in self.manifest.files:
            names = sorted((file.name for file in files), key=len)
            # train.csv and train_old.csv are versions; train_a.csv and train_b.csv are shards.
            are_versions = all(name.startswith(names[0].split(".")[0]) for name in names)
            message = (
                f"{self.path}: {' and '.join(file.name for file in files)} could each be the "
                f"{role} file. Name one, or list those that are to be read together."
            )
            fix = {"files": {role: names[0] if are_versions else sorted(names)}}
            raise DataError(Problem(message, fix))
        return files

    def require_files(self, role: str) -> list[Path]:
        if files := self.get_files(role):
            return files
        data_files = list_data_files(self.path)
        unused_files = [file for file in self.list_unused_files() if file in data_files]
        suggestions = (
            sorted(unused_files, key=lambda file: -file.stat().st_size)
            or self.files_by_role.get("dev")
            or self.files_by_role.get("tweets")
        )
        message = (
            f"{self.path}: no {role} file (data files here: "
            f"{', '.join(file.name for file in data_files[:20]) or 'none'}). Give the path of the "
            f"file itself, call it {role}.csv, or name it under [files] in {MANIFEST_NAME}."
        )
        fix = {"files": {role: suggestions[0].name}} if suggestions and role == "train" else {}
        raise DataError(Problem(message, fix))

    def list_files(self) -> Iterator[Path]:
        """Yield every input file, including dataset.toml and mapping.txt."""
        manifest_path = find_manifest_path(self.path)
        yield from (manifest_path, manifest_path.with_name(MAPPING_NAME))
        for file in chain.from_iterable(self.files_by_role.values()):
            yield from (file, self.joins.get(file, file))

    def list_unused_files(self) -> list[Path]:
        """Return the entries of the directory that are neither inputs nor hidden."""
        if not self.path.is_dir():
            return []
        input_files = set(self.list_files())
        return [file for file in _list_directory(self.path) if file not in input_files]


def find_layout(
    data_path: Path | str, single_file_role: str, options: ManifestOptions | None = None
) -> Layout:
    """Find the files at `data_path`. `options`, if not None, replace its dataset.toml."""
    path = Path(data_path).expanduser()
    if not path.exists():
        raise UserError(f"{path}: no such file or directory. Check the path.")
    manifest_path = find_manifest_path(path)
    if options is None:
        options = read_manifest_options(manifest_path)
    manifest = parse_manifest(options, manifest_path)
    directory = manifest_path.parent
    labels = _read_label_mapping(directory) | manifest.labels
    manifest = manifest.model_copy(update={"labels": labels})
    joins = {
        _resolve_file(directory, "joining", name): _resolve_file(directory, "joined", section.join)
        for name, section in manifest.table.items()
        if section.join
    }
    if not path.is_dir():
        return Layout(path, manifest, {single_file_role: [path]}, joins)
    return _scan_directory(path, manifest, joins)


def list_data_files(directory: Path) -> list[Path]:
    """Return the tables in `directory`, except hidden files, READMEs and predictions."""
    extensions = schema.EXTENSIONS + schema.FALLBACK_EXTENSIONS
    return [
        file
        for file in _list_directory(directory)
        if (get_extension(file) in extensions or file.suffix.lower() == ".gz")
        and not file.name.lower().endswith(".tar.gz")
        and not file.is_dir()
        and not has_keyword(file.name, schema.IGNORED_FILE_KEYWORDS)
    ]


def list_sibling_data_files(path: Path) -> list[Path]:
    """Return the input files of the directory of `path`, if that file's name gives it a role."""
    if path.is_file() and infer_role_from_name(path):
        with suppress(UserError, OSError):
            return list(find_layout(path.parent, "train").list_files())
    return []


def infer_role_from_name(file: Path) -> str | None:
    roles = _match_roles(file) or _match_roles(file, schema.FALLBACK_FILE_KEYWORDS)
    return roles[0] if roles else None


def _scan_directory(directory: Path, manifest: Manifest, joins: dict[Path, Path]) -> Layout:
    """Assign the roles that `manifest` does not declare, and pair label files with text files."""
    files_by_role = {
        role: [_resolve_file(directory, role, name) for name in names if name]
        for role, names in manifest.files.items()
    }
    declared_files = {*chain.from_iterable(files_by_role.values()), *joins.values()}
    files = [file for file in list_data_files(directory) if file not in declared_files]
    generated_files = set(filter(is_generated, files))
    for file in sorted(files, key=lambda file: (file in generated_files, _is_fallback(file))):
        role = _infer_role(file, files, manifest)
        if role is None or role in manifest.files:
            continue
        # An output of stance-sweep is data only as the sole training file (pseudo-labels).
        if file in generated_files and (role != "train" or role in files_by_role):
            continue
        if not _is_fallback(file) or (
            role not in files_by_role and _has_role_columns(file, role, manifest)
        ):
            files_by_role.setdefault(role, []).append(file)
    for role in files_by_role.keys() & SPLIT_NAMES:
        text_files = [
            file
            for file in files
            if role in _match_roles(file) and has_keyword(file.name, schema.TEXT_FILE_KEYWORDS)
        ]
        pairs = _pair_with_text_files(files_by_role[role], text_files, manifest)
        joins = pairs | joins
        if role not in manifest.files:
            main_files = [
                file for file in files_by_role[role] if not pairs or file not in text_files
            ]
            labelled_files = [
                file
                for file in main_files
                if not has_keyword(file.name, schema.UNLABELLED_FILE_KEYWORDS)
            ]
            files_by_role[role] = labelled_files or main_files
    return Layout(directory, manifest, files_by_role, joins)


def _match_roles(file: Path, keywords: dict[str, str] = schema.FILE_KEYWORDS) -> list[str]:
    """Return every role that has one of its `keywords` in the name of `file`."""
    roles = [role for role in keywords if has_keyword(file.name, keywords[role])]
    is_gold = "gold" in roles or has_keyword(file.name, schema.LABEL_FILE_KEYWORDS)
    return list(dict.fromkeys("gold" if is_gold and role == "test" else role for role in roles))


def _infer_role(file: Path, all_files: list[Path], manifest: Manifest) -> str | None:
    """Infer the role of `file`, using its columns if the name is ambiguous: `train_replies.csv`."""
    roles = _match_roles(file)
    split = next((role for role in roles if role in SPLIT_NAMES), None)
    if split is None or len(roles) == 1:
        return infer_role_from_name(file)
    is_only_candidate = split not in manifest.files and not any(
        split in _match_roles(other) for other in all_files if other != file
    )
    possible_roles = roles[: roles.index(split) + 1] if is_only_candidate else roles
    if len(possible_roles) > 1:
        for role in possible_roles:
            if _has_role_columns(file, role, manifest):
                return role
    return split if is_only_candidate else roles[0]


def _pair_with_text_files(
    files: list[Path], text_files: list[Path], manifest: Manifest
) -> dict[Path, Path]:
    """Map each of `files` that has no text column to the text file with the most similar name."""
    manifest = manifest.model_copy(update={"columns": {}})
    return {
        file: max(text_files, key=lambda text: SequenceMatcher(None, text.name, file.name).ratio())
        for file in files
        if text_files and file not in text_files and not _has_role_columns(file, "test", manifest)
    }


def _is_fallback(file: Path) -> bool:
    return file.suffix.lower() in schema.FALLBACK_EXTENSIONS or not _match_roles(file)


def _has_role_columns(file: Path, role: str, manifest: Manifest) -> bool:
    table_schema = schema.SCHEMAS_BY_FILE_ROLE[role]
    manifest = manifest.resolve_for_file(file)
    try:
        header = read_raw_table(file, table_schema, manifest).header
    except UserError:
        return False
    return has_required_columns(header, table_schema, manifest)


def _read_label_mapping(directory: Path) -> dict[str, str]:
    """Read TweetEval's mapping.txt from `directory` or its parent: a code and a label per line."""
    for file in (directory / MAPPING_NAME, directory.absolute().parent / MAPPING_NAME):
        if file.is_file() and file.stat().st_size < 10_000:
            lines = read_bytes(file).decode("utf-8-sig", "replace").strip().splitlines()
            matches = [re.fullmatch(r"(\d+)\s+(\S.*)", line.strip()) for line in lines]
            return {match[1]: match[2] for match in matches if match} if all(matches) else {}
    return {}


def _list_directory(directory: Path) -> list[Path]:
    """List `directory` without hidden files and Excel's lock files."""
    try:
        return sorted(file for file in directory.iterdir() if not file.name.startswith((".", "~$")))
    except OSError as error:
        raise UserError(f"{directory}: cannot be listed ({error.strerror}).") from None


def _resolve_file(directory: Path, role: str, name: str) -> Path:
    """Return the file that dataset.toml calls `name`, ignoring case if there is no exact match."""
    file = directory / Path(name.replace("\\", "/")).expanduser()
    if file.is_file():
        return file
    matches = [other for other in list_data_files(directory) if other.name.lower() == name.lower()]
    if len(matches) != 1:
        raise UserError(
            f"{directory / MANIFEST_NAME}: the {role} file {name!r} does not exist. "
            "Give its path relative to that directory."
        )
    return matches[0]
