"""Missing-input patterns: the sets of inputs that a post can be missing at prediction time."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, product

import numpy as np

from stance_sweep.core.arrays import Array

# A pattern: the names of the fallbacks (see `features.fallbacks`) whose input is missing.
type MissingInputs = frozenset[str]
# For each fallback name, one boolean a row. A name without an entry is missing in no row.
type MissingInputMasks = Mapping[str, Array]

NO_MISSING_INPUTS: MissingInputs = frozenset()

# The stored names of the built-in fallbacks. Saved calibrations have a column for each, in order.
MISSING_GRAPH = "no_edges"
MISSING_OTHER_POSTS = "alone"
MISSING_TARGET = "new_target"
BUILT_IN_INPUT_NAMES = (MISSING_GRAPH, MISSING_OTHER_POSTS, MISSING_TARGET)


def sort_input_names(names: Iterable[str]) -> list[str]:
    """Return the distinct `names` in stored order: built-in ones, then plugins' alphabetically."""
    distinct = set(names)
    built_in = [name for name in BUILT_IN_INPUT_NAMES if name in distinct]
    return built_in + sorted(distinct.difference(built_in))


def list_input_names(patterns: Iterable[MissingInputs]) -> list[str]:
    """Return the names that occur in any of `patterns`, in stored order."""
    return sort_input_names(NO_MISSING_INPUTS.union(*patterns))


def list_patterns(patterns: Iterable[MissingInputs]) -> list[MissingInputs]:
    """Return every subset of the union of `patterns`, starting with the empty one."""
    names = list_input_names(patterns)
    return [from_flags(flags, names) for flags in product((False, True), repeat=len(names))]


def to_flags(pattern: MissingInputs, names: Sequence[str]) -> list[bool]:
    """Return whether each of `names` is in `pattern`."""
    return [name in pattern for name in names]


def from_flags(flags: Iterable[bool], names: Sequence[str]) -> MissingInputs:
    """Return the pattern of those `names` whose entry in `flags` is true."""
    return frozenset(compress(names, flags))


def stack_masks(masks: MissingInputMasks, names: Sequence[str], row_count: int) -> Array:
    """Return `masks` as a boolean matrix [row_count, names]."""
    matrix = np.zeros((row_count, len(names)), bool)
    for index, name in enumerate(names):
        matrix[:, index] = masks.get(name, False)
    return matrix
