"""The boundaries of chunks and batches do not affect what is read."""

import pandas as pd
import pytest

from data.samples import load_posts
from stance_sweep import UserError

POSTS = pd.DataFrame(
    {
        "id": [f"p{index}" for index in range(40)],
        "text": [f'é💉 "{index}",\nand on' for index in range(40)],
    }
)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    sizes = {"files.DECODE_CHUNK_SIZE": 25, "delimited._MAX_RECORD_LENGTH": 40}
    sizes |= {f"{module}.BATCH_ROWS": 7 for module in ("delimited", "formats", "posts")}
    for name, size in sizes.items():
        monkeypatch.setattr(f"stance_sweep.data.readers.{name}", size)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", POSTS.to_csv(index=False, lineterminator="\r\n")),
        ("a.jsonl", POSTS.to_json(orient="records", lines=True, force_ascii=False)),
        ("a.json", POSTS.to_json(orient="records", indent=1)),
        ("pages.json", '{\n"data": ' + POSTS.to_json(orient="records", indent=1) + "}"),
    ],
    ids=["csv", "lines", "array", "page"],
)
def test_load_posts_keeps_rows_across_chunks(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert load_posts(tmp_path / name)[0][["id", "text"]].equals(POSTS)


def test_load_posts_reports_line_in_later_chunk(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n' * 30 + '{"text": \n')
    with pytest.raises(UserError, match="line 31: not a JSON object"):
        load_posts(tmp_path / "a.jsonl")
