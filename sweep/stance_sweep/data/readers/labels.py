"""Infer the classes from label columns, and encode labels as class indices."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from stance_sweep.core.classes import MAX_CLASSES, MIN_CLASSES, STANCES, Classes
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.manifest import SKIP
from stance_sweep.data.readers.parsers import parse_post_ids
from stance_sweep.data.readers.problems import MANIFEST_NAME, DataError, Problem
from stance_sweep.data.readers.schema import (
    find_class,
    find_stance,
    normalize_label,
    remove_case_and_spaces,
)
from stance_sweep.data.readers.table import Table

# Null markers and spreadsheet errors such as #DIV/0!. They are a class only if declared as one.
_MISSING_LABEL = re.compile(r"|\?|nan|null|#n/a|#(?:div/0|value|ref|num|null|spill|calc)!|#name\?")
# The labels are integer codes if repeated integers make up this fraction of the rows.
_CODE_FRACTION_THRESHOLD = 0.9
_MAX_LISTED_LABELS = 10
# An unknown label in more than this fraction of the rows is more likely a class than a typo.
_CLASS_FRACTION_THRESHOLD = 0.2


def infer_classes(tables: Sequence[Table], base_classes: Classes | None = None) -> Classes:
    """Return the declared classes, the stances, or else the distinct labels of `tables`.

    `base_classes` keep their indices. Unless they are the stances, new labels are appended.
    """
    declared_names = tables[0].manifest.classes
    if base_classes == STANCES or (declared_names and not base_classes):
        return base_classes or Classes(declared_names)
    base_names = base_classes.names if base_classes else ()
    counts = pd.concat(map(_translate_labels, tables)).value_counts().sort_index()
    # A class is named by its most frequent spelling.
    names_by_key: dict[str, str] = {}
    for label in counts.sort_values(ascending=False, kind="stable").index:
        if not _is_missing_label(label) and find_class(label, base_names) is None:
            names_by_key.setdefault(normalize_label(label), " ".join(label.split()))
    if not base_classes and _are_stances(list(names_by_key)):
        return STANCES
    # If both "1" and "1.0" occur, the class is named "1".
    names_by_key |= {
        key: key for key in names_by_key if key in counts and key.lstrip("-").isdigit()
    }
    # Sorting by normalize_label would move "+1", and so change the indices in stored studies.
    names = (*base_names, *sorted(names_by_key.values(), key=remove_case_and_spaces))
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{tables[0].name}: {tables[0].headers['label']!r} has {len(names):,} different "
            f"values, such as {_format_names(names[-3:])}, and the limit is {MAX_CLASSES} "
            f"classes. If it is not the label, name that column under [columns] in {MANIFEST_NAME}."
        )
    return Classes(names)


def infer_training_classes(tables: Sequence[Table], base_classes: Classes | None = None) -> Classes:
    """Return `infer_classes` without outliers, or raise if there are too few to train a model."""
    classes = infer_classes(tables, base_classes)
    # encode_labels then rejects the outliers. Only a file can override that, in dataset.toml.
    manifest = tables[0].manifest
    if tables[0].path and not (manifest.classes or manifest.verbatim) and classes != STANCES:
        outliers = _find_outlier_labels(tables)
        classes = Classes(
            tuple(name for name in classes.names if normalize_label(name) not in outliers)
        )
    if len(classes) < MIN_CLASSES:
        raise UserError(
            f"{tables[0].name}: {tables[0].headers['label']!r} has only one class, "
            f"{_format_names(classes.names)}. A model needs rows of at least two. Add them, or "
            f"name another label column under [columns] in {MANIFEST_NAME}."
        )
    return classes


def encode_labels(table: Table, classes: Classes) -> pd.Series:
    """Return the index in `classes` of each row that is not skipped. Raise on other labels."""
    labels = _translate_labels(table)
    names = labels.map({label: find_class(label, classes.names) for label in labels.unique()})
    if names.isna().any():
        raise _make_unknown_label_error(table, labels[names.isna()], classes)
    return names.map(classes.names.index).astype(np.int64)


def build_label_frame(tables: Sequence[Table], classes: Classes) -> pd.DataFrame:
    """Return the `id` and encoded `label` of each row of `tables` that is not skipped."""
    frames = [
        parse_post_ids(table).to_frame("id").join(encode_labels(table, classes), how="inner")
        for table in tables
    ]
    return pd.concat(frames, ignore_index=True)


def is_skipped(table: Table) -> pd.Series:
    """Mark the rows whose label [labels] maps to "skip"."""
    skipped_keys = {key for key, name in table.manifest.labels.items() if name == SKIP}
    labels = table.cells["label"]
    return labels.isin(
        [label for label in labels.unique() if normalize_label(label) in skipped_keys]
    )


def _translate_labels(table: Table) -> pd.Series:
    """Apply the manifest's [labels] mapping, and drop the skipped rows."""
    labels = table.cells["label"][~is_skipped(table)]
    mapping = table.manifest.labels
    return labels.map(
        {label: mapping.get(normalize_label(label), label) for label in labels.unique()}
    )


def _is_missing_label(label: str) -> bool:
    return bool(_MISSING_LABEL.fullmatch(normalize_label(label)))


def _find_outlier_labels(tables: Sequence[Table]) -> set[str]:
    """Return the keys of labels that occur once among integer codes and do not continue them.

    Such a label is a total, an average or a comment in a spreadsheet, rather than a rare class.
    """
    label_counts = pd.concat(map(_translate_labels, tables)).value_counts()
    counts = label_counts.groupby(normalize_label).sum()
    integers = {key: int(key) for key in counts.index if re.fullmatch(r"-?\d{1,18}", key)}
    codes = {key: value for key, value in integers.items() if counts[key] > 1}
    if (
        len(codes) < MIN_CLASSES
        or counts[list(codes)].sum() < _CODE_FRACTION_THRESHOLD * counts.sum()
    ):
        return set()
    valid_range = range(min(codes.values()) - 1, max(codes.values()) + 2)
    valid_keys = {key for key, value in integers.items() if value in valid_range}
    return set(counts.index[counts == 1]) - valid_keys


def _are_stances(labels: list[str]) -> bool:
    """Return whether `labels` denote the stances. One match, as `support` beside `deny`, is not."""
    stances = {find_stance(label) for label in labels}
    if None not in stances or Classes(tuple(filter(None, stances))).stance_indices:
        return True
    others = [label for label in labels if not find_stance(label)]
    return len(stances) > 1 and any(_find_close_class(label, STANCES) for label in others)


def _find_close_class(label: str, classes: Classes) -> str | None:
    """Return the class that `label` is a typo of, or None."""
    key = normalize_label(label)
    names_by_key = {normalize_label(name): name for name in classes.names}
    matches = get_close_matches(key, names_by_key, n=1, cutoff=0.8)
    # A prefix is not a typo: "unfavor" is the opposite of "favor".
    return names_by_key[matches[0]] if matches and not key.endswith(matches[0]) else None


def _make_unknown_label_error(table: Table, unknown: pd.Series, classes: Classes) -> UserError:
    counts = unknown.value_counts()
    listed_counts = counts.head(_MAX_LISTED_LABELS)
    listing = ", ".join(
        f"{repr(label[:40]) if label else 'empty'} ({count:,}x)"
        for label, count in listed_counts.items()
    )
    if len(counts) > len(listed_counts):
        listing += f" and {len(counts) - len(listed_counts):,} other values"
    cause = (
        f"{table.format_location(unknown.index[0])}: labels in {table.headers['label']!r} that "
        f"are none of {', '.join(classes.names)}: {listing}."
    )
    if table.path is None:
        return UserError(f"{cause} Correct them, or drop those rows.")
    mapping = {label: _find_close_class(label, classes) or SKIP for label in listed_counts.index}
    new_names = [label for label in mapping if not _is_missing_label(label)]
    all_names = [*classes.names, *new_names]
    count_threshold = _CLASS_FRACTION_THRESHOLD * len(table.cells)
    mapping_hint = f'give each a class, or "{SKIP}" to leave its rows out.'
    if any(mapping[name] == SKIP and counts[name] > count_threshold for name in new_names):
        message = f"{cause} Declare them as classes. Or, under [labels], {mapping_hint}"
        return DataError(Problem(message, {"classes": all_names}))
    message = f"{cause} Correct them, or {mapping_hint}"
    if new_names:
        message += f" To keep them as classes, write instead: classes = {all_names}"
    return DataError(Problem(message, {"labels": mapping}))


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names)
