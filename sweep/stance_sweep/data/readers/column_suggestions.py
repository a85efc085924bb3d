"""Suggest columns for the roles that a table's header does not name.

Cell values only determine which columns are listed. The user selects among them.
"""

from collections.abc import Iterator

import pandas as pd

from stance_sweep.core.classes import MAX_CLASSES
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.problems import (
    ColumnChoice,
    ManifestOptions,
    Problem,
    make_column_options,
    make_file_options,
    truncate_text,
)
from stance_sweep.data.readers.raw_table import RawTable
from stance_sweep.data.readers.schema import (
    COLUMN_NAMES,
    EDGES,
    TableSchema,
    has_keyword,
    normalize_name,
)

_MAX_CANDIDATES = 20
_SAMPLE_LENGTH = 60
_TOKEN_LIST = r"""^\[+["'][^{]*\]$"""
_STARTS_WITH_WORD = r"^[^\d\[{-]"
_TEXT_KEYWORDS = "text body article sentence comment message post"
_TARGET_NAMES = ("title", "headline", "claim", "question", "motion", "issue", "topic", "target")
_EDGE_HEADER = ["source", "target", "weight"]
# For each role: the column names that an annotation tool uses for the annotation's date or
# author, and the other columns that identify that tool.
_ANNOTATION_TOOL_COLUMNS = {
    "created_at": (["created_at"], ["annotation_id", "lead_time"]),
    "author": (["user", "username"], ["annotation_approver", "doc_id"]),
}

# Column indices for each role.
type Candidates = dict[str, list[int]]


def find_missing_columns(
    raw: RawTable, role_indices: dict[str, int], schema: TableSchema, manifest: Manifest
) -> Iterator[Problem]:
    """Yield a problem, with candidates, if `role_indices` lacks a usable required column."""
    unused_indices = [
        index
        for index, values in enumerate(raw.samples)
        if len(values) and index not in role_indices.values()
    ]
    prose_indices = [index for index in unused_indices if _is_prose(raw.samples[index])]
    text_index = role_indices.get("text")
    if (
        text_index is not None
        and not manifest.columns.get("text")
        and _has_majority_match(raw.samples[text_index], _TOKEN_LIST)
    ):
        message = f"{raw.name}: {raw.header[text_index]!r} contains lists of tokens, not posts."
        yield _offer_choices(raw, manifest, message, {"text": [*prose_indices, text_index]})
    missing_roles = [role for role in schema.required if role not in role_indices]
    if not missing_roles:
        return
    if raw.is_headerless:
        first_row = [values.iloc[0][:30] for values in raw.samples if len(values)]
        cause = f"{raw.name} has no header: its first row, {first_row}, is data."
    else:
        description = " and ".join(f"no {role} column" for role in missing_roles)
        cause = f"{raw.name}: {description} among {repr(raw.header)[:300]}."
    if fix := _find_unambiguous_fix(raw, manifest, missing_roles, prose_indices):
        if schema is EDGES and not raw.is_headerless:
            header = _EDGE_HEADER[: len(raw.header)]
            cause += f" If that row is an edge, give the file instead: header = {header}"
        yield Problem(cause, fix)
        return
    candidates = dict.fromkeys(missing_roles, unused_indices)
    if "text" in missing_roles:
        candidates["text"] = prose_indices
        if "target" not in role_indices and not _has_declared_target(manifest):
            candidates["target"] = _find_target_candidates(raw, unused_indices, prose_indices)
    if "label" in missing_roles:
        indices = list(unused_indices)
        if "target" in role_indices:  # scikit-learn calls the label "target"
            indices.append(role_indices["target"])
        candidates["label"] = _find_label_candidates(raw, indices)
    if raw.is_headerless and "id" in schema.roles:
        candidates["id"] = [
            index
            for index in unused_indices
            if raw.samples[index].is_unique and index not in prose_indices
        ]
    hints = (_explain_missing_role(raw, role_indices, role, candidates) for role in missing_roles)
    yield _offer_choices(raw, manifest, " ".join([cause, *filter(None, hints)]), candidates)


def describe_ambiguous_role(
    raw: RawTable, role: str, indices: list[int], manifest: Manifest
) -> Problem:
    """Describe the columns at `indices`, whose names all match `role` and whose values differ."""
    names = [raw.header[index] for index in indices]
    cause = f"{raw.name}: the columns {' and '.join(map(repr, names))} could each be the {role}."
    if len(set(names)) == 1:
        return Problem(f"{cause} Rename one.")
    if not raw.path:
        return Problem(f"{cause} Drop those that are not.")
    return _offer_choices(raw, manifest, cause, {role: indices})


def find_suspect_columns(
    raw: RawTable, role_indices: dict[str, int], schema: TableSchema, manifest: Manifest
) -> Iterator[Problem]:
    """Yield a warning for each column that is read but perhaps should not be, or the reverse."""
    if "label" not in schema.required or "text" not in role_indices:
        return
    for role, (names, tool_columns) in _ANNOTATION_TOOL_COLUMNS.items():
        if role in role_indices and role not in manifest.columns:
            name = raw.header[role_indices[role]]
            matches = [column for column in tool_columns if raw.find_index(column) is not None]
            if matches and name.lower() in names:
                yield Problem(
                    f"{raw.name}: {matches[0]!r} suggests an annotation tool's export, where "
                    f"{name!r} describes the annotation or annotator, not the post. If so, leave "
                    "it unread.",
                    make_file_options(raw.path, columns={role: ""}),
                )
    filter_keys = set(map(normalize_name, manifest.keep))
    unused_keys = {
        index: key
        for index, key in enumerate(map(normalize_name, raw.header))
        if index not in role_indices.values() and key not in filter_keys
    }
    if (answer_index := raw.find_index("answer")) in unused_keys:  # Prodigy
        name = raw.header[answer_index]
        values = raw.samples[answer_index]
        if values.isin(["accept", "reject", "ignore"]).all() and values.ne("accept").any():
            yield Problem(
                f"{raw.name}: {name!r} marks rows that the annotator rejected, but they are read "
                "with the rest. Keep only those accepted.",
                {"keep": {name: "accept"}} if raw.path else {},
            )
    target_indices = [
        index
        for index, key in unused_keys.items()
        if key in _TARGET_NAMES and _has_repeated_values(raw.samples[index])
    ]
    if target_indices and "target" not in role_indices and not _has_declared_target(manifest):
        message = (
            f"{raw.name}: {raw.header[target_indices[0]]!r} is not read. If it says what each "
            "post's stance is towards, make it the target."
        )
        yield _offer_choices(raw, manifest, message, {"target": target_indices})


def _find_target_candidates(
    raw: RawTable, unused_indices: list[int], prose_indices: list[int]
) -> list[int]:
    """Return the columns of repeated topics and, if there are several, the columns of prose."""
    topic_indices = [
        index
        for index in unused_indices
        if _has_repeated_values(raw.samples[index])
        and _has_majority_match(raw.samples[index], _STARTS_WITH_WORD)
    ]
    return sorted({*topic_indices, *prose_indices}) if len(prose_indices) > 1 else topic_indices


def _find_label_candidates(raw: RawTable, indices: list[int]) -> list[int]:
    categorical = [index for index in indices if 1 < raw.samples[index].nunique() <= MAX_CLASSES]
    return [index for index in categorical if not raw.samples[index].is_unique] or categorical


def _find_unambiguous_fix(
    raw: RawTable, manifest: Manifest, missing_roles: list[str], prose_indices: list[int]
) -> ManifestOptions:
    """Return the options that follow from the names and order of the columns, if there are any."""
    width = len(raw.header)
    if set(missing_roles) <= set(EDGES.required):
        weight_names = COLUMN_NAMES["edge_weight"].split()
        has_weight = width == 3 and normalize_name(raw.header[2]) in weight_names
        if raw.is_headerless and width <= 3:
            return make_file_options(raw.path, header=_EDGE_HEADER[:width])
        if len(missing_roles) == 2 and (width == 2 or has_weight):
            columns = dict(zip(missing_roles, raw.header, strict=False))
            return make_file_options(raw.path, columns=columns)
    if missing_roles == ["text"] and raw.is_headerless and width == 1:
        return make_file_options(raw.path, header=["text"])
    if missing_roles == ["text"] and raw.path:
        # A claim or a headline is a target, so it does not compete with `articleBody`.
        names = [raw.header[index] for index in prose_indices]
        names = [name for name in names if normalize_name(name) not in _TARGET_NAMES]
        if len(names) == 1 and has_keyword(names[0], _TEXT_KEYWORDS):
            return make_column_options(_get_section(raw, manifest, "text"), {"text": names[0]})
    return {}


def _explain_missing_role(
    raw: RawTable, role_indices: dict[str, int], role: str, candidates: Candidates
) -> str:
    numbered_names = [
        name
        for name, values in zip(raw.header, raw.samples, strict=True)
        if name[-1:].isdigit() and not _is_prose(values)
    ]
    stems = [normalize_name(name).rstrip("0123456789") for name in numbered_names]
    vote_names = [
        name for name, stem in zip(numbered_names, stems, strict=True) if stems.count(stem) > 1
    ]
    if role == "label" and vote_names and not raw.is_headerless:
        return (
            f"{', '.join(map(repr, vote_names[:_MAX_CANDIDATES]))} seem to be several annotators' "
            "votes. Add a label column with one label per row, such as the majority's."
        )
    if candidates[role]:
        return ""
    for name, values in zip(raw.header, raw.samples, strict=True):
        if _has_majority_match(values, r"^\[?\{"):
            return f"The data seems to be nested in {name!r}. Flatten it to one post per record."
    if role == "text" and "id" in role_indices:
        return (
            "It has ids but no posts. Fetch the posts, and put them with their ids in the same "
            "directory, as tweets.jsonl or tweets.csv."
        )
    return f"The header row needs one called {' or '.join(COLUMN_NAMES[role].split()[:2])}."


def _offer_choices(
    raw: RawTable, manifest: Manifest, message: str, candidates: Candidates
) -> Problem:
    choices = tuple(
        ColumnChoice(
            role,
            raw.header[index],
            _format_sample(raw.samples[index]),
            _get_section(raw, manifest, role),
        )
        for role, indices in candidates.items()
        for index in indices[:_MAX_CANDIDATES]
        if raw.header[index]
    )
    if raw.path or not choices:
        return Problem(message, choices=choices)
    # A DataFrame has no dataset.toml.
    renames = (f"{choice.column!r} ({choice.sample}) to {choice.role}" for choice in choices)
    return Problem(f"{message} Rename the right column: {'; '.join(renames)}.")


def _format_sample(values: pd.Series) -> str:
    sample = ", ".join(repr(value[:_SAMPLE_LENGTH]) for value in values.unique()[:4])
    return truncate_text(sample, _SAMPLE_LENGTH)


def _get_section(raw: RawTable, manifest: Manifest, role: str) -> str | None:
    """Return the file name, or None for a `role` that a test file shares with its training file."""
    is_shared = role in ("text", "label", "target") and role not in manifest.columns
    return None if is_shared and not raw.is_headerless else raw.file_name


def _has_declared_target(manifest: Manifest) -> bool:
    return bool(manifest.target) or "target" in manifest.columns


def _is_prose(values: pd.Series) -> bool:
    """Return whether most `values` have several words and are not nested structures."""
    is_phrase = _has_majority_match(values, r"[^\s\d:./-].*\s\S|[^\x00-\x7f]{4}")
    return is_phrase and not _has_majority_match(values, r"""^[\[{]+["']""")


def _has_majority_match(values: pd.Series, pattern: str) -> bool:
    return 2 * values.str.contains(pattern).sum() > len(values)


def _has_repeated_values(values: pd.Series) -> bool:
    return 0 < 2 * values.nunique() <= len(values)
