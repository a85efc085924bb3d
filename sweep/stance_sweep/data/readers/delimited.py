"""Parse comma-, semicolon- and tab-separated files, keeping each row's line number.

Standard CSV readers fail on tweets: an unclosed quote at the start of a tab-separated cell merges
the following rows, and `csv.Sniffer` takes apostrophes for quotes. Here the header determines the
separator, and a cell counts as quoted only if its closing quote is at the end of the cell.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.files import (
    decode_chunk,
    get_extension,
    normalize_newlines,
    read_as_utf8,
)
from stance_sweep.data.readers.header import (
    HEADER_SEARCH_ROWS,
    Header,
    Row,
    find_header,
    find_named_header,
)
from stance_sweep.data.readers.limits import MAX_COLUMNS, require_within_limit
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.raw_table import BATCH_ROWS, RawTable
from stance_sweep.data.readers.schema import EDGES, TEXT_FILE_KEYWORDS, TableSchema, has_keyword

SEPARATORS = ("\t", ",", ";", "|")
_MAX_RECORD_LENGTH = 2_000_000
_FULLY_QUOTED_LINES = r'(?:"(?=[^\n]*[,;\t][^\n]*")(?:[^"\n]|"")*+"[,;\t]*\n){2}'

# Each row's line number and cells. Plain tuples, since a file may have 50 million rows.
type NumberedRows = Iterator[tuple[int, list[str]]]


def read_delimited(path: Path, schema: TableSchema, manifest: Manifest) -> RawTable:
    original = read_as_utf8(path, manifest.encoding, schema.max_rows)
    content = normalize_newlines(original)
    if schema is EDGES and b"}" in content:
        # networkx ends each line with a dictionary of the edge's attributes.
        content = re.sub(rb"(?m)\{.*'weight': (?:np\.\w+\()?([^,)}]+).*\}$", rb"\1", content)
        content = re.sub(rb"(?m)\{(?:'.*)?\}$", b"1", content)
    separators = (*SEPARATORS, " ") if schema.headerless_orders else SEPARATORS
    previews = {
        separator: [
            Row(*row) for row in islice(_parse_rows(content, separator), HEADER_SEARCH_ROWS)
        ]
        for separator in separators
    }
    names = list(manifest.header)
    is_text_file = get_extension(path) == ".txt" and has_keyword(path.name, TEXT_FILE_KEYWORDS)
    if (
        is_text_file
        and "text" in schema.roles
        and not find_named_header(previews, schema, manifest)
    ):
        names = names or ["text"]
    if len(names) == 1:
        return RawTable(path, "line", names, _split_lines(original), drop_empty_rows=False)

    header = find_header(previews, schema, manifest)
    width = len(header.names)
    require_within_limit(path, width, MAX_COLUMNS, "columns")
    _require_tabular_layout(path, content, header, previews[header.separator], schema)
    content = b"".join(content.split(b"\n", header.data_line - 1)[header.data_line - 1 :])
    cells = _parse_with_arrow(content, header) if width else None
    if cells is None:
        required_indices = [
            index
            for role in schema.required
            for index in find_columns(header.names, role, schema, manifest)
        ]
        min_width = 1 + max(required_indices, default=0)
        rows = _parse_rows(content, header.separator, width, header.data_line)
        rows = islice(rows, schema.max_rows + 1)
        cells = _build_frame(_pad_rows(path, rows, width, min_width, original))
    return RawTable(path, "line", header.names, cells, is_headerless=header.is_missing)


def _split_lines(content: bytes) -> pd.DataFrame:
    """Return one column with a row for each line of `content`, including empty lines."""
    lines = compute.split_pattern(pa.array([content.rstrip()], pa.large_string()), "\n")
    column = lines.flatten().to_pandas().str.replace("\r", "\n")
    return column.set_axis(column.index + 1).to_frame()


def _require_tabular_layout(
    path: Path, content: bytes, header: Header, preview: list[Row], schema: TableSchema
) -> None:
    first_chunk, _ = decode_chunk(content, 0)
    if header.data_line <= 2 and re.match(_FULLY_QUOTED_LINES, first_chunk):
        raise UserError(
            f"{path}: each line is quoted whole, as when a spreadsheet saves a CSV file that it "
            "opened as one column. Use the original file, or split the column (Text to Columns)."
        )
    widths = {
        len(row.values) for row in preview if row.line >= header.data_line and not row.is_comment
    }
    if schema is EDGES and header.is_missing and len(widths) > 1 and max(widths) > 3:
        raise UserError(
            f"{path}: its lines have {min(widths)} to {max(widths)} values, as in an adjacency "
            "list. Write one pair of ids per line: a source and a target."
        )


def _parse_with_arrow(content: bytes, header: Header) -> pd.DataFrame | None:
    """Parse a file in which each line is a row. Return None for any other file."""
    names = [str(index) for index in range(len(header.names))]
    try:
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(
                delimiter=header.separator, quote_char=False, ignore_empty_lines=False
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    cells = table.to_pandas(use_threads=False)
    cells.index += header.data_line
    if b'"' not in content:
        return cells
    for name in names:
        column = cells[name].str.strip(" ")
        is_quoted = column.str.startswith('"')
        if not column[is_quoted].str.fullmatch(r'"(?:[^"]|"")*"').all():
            return None
        cells[name] = column.mask(is_quoted, column.str.slice(1, -1).str.replace('""', '"'))
    return cells


def _parse_rows(content: bytes, separator: str, width: int = 0, line: int = 1) -> NumberedRows:
    """Yield the non-empty rows of `content`, which starts at `line`. A `width` of 0 is unknown."""
    buffer = ""
    start = 0
    byte_offset = 0
    while start < len(buffer) or byte_offset < len(content):
        if byte_offset < len(content) and len(buffer) - start < _MAX_RECORD_LENGTH:
            chunk, byte_offset = decode_chunk(content, byte_offset)
            buffer = buffer[start:] + chunk
            start = 0
            continue
        cells, end = _parse_record(buffer, start, separator)
        lines = buffer[start:end].removesuffix("\n").split("\n")
        # Unmatched quotes in two tweets can pair up by chance, around lines that are complete rows.
        if separator == "\t" and len(lines) > 1 and _are_complete_rows(lines, width):
            lines = lines[:1]
            cells, _ = _parse_record(lines[0], 0, separator)
            end = start + len(lines[0]) + 1
        if "".join(cells).strip():
            yield line, cells
        start = end
        line += len(lines)


def _are_complete_rows(lines: list[str], width: int) -> bool:
    return width > 1 and all(line.count("\t") == width - 1 for line in lines if line.strip())


def _parse_record(text: str, start: int, separator: str) -> tuple[list[str], int]:
    """Return the cells of the row that begins at `start`, and the offset of the next row."""
    end = text.find("\n", start) + 1 or len(text)
    line = text[start:end].removesuffix("\n")
    if separator == " ":
        return line.split(), end
    if '"' not in line:
        return line.split(separator), end
    cells = []
    for match in _compile_cell_pattern(separator).finditer(text, start):
        quote_escaped, backslash_escaped, unquoted, terminator = match.groups()
        if quote_escaped is not None:
            cells.append(quote_escaped.replace('""', '"'))
        elif backslash_escaped is not None:
            cells.append(backslash_escaped.replace('\\"', '"'))
        else:
            cells.append(unquoted)
        if terminator != separator:
            break
    return cells, match.end()


@cache
def _compile_cell_pattern(separator: str) -> re.Pattern[str]:
    quote_escaped = r' *"((?:[^"]++|"")*+)" *'
    backslash_escaped = r' *"((?:[^"\\\n]++|\\.)*+)" *'  # as R's write.table escapes quotes
    unquoted = rf"([^{separator}\n]*)"
    return re.compile(rf"(?:{quote_escaped}|{backslash_escaped}|{unquoted})([{separator}\n]|\Z)")


def _pad_rows(
    path: Path, rows: NumberedRows, width: int, min_width: int, original: bytes
) -> NumberedRows:
    """Pad or truncate `rows` to `width`. Raise on a row below `min_width` or with extra values."""
    for line, cells in rows:
        if len(cells) < min_width or "".join(cells[width:]).strip():
            _require_no_carriage_return(path, original, line)
            raise UserError(
                f"{path}, line {line}: expected {width} values, found {len(cells)}, starting "
                f"{cells[0][:40]!r}. Remove the line if it is not data. Otherwise put double "
                'quotes around any value that contains the separator or a line break, with "" for '
                "a quote inside it."
            )
        yield line, cells if len(cells) == width else (cells + [""] * width)[:width]


def _require_no_carriage_return(path: Path, original: bytes, line: int) -> None:
    """Raise a specific error if a lone carriage return, which editors hide, split `line`."""
    endings = [match[0] for match in islice(re.finditer(rb"\r{0,2}\n|\r", original), line)]
    if b"\r" in endings[-2:] and b"\n" in original:
        editor_line = 1 + sum(ending != b"\r" for ending in endings[: line - 1])
        raise UserError(
            f"{path}, line {editor_line}: a carriage return (\\r) inside the line splits the row. "
            "Remove it, or put double quotes around the value that contains it."
        )


def _build_frame(rows: NumberedRows) -> pd.DataFrame:
    frames = []
    while batch := dict(islice(rows, BATCH_ROWS)):
        frames.append(pd.DataFrame(list(batch.values()), index=list(batch), dtype="str"))
    return pd.concat(frames) if frames else pd.DataFrame()
