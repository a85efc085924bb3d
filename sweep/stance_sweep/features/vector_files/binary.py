"""Binary formats: word2vec's and fastText's .bin."""

import struct
from io import BufferedIOBase

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.features.vector_files.selection import (
    SUPPORTED_FORMATS_HINT,
    VectorFileError,
    WordSelection,
)
from stance_sweep.features.word_vectors import NgramHasher, Subwords, WordVectors

FASTTEXT_MAGIC = struct.pack("<i", 793712314)
BLOCK_BYTES = 1 << 24


def read_word2vec_binary(
    file: BufferedIOBase, word_count: int, size: int, selection: WordSelection
) -> WordVectors:
    words = []
    values = bytearray()
    for row_index in range(word_count):
        word = _read_word(file, b" ").lstrip("\n")
        vector = _read_exact_bytes(file, 4 * size)
        if selection.includes_word(row_index, word):
            words.append(word)
            values += vector
    if file.read(16).strip():
        raise VectorFileError(
            f"there is more than the {word_count:,} x {size} floats that the header declares."
        )
    return WordVectors(words, np.frombuffer(values, "<f4").reshape(-1, size))


def read_fasttext(file: BufferedIOBase, selection: WordSelection) -> WordVectors:
    """Read the layout of `FastText::saveModel`: arguments, dictionary, input matrix."""
    is_versioned = file.read(4) == FASTTEXT_MAGIC
    file.seek(8 if is_versioned else 0)
    size, *_, bucket_count, min_length, max_length = _read_struct(file, "<11i12x")
    entry_count, word_count = _read_struct(file, "<2i12x")
    pruned_count = _read_struct(file, "<q")[0] if is_versioned else 0
    entries = []
    for _ in range(entry_count):
        entries.append(_read_word(file, b"\0"))
        _read_exact_bytes(file, 9)  # its count and type
    if is_versioned and (pruned_count > 0 or _read_struct(file, "<?")[0]):
        raise VectorFileError(
            "this fastText model is quantised. Use the .bin or .vec that it came from."
        )
    if size < 1 or _read_struct(file, "<2q") != (word_count + bucket_count, size):
        raise VectorFileError(f"this is not a complete fastText model. {SUPPORTED_FORMATS_HINT}")

    vocabulary = entries[:word_count]  # a classifier's labels come after its words
    row_indices = selection.select_row_indices(vocabulary)
    words = [vocabulary[index] for index in row_indices]
    vectors = _read_rows(file, word_count, size, np.array(row_indices, int))
    hasher = make_subword_hasher(min_length, max_length, bucket_count, vocabulary)
    if hasher is None:
        return WordVectors(words, vectors)

    # The file stores a word's own row; its vector is the mean of that and its n-grams' rows.
    kept_buckets = selection.select_buckets(hasher, words)
    used_buckets = np.union1d(
        kept_buckets,
        np.fromiter((bucket for word in words for bucket in hasher.hash_word(word)), int),
    )
    table = Subwords(hasher, used_buckets, _read_rows(file, bucket_count, size, used_buckets))
    for word, vector in zip(words, vectors, strict=True):
        ngrams = table.vectors[table.find_row_indices(hasher.hash_word(word))]
        vector[:] = (vector + ngrams.sum(0)) / (1 + len(ngrams))
    if len(kept_buckets) < len(used_buckets):
        table = Subwords(
            hasher, kept_buckets, table.vectors[used_buckets.searchsorted(kept_buckets)]
        )
    return WordVectors(words, vectors, table)


def make_subword_hasher(
    min_length: int, max_length: int, bucket_count: int, words: list[str]
) -> NgramHasher | None:
    """Return the n-gram hasher, or None if the fastText model was trained without subwords."""
    if bucket_count < 1 or max_length < max(min_length, 1):
        return None
    lower_case = all(word == word.lower() for word in words)
    return NgramHasher(int(min_length), int(max_length), int(bucket_count), lower_case)


def _read_rows(file: BufferedIOBase, row_count: int, size: int, row_indices: Array) -> Array:
    """Read `row_count` x `size` floats, and return the rows at the ascending `row_indices`."""
    selected = np.empty((len(row_indices), size), np.float32)
    rows_per_block = max(1, BLOCK_BYTES // (4 * size))
    for start in range(0, row_count, rows_per_block):
        stop = min(start + rows_per_block, row_count)
        block = np.frombuffer(_read_exact_bytes(file, 4 * size * (stop - start)), "<f4")
        in_block = slice(*row_indices.searchsorted([start, stop]))
        selected[in_block] = block.reshape(-1, size)[row_indices[in_block] - start]
    return selected


def _read_word(file: BufferedIOBase, terminator: bytes) -> str:
    word = bytearray()
    while (byte := _read_exact_bytes(file, 1)) != terminator:
        word += byte
    # The word2vec tool truncates long words in the middle of a character.
    return word.decode(errors="replace")


def _read_struct(file: BufferedIOBase, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, _read_exact_bytes(file, struct.calcsize(layout)))


def _read_exact_bytes(file: BufferedIOBase, byte_count: int) -> bytes:
    content = file.read(byte_count)
    if len(content) < byte_count:
        raise EOFError
    return content
