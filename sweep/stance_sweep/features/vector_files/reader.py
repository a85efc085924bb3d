"""Word vectors from a user's file, keeping only the rows that a corpus needs.

gensim's readers hold the whole table, which is gigabytes for the usual published files, so the
word2vec, GloVe and fastText formats are streamed here.
"""

import gzip
import re
import zlib
from collections.abc import Collection
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from stance_sweep.core.errors import UserError
from stance_sweep.features.gensim_install import MISSING_GENSIM_MESSAGE, is_gensim_installed
from stance_sweep.features.vector_files.binary import (
    FASTTEXT_MAGIC,
    make_subword_hasher,
    read_fasttext,
    read_word2vec_binary,
)
from stance_sweep.features.vector_files.selection import (
    SUPPORTED_FORMATS_HINT,
    VectorFileError,
    WordSelection,
)
from stance_sweep.features.vector_files.text import (
    HEADER,
    read_text_vectors,
    starts_with_text_row,
)
from stance_sweep.features.word_vectors import Subwords, WordVectors

GENSIM_SUFFIXES = (".kv", ".model", ".w2v", ".wordvectors", ".m")
PICKLE_MAGIC = b"\x80"
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def read_vectors(
    path: Path, required_tokens: Collection[str], extra_word_count: int = 0
) -> WordVectors:
    """Read the vectors for `required_tokens`, plus the first `extra_word_count` words of `path`.

    With extra words, a fastText model's whole subword table is kept too. The format is detected
    from the content, and a name ending in .gz is decompressed. gensim saves are pickles, which can
    run code as they load: they are opened only if the suffix is in `GENSIM_SUFFIXES`.
    """
    try:
        with gzip.open(path) if _is_compressed(path) else path.open("rb") as file:
            vectors = _read_any_format(path, file, WordSelection(required_tokens, extra_word_count))
        _check_finite_vectors(vectors)
    except VectorFileError as error:
        raise UserError(f"{path}: {error}") from error
    except (EOFError, zlib.error) as error:
        raise UserError(f"{path}: the file is truncated or corrupt. Download it again.") from error
    except OSError as error:
        raise UserError(f"{path}: cannot read word vectors: {error.strerror or error}.") from error
    return vectors


def _read_any_format(path: Path, file: BufferedIOBase, selection: WordSelection) -> WordVectors:
    start = file.read(1 << 16)
    file.seek(0)
    suffix = _get_suffix(path)
    first_line, _, rest = start.partition(b"\n")
    header = HEADER.fullmatch(first_line)
    # fastText files from before 2017 have no magic number: they start with the vector size.
    if start.startswith(FASTTEXT_MAGIC) or (suffix == ".bin" and start[2:4] == b"\0\0"):
        return read_fasttext(file, selection)
    if start.startswith(PICKLE_MAGIC):
        if suffix not in GENSIM_SUFFIXES:
            raise VectorFileError(
                "this looks like a pickle, which can run code as it loads. If it is a gensim save "
                f"that you trust, end its name in one of {', '.join(GENSIM_SUFFIXES)}."
            )
        return _read_gensim(path, selection)
    if header and not starts_with_text_row(rest, int(header[2])):
        if suffix == ".bin" or CONTROL_BYTE.search(rest):
            file.readline()
            return read_word2vec_binary(file, int(header[1]), int(header[2]), selection)
    elif b"\0" in start[:64]:
        raise VectorFileError(
            f"this is neither UTF-8 text nor a known binary format. {SUPPORTED_FORMATS_HINT}"
        )
    return read_text_vectors(file, selection)


def is_gensim_save(path: Path) -> bool:
    return _get_suffix(path) in GENSIM_SUFFIXES


def _get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _check_finite_vectors(vectors: WordVectors) -> None:
    is_finite = np.isfinite(vectors.vectors).all(1)
    if not is_finite.all():
        word = vectors.words[is_finite.argmin()]
        raise VectorFileError(f"the vector of {word!r} holds NaN or infinity. Remove that word.")


def _read_gensim(path: Path, selection: WordSelection) -> WordVectors:
    if not is_gensim_installed():
        raise VectorFileError(f"reading a gensim save {MISSING_GENSIM_MESSAGE}")
    from gensim.models import KeyedVectors

    try:
        saved = KeyedVectors.load(str(path), mmap=None if _is_compressed(path) else "r")
        table = getattr(saved, "wv", saved)  # a whole model keeps its vectors in `wv`
        vocabulary = [str(key) for key in table.index_to_key]
    except Exception as error:  # unpickling can raise anything
        raise VectorFileError(
            f"gensim found no word vectors here ({error}). Keep any .npy files of the save beside "
            "it, or export it with save_word2vec_format."
        ) from error
    row_indices = selection.select_row_indices(vocabulary)
    words = [vocabulary[index] for index in row_indices]
    subwords = None
    # Some gensim 3 saves hold a compacted n-gram table, which gensim 4 cannot index either.
    has_ngrams = hasattr(table, "vectors_ngrams") and len(table.vectors_ngrams) == table.bucket
    if has_ngrams and (
        hasher := make_subword_hasher(table.min_n, table.max_n, table.bucket, vocabulary)
    ):
        buckets = selection.select_buckets(hasher, words)
        subwords = Subwords(hasher, buckets, table.vectors_ngrams[buckets])
    return WordVectors(words, np.asarray(table.vectors[row_indices], np.float32), subwords)
