import io
import os
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from stance_sweep.core.arrays import compute_file_digest
from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import CHECKSUM_FILE, OutputFile, is_generated, remove_output
from stance_sweep.reporting.prediction_files import check_table_output, write_table


def write_output(path, text, kind="predict", **options):
    with OutputFile(path, kind, **options).open() as file:
        file.write(text)


def test_output_file_writes_through_a_symlink(tmp_path):
    link = tmp_path / "latest.tsv"
    target = tmp_path / "runs" / "first.tsv"
    link.symlink_to(target)
    write_output(link, "first")
    target.chmod(0o600)
    write_output(link, "second")
    assert link.is_symlink() and target.read_text() == "second"
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "read_table"), [("pipe", pd.read_csv), ("pipe.parquet", pd.read_parquet)]
)
def test_write_table_writes_into_a_fifo(tmp_path, name, read_table):
    os.mkfifo(path := tmp_path / name)
    expected = pd.DataFrame({"id": [1, 2]})
    output = check_table_output(path, "mistakes", False, [])
    with ThreadPoolExecutor() as pool:
        content = pool.submit(path.read_bytes)
        write_table(expected, output)
    assert read_table(io.BytesIO(content.result())).equals(expected)
    assert path.is_fifo() and list(tmp_path.iterdir()) == [path]


def test_output_file_appends_to_redirected_stdout(tmp_path, capfd):
    (link := tmp_path / "out").symlink_to("/dev/stdout")
    os.write(1, b"before\n")
    write_output(link, "data\n")
    assert capfd.readouterr().out == "before\ndata\n"


@pytest.mark.parametrize("name", ["file/below.csv", "loop", CHECKSUM_FILE, "."])
def test_output_file_rejects_an_unwritable_path_on_construction(tmp_path, name):
    (tmp_path / "file").write_text("text")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UserError):
        OutputFile(tmp_path / name, "predict", overwrite=True)


def test_output_file_keeps_a_file_created_during_the_work(tmp_path):
    output = OutputFile(tmp_path / "out.csv", "predict")
    output.path.write_text("mine")
    with pytest.raises(UserError), output.open():
        pass
    assert output.path.read_text() == "mine"


def test_output_file_replaces_an_output_recorded_without_a_kind(tmp_path):
    (path := tmp_path / "old table.csv").write_text("from 0.3.0")
    (tmp_path / CHECKSUM_FILE).write_text(f"{compute_file_digest(path)} {path.name}\n")
    write_output(path, "new", "markers")
    assert path.read_text() == "new"


def test_output_file_keeps_a_renamed_output(tmp_path):
    write_output(tmp_path / "out.tsv", "labels")
    renamed = (tmp_path / "out.tsv").rename(tmp_path / "kept.tsv")
    assert is_generated(renamed)
    with pytest.raises(UserError):
        OutputFile(renamed, "predict")


def test_remove_output_keeps_inputs_and_other_kinds(tmp_path):
    write_output(path := tmp_path / "predictions.csv", "labels")
    remove_output(path, "report", [])
    remove_output(path, "predict", [path])
    assert path.exists()
    remove_output(path, "predict", [])
    assert not path.exists()
