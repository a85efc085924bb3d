"""Read and decode a plain or gzipped file, within the size limits."""

import codecs
import gzip
import zlib
from pathlib import Path

import pyarrow as pa

from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.limits import require_size_within_limit, require_within_limit
from stance_sweep.data.readers.problems import (
    DataError,
    ManifestOptions,
    Problem,
    make_file_options,
)

DECODE_CHUNK_SIZE = 8_000_000

_ENCODING_HINT = (
    'Save it as UTF-8 (in a spreadsheet: "CSV UTF-8"), or name the encoding that it has, such as '
    '"cp1252" (Windows, western languages), "cp1251" (Cyrillic), "gb18030" (Chinese), "cp932" '
    '(Japanese) or "utf-16" (Excel\'s "Unicode text").'
)


def get_extension(path: Path) -> str:
    """Return the format's extension in lower case: `.csv` for `TRAIN.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, max_rows: int | None = None) -> bytes:
    """Return the content of `path`, after a streaming pass that checks its size and `max_rows`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        require_size_within_limit(path, path.stat().st_size)
        with opener(path, "rb") as file:
            size = 0
            line_count = 0
            quote_count = 0
            while file.seekable() and (block := file.read(1 << 20)):
                size += len(block)
                require_size_within_limit(path, size)
                if max_rows:
                    segments = block.split(b'"')
                    unquoted = b"".join(segments[quote_count % 2 :: 2])
                    line_count += unquoted.count(b"\n")
                    quote_count += len(segments) - 1
                    # Every other line may be empty. The exact row count is checked after parsing.
                    require_within_limit(path, line_count // 2, max_rows, "rows")
            if size:
                file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot be read ({cause}). Check the path and the file.") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file that is not a table, converting every line ending to a line feed."""
    text = _decode_content(path, read_bytes(path), "UTF-8", "Save it as UTF-8.", {})
    return normalize_newlines(text.encode()).decode()


def read_as_utf8(path: Path, encoding: str, max_rows: int | None = None) -> bytes:
    """Read `path` as UTF-8 bytes. In a str, one emoji makes every character take four bytes."""
    content = read_bytes(path, max_rows)
    if encoding.lower() == "utf-8" and b"\0" not in content and _is_utf8(content):
        return content.removeprefix(codecs.BOM_UTF8)
    fix = make_file_options(path, encoding="...")
    return _decode_content(path, content, encoding, _ENCODING_HINT, fix).encode(errors="replace")


def normalize_newlines(content: bytes) -> bytes:
    return content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def decode_chunk(content: bytes, offset: int, min_size: int = 0) -> tuple[str, int]:
    """Decode whole lines of `content` from `offset`. Return the text and the next offset."""
    end = content.find(b"\n", offset + max(DECODE_CHUNK_SIZE, min_size)) + 1 or len(content)
    return content[offset:end].decode(), end


def _is_utf8(content: bytes) -> bool:
    """Validate `content` with Arrow, which does not copy it."""
    try:
        offsets = pa.array([0, len(content)], pa.int64()).buffers()[1]
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(content)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _decode_content(
    path: Path, content: bytes, encoding: str, hint: str, fix: ManifestOptions
) -> str:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        cause = f"{path}, line {line}: not {encoding} text."
    except LookupError, ValueError:
        cause = f"{path}: unknown encoding {encoding!r}."
    else:
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
        cause = f"{path}, line {line}: a NUL byte is not text."
    raise DataError(Problem(f"{cause} {hint}", fix))
