"""Text formats: word2vec, GloVe and fastText's .vec."""

import codecs
import re
from io import BufferedIOBase

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.features.vector_files.selection import (
    SUPPORTED_FORMATS_HINT,
    VectorFileError,
    WordSelection,
)
from stance_sweep.features.word_vectors import WordVectors

HEADER = re.compile(rb"\s*(\d+)[ \t]+([1-9]\d*)\s*")
DECIMAL = re.compile(rb"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?")
BOM = b"\xef\xbb\xbf"


def starts_with_text_row(content: bytes, size: int) -> bool:
    return _count_numbers(content.lstrip().partition(b"\n")[0]) >= size


def _count_numbers(line: bytes) -> int:
    """Return the number of trailing numeric fields in `line`, excluding its first field."""
    count = 0
    for field in reversed(line.split()[1:]):
        try:
            float(field)
        except ValueError:
            break
        count += 1
    return count


def read_text_vectors(file: BufferedIOBase, selection: WordSelection) -> WordVectors:
    """Read the rows in `selection`. Other rows are checked for length, but not parsed."""
    words = []
    values = bytearray()
    declared_count = None
    size = row_count = 0
    lines = (line for chunk in file for line in chunk.splitlines())  # a bare CR ends a line too
    for line_number, raw_line in enumerate(lines, 1):
        line = raw_line.removeprefix(BOM).rstrip()
        if not line:
            continue
        if not size and (header := HEADER.fullmatch(line)):
            declared_count, size = int(header[1]), int(header[2])
            continue
        size = size or _count_numbers(line)
        try:
            word, numbers = _split_row(line, size)
            if selection.includes_word(row_count, word):
                values += _parse_numbers(numbers, size).tobytes()
                words.append(word)
        except UnicodeDecodeError as error:
            raise VectorFileError(
                f"line {line_number}: not UTF-8. Save the file as UTF-8."
            ) from error
        except ValueError as error:
            raise VectorFileError(f"line {line_number}: {error}") from error
        row_count += 1
    if not row_count:
        raise VectorFileError(f"the file holds no vectors. {SUPPORTED_FORMATS_HINT}")
    if declared_count is not None and row_count < declared_count:
        raise VectorFileError(
            f"the header declares {declared_count:,} words but the file ends after {row_count:,}, "
            f"at line {line_number}. Download it again or, if you truncated it, delete the header."
        )
    return WordVectors(words, np.frombuffer(values, np.float32).reshape(-1, size))


def _split_row(line: bytes, size: int) -> tuple[str, bytes]:
    """Split `line` into its word and `size` numbers. Non-ASCII spaces stay within the word."""
    if not size:
        raise ValueError(
            f"expected a word and then numbers such as 0.25, with spaces. {SUPPORTED_FORMATS_HINT}"
        )
    if line.count(b" ") == size and b"\t" not in line:  # nearly every line: no need to split it all
        word, _, numbers = line.partition(b" ")
        return _decode_word(word), numbers
    fields = line.split()
    word_fields = fields[:-size]  # several in a phrase such as GloVe's ". . ."
    is_blank_word = len(fields) == size and line[:1].isspace()
    if not (word_fields or is_blank_word) or (
        len(word_fields) > 1 and DECIMAL.fullmatch(word_fields[-1])
    ):
        raise _make_count_error(size, len(fields) - 1)
    return _decode_word(b" ".join(word_fields)), b" ".join(fields[-size:])


def _decode_word(word: bytes) -> str:
    """Decode `word`, which word2vec may have truncated in the middle of a character."""
    text, decoded_bytes = codecs.utf_8_decode(word, "strict", False)
    return f"{text}\ufffd" if decoded_bytes < len(word) else text


def _parse_numbers(numbers: bytes, size: int) -> Array:
    fields = numbers.decode().split()
    if len(fields) != size:
        raise _make_count_error(size, len(fields))
    try:
        return np.array(fields, np.float32)
    except ValueError as error:
        raise ValueError(f"{error}. Write numbers like 0.25.") from error


def _make_count_error(expected_count: int, actual_count: int) -> ValueError:
    return ValueError(
        f"expected {expected_count} numbers after the word, found {actual_count}. Correct the line."
    )
