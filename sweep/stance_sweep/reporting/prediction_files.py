"""Writers of predictions and other tabular data."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import pandas as pd

from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import escape_formula
from stance_sweep.core.output_files import OutputFile, OutputKind, is_stream

_CHUNK_SIZE = 50_000


def write_predictions(predictions: pd.DataFrame, output: OutputFile) -> None:
    """Write a table if `output` has a table's suffix, or else a submission of ids and labels."""
    if is_table_path(output.path):
        write_table(predictions, output)
        return
    with output.open() as file:
        predictions[["id", "label"]].dropna().to_csv(file, sep="\t", header=False, index=False)


def write_semeval(posts: pd.DataFrame, labels: pd.Series, output: OutputFile) -> None:
    """Write `posts` and `labels` in SemEval-2016's four columns.

    Its scorer does not parse quotes, so tabs and line breaks become spaces.
    """
    table = posts[["id", "target", "text"]].assign(label=labels).dropna(subset="label")
    with output.open() as file:
        file.write("ID\tTarget\tTweet\tStance\n")
        for chunk in _iter_chunks(table):
            for row in chunk.itertuples(index=False):
                file.write("\t".join(escape_formula(" ".join(cell.split())) for cell in row) + "\n")


def is_table_path(path: Path) -> bool:
    return path.suffix.lower() in _WRITERS


def check_table_output(
    path: Path, kind: OutputKind, overwrite: bool, inputs: Sequence[Path]
) -> OutputFile:
    """Return the `OutputFile` for these arguments, or raise if `path` has no table's suffix."""
    output = OutputFile(path, kind, overwrite, inputs)
    if not (is_table_path(path) or is_stream(path)):
        raise UserError(f"{path} has no supported table suffix. Use {' or '.join(_WRITERS)}.")
    return output


def write_table(table: pd.DataFrame, output: OutputFile) -> None:
    """Write `table` in the format of the suffix of `output`. A stream without one gets CSV."""
    with output.open() as file:
        _WRITERS.get(output.path.suffix.lower(), _write_csv)(table, file)


def _write_csv(table: pd.DataFrame, file: TextIO) -> None:
    """Write `table`, escaping any text that a spreadsheet would evaluate as a formula."""
    header = list(map(escape_formula, table))
    for index, chunk in enumerate(_iter_chunks(table)):
        text_columns = {
            name: column.map(escape_formula, na_action="ignore")
            for name, column in chunk.items()
            if column.dtype.kind not in "biufM"
        }
        escaped = pd.DataFrame(dict(chunk.items()) | text_columns)
        escaped.to_csv(file, index=False, header=header if index == 0 else False)


def _write_jsonl(table: pd.DataFrame, file: TextIO) -> None:
    for chunk in filter(len, _iter_chunks(table)):
        chunk.to_json(file, orient="records", lines=True, force_ascii=False, date_format="iso")


def _write_parquet(table: pd.DataFrame, file: TextIO) -> None:
    table = table.copy(deep=False)
    table.attrs = {}
    table.to_parquet(file.buffer, index=False, row_group_size=_CHUNK_SIZE)


def _iter_chunks(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield slices of `table`. An empty table has one, so that its header is written."""
    for start in range(0, max(len(table), 1), _CHUNK_SIZE):
        yield table.iloc[start : start + _CHUNK_SIZE]


_WRITERS: dict[str, Callable[[pd.DataFrame, TextIO], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}
