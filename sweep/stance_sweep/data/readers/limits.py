"""Limits on the size of input files, set well above real use."""

from pathlib import Path

from stance_sweep.core.errors import UserError

MAX_POSTS = 1_000_000
MAX_EDGES = 50_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 200_000_000
MAX_TEXT_CHARACTERS = 100_000
MAX_FILE_BYTES = 2_000_000_000
# Real tables compress by a factor of 20 at most.
MAX_COMPRESSION_RATIO = 50
# The ratio is checked only above this uncompressed size.
RATIO_CHECK_THRESHOLD_BYTES = 200_000_000


def require_within_limit(name: object, count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise UserError(f"{name}: more than the limit of {limit:,} {noun}. Use a sample.")


def require_size_within_limit(path: Path, uncompressed_bytes: int) -> None:
    require_within_limit(path, uncompressed_bytes, MAX_FILE_BYTES, "bytes, uncompressed")
    limit = max(RATIO_CHECK_THRESHOLD_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    if uncompressed_bytes > limit:
        raise UserError(
            f"{path}: decompresses to more than the limit of {limit:,} bytes for a file of its "
            "size. Use a sample, or save it as plain CSV."
        )
