"""Read a file of any supported format into a RawTable: JSON, Excel, Parquet or delimited text."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.columns import has_required_columns
from stance_sweep.data.readers.delimited import read_delimited
from stance_sweep.data.readers.files import (
    decode_chunk,
    get_extension,
    normalize_newlines,
    read_as_utf8,
    read_bytes,
)
from stance_sweep.data.readers.full_text import add_retweeted_texts
from stance_sweep.data.readers.header import HEADER_SEARCH_ROWS, Row, find_header
from stance_sweep.data.readers.limits import (
    MAX_CELLS,
    MAX_COLUMNS,
    require_size_within_limit,
    require_within_limit,
)
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.raw_table import BATCH_ROWS, RawTable, to_strings
from stance_sweep.data.readers.schema import TableSchema

_JSON_VALUE_START = re.compile(r"[^\s,\[\]]")
_JSON_HINT = 'Write an array of objects, or one object per line: {"text": "...", "label": "..."}'
_PARQUET_BATCH_ROWS = 2048


def read_raw_table(path: Path, schema: TableSchema, manifest: Manifest) -> RawTable:
    try:
        match get_extension(path):
            case ".json" | ".jsonl" | ".ndjson":
                return _read_json(path, schema, manifest)
            case ".xlsx":
                return _read_xlsx(path, schema, manifest)
            case ".parquet":
                return _read_parquet(path, schema)
            case _:
                return read_delimited(path, schema, manifest)
    except MemoryError:
        raise UserError(f"{path}: too large for this machine's memory. Use a sample.") from None


def _read_json(path: Path, schema: TableSchema, manifest: Manifest) -> RawTable:
    max_lines = None if get_extension(path) == ".json" else schema.max_rows
    content = normalize_newlines(read_as_utf8(path, manifest.encoding, max_lines))
    records = islice(_parse_json_records(path, content), schema.max_rows + 1)
    lines: list[int] = []
    column_names: set[str] = set()
    frames = [pd.DataFrame()]
    while batch := [(line, _flatten_record(item)) for line, item in islice(records, BATCH_ROWS)]:
        lines += [line for line, _ in batch]
        column_names |= {name for _, record in batch for name in record}
        require_within_limit(path, len(column_names), MAX_COLUMNS, "columns")
        require_within_limit(path, len(column_names) * len(lines), MAX_CELLS, "cells")
        frame = pd.DataFrame([record for _, record in batch], range(len(batch)), dtype=object)
        columns = {name: to_strings(column) for name, column in frame.items()}
        frames.append(pd.DataFrame(columns, frame.index))
    is_one_per_line = len(set(lines)) == len(lines)
    cells = pd.concat(frames).set_axis(lines if is_one_per_line else range(1, len(lines) + 1))
    header = [name.strip() for name in cells]
    return RawTable(path, "line" if is_one_per_line else "record", header, cells)


def _parse_json_records(path: Path, content: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and object of each record in JSON lines, an array or API pages."""
    if re.match(rb"\s*\[", content) and not content.rstrip().endswith(b"]"):
        raise UserError(f"{path}: the JSON array is not closed. Is the file truncated?")
    # Numbers stay strings, so that no id is rounded by a float.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    buffer = ""
    byte_offset = 0
    start = end = 0
    line = 1
    # An array is decoded one object at a time, so that the row limit also bounds the memory.
    while (match := _JSON_VALUE_START.search(buffer, end)) or byte_offset < len(content):
        value: Any = None
        if match:
            line += buffer.count("\n", start, match.start())
            start = match.start()
            with suppress(json.JSONDecodeError, RecursionError):
                value, end = decoder.raw_decode(buffer, start)
        if value is None and byte_offset < len(content):  # the value may continue past the buffer
            chunk, byte_offset = decode_chunk(content, byte_offset, len(buffer) - start)
            buffer = buffer[start:] + chunk
            end = max(end - start, 0)
            start = 0
            continue
        if not isinstance(value, dict):
            raise UserError(f"{path}, line {line}: not a JSON object. {_JSON_HINT}")
        records = value.get("data")  # a page of the Twitter API
        if not (isinstance(records, list) and "text" not in value and _are_objects(records)):
            records = [value]
            is_keyed = line == 1 and _are_objects(value.values())
            if is_keyed and not _JSON_VALUE_START.search(buffer, end):
                raise UserError(
                    f"{path}: its rows are nested under keys of one object. {_JSON_HINT}"
                )
        for record in add_retweeted_texts(records, page=value):
            yield line, record


def _are_objects(values: Iterable[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _flatten_record(record: dict[str, Any]) -> dict[str, Any]:
    """Flatten one level of `record`: the `id` in a nested `user` object becomes `user.id`."""
    flat_record = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat_record.update({f"{key}.{inner_key}": item for inner_key, item in value.items()})
        else:
            flat_record[key] = value
    return flat_record


def _read_xlsx(path: Path, schema: TableSchema, manifest: Manifest) -> RawTable:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        members = zipfile.ZipFile(content).infolist()
        require_size_within_limit(path, sum(member.file_size for member in members))
        with warnings.catch_warnings(action="ignore"):  # about styles that openpyxl does not know
            book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
            rows_by_sheet = {
                sheet.title: _read_worksheet(path, sheet, schema) for sheet in book.worksheets
            }
    except UserError, MemoryError:
        raise
    except Exception as error:  # a damaged workbook can fail in the zip, XML or cell reader
        raise UserError(f"{path}: not an Excel workbook ({error}). Save it again.") from None
    tables = {
        title: _convert_worksheet(path, rows, schema, manifest)
        for title, rows in rows_by_sheet.items()
    }
    titles = [
        title
        for title, table in tables.items()
        if has_required_columns(table.header, schema, manifest)
    ]
    if len(titles) > 1:
        raise UserError(
            f"{path}: the sheets {' and '.join(map(repr, titles))} could each be the data. "
            "Save each as a separate file."
        )
    return tables[(titles or list(tables))[0]]


def _read_worksheet(path: Path, sheet: Any, schema: TableSchema) -> dict[int, list[Any]]:
    """Return the non-empty rows by number. pandas would pad them all to the furthest cell."""
    sheet.reset_dimensions()
    rows = {}
    cell_count = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cell_count += len(row)
        require_within_limit(path, cell_count, MAX_CELLS, "cells")
        require_within_limit(path, number // 2, schema.max_rows, "rows")
        values = list(map(_get_cell_value, row[:MAX_COLUMNS]))
        if any(value != "" for value in values):
            rows[number] = values
    return rows


def _get_cell_value(cell: Any) -> Any:
    value = "" if cell.value is None or cell.data_type == "e" else cell.value
    if isinstance(value, str):  # Excel writes a carriage return as _x000D_
        return re.sub(r"_x(00[01][0-9A-Fa-f])_", lambda code: chr(int(code[1], 16)), value)
    # Excel stores 15 digits, and an int would hide that the rest were lost.
    return float(value) if isinstance(value, int) and value >= 1e15 else value


def _convert_worksheet(
    path: Path, rows: dict[int, list[Any]], schema: TableSchema, manifest: Manifest
) -> RawTable:
    """Find the header in `rows`, and return the rows below it."""
    first_rows = {
        number: to_strings(pd.Series(row, dtype=object))
        for number, row in islice(rows.items(), HEADER_SEARCH_ROWS)
    }
    max_width = max(map(len, first_rows.values()), default=0)
    preview = [
        Row(number, [*row, *[""] * (max_width - len(row))])
        for number, row in first_rows.items()
        if any(row)
    ]
    header = find_header({"": preview}, schema, manifest)
    width = max((index + 1 for index, name in enumerate(header.names) if name), default=0)
    data_rows = {
        number: (row + [""] * width)[:width]
        for number, row in rows.items()
        if number >= header.data_line
    }
    cells = pd.DataFrame(list(data_rows.values()), list(data_rows), dtype=object)
    return RawTable(path, "row", header.names[:width], cells, is_headerless=header.is_missing)


def _read_parquet(path: Path, schema: TableSchema) -> RawTable:
    from pyarrow import parquet

    content = pa.BufferReader(read_bytes(path))
    try:
        _require_parquet_within_limits(path, content, schema)
        # The metadata also omits the prefixes that delta encoding shares, so measure each batch.
        file = parquet.ParquetFile(content)
        batches = []
        size = 0
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
            batches.append(batch)
            size += batch.nbytes
            require_size_within_limit(path, size)
        table = pa.Table.from_batches(batches, file.schema_arrow)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path}: not a Parquet file ({error}). Write it again.") from None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    # Arrow dtypes keep 18-digit ids exact in a column that also has nulls.
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return RawTable.from_frame(frame, path)


def _require_parquet_within_limits(
    path: Path, content: pa.BufferReader, schema: TableSchema
) -> None:
    """Check the row count and the decoded size without decoding any dictionary."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(content)
    require_within_limit(path, metadata.num_rows, schema.max_rows, "rows")
    size = 0
    for group_index in range(metadata.num_row_groups):
        row_group = metadata.row_group(group_index)
        chunks = [row_group.column(index) for index in range(row_group.num_columns)]
        size += sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
        require_size_within_limit(path, size)
        # The metadata counts each value of a dictionary-encoded column only once.
        encoded_columns = [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page]
        file = parquet.ParquetFile(content, metadata=metadata, read_dictionary=encoded_columns)
        for column in file.read_row_group(group_index, encoded_columns, use_threads=False):
            size += sum(map(_count_decoded_bytes, column.chunks))
        require_size_within_limit(path, size)


def _count_decoded_bytes(array: pa.Array) -> int:
    """Return the size that the dictionary-encoded values in `array` would have once decoded."""
    if isinstance(array, pa.StructArray):
        return sum(map(_count_decoded_bytes, array.flatten()))
    if isinstance(array, pa.DictionaryArray):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return _count_decoded_bytes(array.values) if hasattr(array, "values") else 0
