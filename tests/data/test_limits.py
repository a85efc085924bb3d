"""A small file that would decompress to a huge one is rejected before it is decompressed."""

import gzip
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from data.samples import CLEAN_CSV, write_files
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers import limits, schema
from stance_sweep.data.readers.files import read_bytes
from stance_sweep.data.readers.load import load_corpus


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "RATIO_CHECK_THRESHOLD_BYTES", 100_000)


def write_workbook(path, **cells):
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["a", "pro"], ["b", "con"]):
        book.active.append(row)
    for cell, value in cells.items():
        book.active[cell] = value
    book.save(path)
    return path


@pytest.mark.parametrize("cell", ["XFD1048576", "H20"])
def test_xlsx_ignores_distant_cell(cell, tmp_path):
    corpus = load_corpus(write_workbook(tmp_path / "train.xlsx", **{cell: "x"}))
    assert corpus.train["text"].tolist() == ["a", "b"]


def test_xlsx_rejects_decompression_bomb(tmp_path, small_limit):
    with zipfile.ZipFile(
        write_workbook(tmp_path / "train.xlsx"), "a", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "<row/>" * 200_000)
    with pytest.raises(UserError, match="decompresses to more than"):
        load_corpus(tmp_path)


def test_parquet_rejects_dictionary_bomb(tmp_path):
    texts = pa.DictionaryArray.from_arrays(np.zeros(100_000, "int32"), ["a" * 100_000])
    table = pa.table({"text": texts, "label": ["pro"] * len(texts)})
    parquet.write_table(table, tmp_path / "train.parquet", store_schema=False)
    with pytest.raises(UserError, match="limit of 2,000,000,000 bytes"):
        load_corpus(tmp_path)


def test_gzip_rejects_decompression_bomb(tmp_path, small_limit):
    with pytest.raises(UserError, match="decompresses to more than"):
        load_corpus(
            write_files(tmp_path, {"train.csv.gz": gzip.compress(CLEAN_CSV.encode() * 2000)})
        )


def test_read_bytes_counts_rows_outside_quotes(tmp_path):
    write_files(tmp_path, {"rows": '"a",b\n' * 100, "one row": '"' + "a\n" * 100 + '",b\n'})
    assert read_bytes(tmp_path / "one row", max_rows=10)
    with pytest.raises(UserError, match="limit of 10 rows"):
        read_bytes(tmp_path / "rows", max_rows=10)


def test_load_corpus_rejects_rows_above_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(
        schema.SCHEMAS_BY_FILE_ROLE, "train", replace(schema.TRAINING_POSTS, max_rows=4)
    )
    with pytest.raises(UserError, match="limit of 4 rows"):
        load_corpus(write_files(tmp_path, {"train.csv": CLEAN_CSV}))
