"""Formatting for terminals, spreadsheets and file names, with users' text kept as text."""

import re
from typing import Any

from stance_sweep.core.arrays import compute_digest


def escape_line(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal does not interpret them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def escape_text(text: str) -> str:
    """Escape the control characters in `text`, except newlines."""
    return "\n".join(map(escape_line, text.split("\n")))


def escape_formula(value: Any) -> Any:
    """Prefix `value` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", value) else value


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def sanitize_file_name(text: str) -> str:
    """Convert `text` to a file name of at most 255 bytes, with no separator or leading dot."""
    name = re.sub(r"[^\w.-]+|^\.+", "_", text)
    if len(name[:200].encode()) <= 255:
        return name[:200]
    return f"{name.encode()[:200].decode(errors='ignore')}-{compute_digest(text)}"
