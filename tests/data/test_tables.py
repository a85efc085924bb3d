"""A training file, in any format, gives the same corpus as the clean CSV or an error."""

import csv
import gzip
import re
import unicodedata
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.samples import (
    CLEAN_CSV,
    HEADER,
    ROWS,
    format_csv,
    load_posts,
    make_frame,
    posts_from_frame,
    write_files,
)
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import build_corpus_from_frame, load_corpus

TABLE = [HEADER, *ROWS]


def load_train(directory, content, name="train.csv"):
    return load_corpus(write_files(directory, {name: content})).train


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_train(tmp_path_factory.mktemp("clean"), CLEAN_CSV)


def test_load_corpus_reads_clean_csv(clean):
    assert clean[["id", "author", "text"]].to_numpy().tolist() == [row[:3] for row in ROWS]
    assert clean["label"].tolist() == [1, 0, 2, 1, 0]
    assert clean["created_at"].isna().all()
    assert not clean["dev"].any()


CSV_VARIANTS = {
    "semicolons": format_csv(TABLE, delimiter=";"),
    "tabs": format_csv(TABLE, delimiter="\t"),
    "all quoted": format_csv(TABLE, quoting=csv.QUOTE_ALL),
    "backslashes": format_csv(TABLE, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "bom": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no last line break": CLEAN_CSV.rstrip(),
    "empty rows": format_csv([[], HEADER, [""] * 4, *ROWS[:2], [], [" "], *ROWS[2:], []]),
    "title": "Stance, tweets\n\n" + CLEAN_CSV,
    "separator hint": "sep=;\n" + format_csv(TABLE, delimiter=";"),
    "spaces": format_csv([[f" {cell} " for cell in row] for row in TABLE]),
    "spaces around quotes": format_csv(TABLE, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "other order": format_csv([row[::-1] for row in TABLE]),
    "other names": format_csv([["Tweet ID", "AUTHOR", "Tweet", "Stance"], *ROWS]),
    "pandas index": make_frame().to_csv(),
    "trailing separators": format_csv([HEADER, *([*row, "", ""] for row in ROWS)]),
    "joined files": format_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "equal candidates": make_frame().assign(id=make_frame()["tweet_id"]).to_csv(index=False),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN_CSV),
    "label spellings": CLEAN_CSV.replace("FAVOR", "Favour", 1).replace("NONE", "None"),
    "neutral": CLEAN_CSV.replace("NONE", "neutral").replace("FAVOR", "in favor"),
    "nan author": CLEAN_CSV.replace("365,,", "365,nan,"),
    "float author": CLEAN_CSV.replace(",71,", ",71.0,"),
    "shielded ids": format_csv([HEADER, *([f'="{row[0]}"', *row[1:]] for row in ROWS)]),
    "grouped ids": format_csv([HEADER, *([f"{int(row[0]):,}", *row[1:]] for row in ROWS)]),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_load_corpus_reads_csv_variants(variant, clean, tmp_path):
    pd.testing.assert_frame_equal(load_train(tmp_path, CSV_VARIANTS[variant]), clean)


WRITERS = {
    "TRAIN.CSV.gz": lambda path: path.write_bytes(gzip.compress(CLEAN_CSV.encode())),
    "es_train.txt": lambda path: make_frame().to_csv(path, sep="\t", index=False),
    "train.jsonl": lambda path: make_frame_with_integer_ids().to_json(
        path, orient="records", lines=True
    ),
    "train.json": lambda path: make_frame_with_integer_ids().to_json(
        path, orient="records", indent=2
    ),
    "train.parquet": lambda path: make_frame_with_integer_ids().to_parquet(path),
    "Train.xlsx": lambda path: make_frame().to_excel(path, index=False, startrow=2, startcol=1),
}


def make_frame_with_integer_ids():
    authors = pd.array([int(row[1]) if row[1] else None for row in ROWS], "Int64")
    return make_frame().astype({"tweet_id": "int64"}).assign(user_id=authors)


@pytest.mark.parametrize("name", WRITERS)
def test_load_corpus_reads_file_formats(name, clean, tmp_path):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(load_corpus(tmp_path).train, clean)
    pd.testing.assert_frame_equal(load_corpus(tmp_path / name).train, clean)


def test_load_corpus_reads_dataframes(clean):
    pd.testing.assert_frame_equal(
        build_corpus_from_frame(make_frame_with_integer_ids()).train, clean
    )
    pd.testing.assert_frame_equal(
        build_corpus_from_frame(make_frame().set_index("tweet_id")).train, clean
    )
    posts = posts_from_frame(pd.DataFrame({"Tweet": ["a", None, "b"]}, index=[7, 7, 3]))
    assert posts[["id", "text"]].to_numpy().tolist() == [["1", "a"], ["2", ""], ["3", "b"]]
    with pytest.raises(UserError, match=r"DataFrame, row 2: user_id .* digits are lost"):
        build_corpus_from_frame(make_frame_with_integer_ids().astype({"user_id": float}))


def test_tsv_keeps_rows_with_unmatched_quotes(tmp_path):
    texts = ['"Never closed', "plain", 'ends with one"', '"Quoted" then more', '"again']
    content = "text\tlabel\n" + "".join(f"{text}\tFAVOR\n" for text in texts)
    assert load_train(tmp_path, content)["text"].tolist() == texts


def test_load_posts_keeps_every_row(tmp_path):
    write_files(
        tmp_path, {"a.csv": "Tweets\ntext,note\nuno,x\n,y\nuno,z\n", "b.txt": "text\na, b\nc\n"}
    )
    assert load_posts(tmp_path / "a.csv")[0]["text"].tolist() == ["uno", "", "uno"]
    assert load_posts(tmp_path / "b.txt")[0]["text"].tolist() == ["a, b", "c"]


ZEROED_IDS = "id,text,label\n" + "".join(f"7734416472286{n}000,a,FAVOR\n" for n in range(10, 40))
INVALID_FILES = {
    "latin-1": ("text,label\na,FAVOR\nè,NONE\n".encode("latin-1"), "line 3: not UTF-8.*Save it"),
    "utf-16": (CLEAN_CSV.encode("utf-16"), "line 1: not UTF-8"),
    "empty": ("", "is empty"),
    "header only": ("text,label\n", "no rows"),
    "no label column": ("text,verdict\na,FAVOR\n", r"no label column among \['text', 'verdict'\]"),
    "two candidates": ("text,tweet,label\na,b,FAVOR\n", "'text' and 'tweet' could each be"),
    "unquoted comma": (CLEAN_CSV + "9,9,a, b,FAVOR\n", "line 8: expected 4 values, found 5"),
    "unquoted break": ("label,text\nFAVOR,a\nb\n", "line 3: expected 2 values, found 1"),
    "empty label": (CLEAN_CSV.replace("NONE", ""), "line 4: .*empty"),
    "typo": (
        CLEAN_CSV.replace("AGAINST", "AGANST"),
        r"line 3.*'AGANST' \(2x\).*AGANST = \"AGAINST",
    ),
    "carriage return": ("text,label\na,NONE\nb\rc,NONE\n", "line 3: a carriage return"),
    "quoted whole": ('"text,""label""";;\n"a,""NONE""";;\n', "quoted whole"),
    "only ids": ("tweet_id,label\n1,NONE\n", "ids but no posts"),
    "votes": ("text,coder1,coder2\na,pro,con\nb,con,con\n", "several annotators' votes"),
    "long text": (f"text,label\n{'a' * 100_001},NONE\n", "line 2: .* limit of 100,000 characters"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_load_corpus_error_names_file_and_cause(case, tmp_path):
    content, message = INVALID_FILES[case]
    with pytest.raises(UserError, match=rf"(?s)train\.csv.*{message}"):
        load_train(tmp_path, content)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "a.csv.gz"])
def test_load_corpus_rejects_wrong_extension(name, tmp_path):
    with pytest.raises(UserError, match=name):
        load_corpus(write_files(tmp_path, {name: CLEAN_CSV}) / name)


INVALID_IDS = {
    "rounded": (
        CLEAN_CSV.replace("773441647228609365", "7.73E+17"),
        r"line 7: tweet_id '7.73E\+17'",
    ),
    "zeroed": (ZEROED_IDS, "line 2: id .* digits are lost"),
    "missing": (CLEAN_CSV.replace("773441647228609362", ""), "line 3: tweet_id '' is missing"),
}


@pytest.mark.parametrize("case", INVALID_IDS)
def test_invalid_ids_stop_prediction_but_not_training(case, tmp_path):
    content, message = INVALID_IDS[case]
    assert re.search(
        message, load_corpus(write_files(tmp_path, {"train.csv": content})).warnings[0]
    )
    with pytest.raises(UserError, match=message):
        load_posts(tmp_path / "train.csv")


def test_xlsx_warns_about_numeric_ids(tmp_path):
    make_frame_with_integer_ids().to_excel(tmp_path / "train.xlsx", index=False)
    corpus = load_corpus(tmp_path)
    assert re.search("row 2: tweet_id .* digits are lost", corpus.warnings[0])
    assert re.search("row 3: user_id .* digits are lost", corpus.warnings[1])
    assert corpus.train["id"].tolist() == list("12345")
    assert corpus.train["author"][[0, 3]].tolist() == ["71", "71"]


@pytest.mark.parametrize("rounded", [False, True])
def test_parse_ids_warns_about_float_rounding(rounded, tmp_path):
    ids = [1_290_000_003_133_387_074 + 1_044_462_317 * n for n in range(12)]
    ids = [int(Decimal(repr(float(number)))) for number in ids] if rounded else ids
    content = "user,text,label\n" + "".join(f"{number},a,NONE\n" for number in ids)
    warnings = load_corpus(write_files(tmp_path, {"train.csv": content})).warnings
    assert ["digits are lost" in warning for warning in warnings] == ([True] if rounded else [])


def test_xlsx_decodes_line_breaks(tmp_path):
    pd.DataFrame({"text": ["a_x000D_\nb"], "label": "NONE"}).to_excel(tmp_path / "train.xlsx")
    assert load_corpus(tmp_path).train["text"].tolist() == ["a\nb"]


@pytest.mark.parametrize(
    "posts",
    [["first", "mind, body, soul", "yes, we, can"], ["a", "mind,body,soul", "b"], ["Tweet", "b"]],
)
@pytest.mark.parametrize("title", ["", "Posts to label\n\n"])
def test_find_header_never_selects_post(title, posts, tmp_path):
    write_files(tmp_path, {"test.csv": title + "\n".join(["text", *posts])})
    assert load_posts(tmp_path)[0]["text"].tolist() == posts


HYPOTHESIS_SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, database=None)
SPECIAL_CHARACTERS = "ab è🐟\"',;\n|\\#"


@pytest.mark.slow
@HYPOTHESIS_SETTINGS
@given(
    texts=st.lists(st.text(SPECIAL_CHARACTERS, max_size=12), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    columns=st.permutations(range(3)),
)
def test_csv_round_trips_any_texts(tmp_path_factory, texts, delimiter, quoting, columns):
    rows = [["id", "text", "label"], *([n, text, "NONE"] for n, text in enumerate(texts))]
    content = format_csv(
        [[row[index] for index in columns] for row in rows], delimiter=delimiter, quoting=quoting
    )
    posts = load_train(tmp_path_factory.mktemp("written"), content)
    assert posts["text"].tolist() == [text.strip() for text in texts]


@HYPOTHESIS_SETTINGS
@given(
    body=st.lists(st.sampled_from([*SPECIAL_CHARACTERS, "\t", "\r", "FAVOR", ",NONE\n"])).map(
        "".join
    )
)
def test_csv_reads_or_rejects_any_content(tmp_path_factory, body):
    try:
        posts = load_train(tmp_path_factory.mktemp("any"), "text,label\n" + body)
    except UserError as error:
        assert "train.csv" in str(error)
    else:
        assert len(posts) <= body.count("FAVOR") + body.count("NONE")
