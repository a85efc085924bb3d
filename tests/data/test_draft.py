"""Following the suggestions of `check` gives the correct corpus."""

import tomllib
from contextlib import suppress

import pandas as pd
import pytest

from data.samples import list_edges, load_posts, write_files
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import load_corpus, load_data
from stance_sweep.reporting.json_output import serialize_data_check
from stance_sweep.workflows.data_check import check_data, write_manifest_draft

TEXTS = [f"The bridge is {word} for us" for word in ("good", "bad", "dear", "safe", "ugly", "new")]
LABELS = ["pro", "con"] * 3
CLAIM = "We need a bridge"


def make_csv(header, row):
    rows = (row.format(n=n, text=TEXTS[n], label=LABELS[n], claim=CLAIM) for n in range(6))
    return "\n".join([header, *rows]).lstrip() + "\n"


PLAIN_CSV = make_csv("text,label", "{text},{label}")
PRODIGY = make_csv("", '{{"text": "{text}", "label": "{label}", "answer": "accept"}}')
# The files, the candidate lines that a user uncomments, and the expected target.
CASES = {
    "pairs": (
        {"train.csv": make_csv("s1,s2,verdict", "{claim},{text},{label}")},
        ['text = "s2"', 'label = "verdict"', 'target = "s1"'],
        CLAIM,
    ),
    "no header": (
        {"train.txt": make_csv("", "{n}\tbridge\t{text}\t{label}")},
        ['id = "column 1"', 'target = "column 2"', 'text = "column 3"', 'label = "column 4"'],
        "bridge",
    ),
    "unnamed file": (
        {"all.csv": make_csv("Title;Text;Stance", "{claim};{text};{label}")},
        ['target = "Title"'],
        CLAIM,
    ),
    "no agreement": ({"train.csv": PLAIN_CSV + "Hm,UNDECIDED\nEh,\n"}, [], ""),
    "rejected": (
        {"train.jsonl": PRODIGY + '{"text": "x", "label": "pro", "answer": "reject"}'},
        [],
        "",
    ),
    "token lists": (
        {"train.csv": make_csv("post,text,label", "{text},['a{n}'],{label}")},
        ['text = "post"'],
        "",
    ),
    "two tables": (
        {
            "train_stances.csv": make_csv("Headline,Body ID,Stance", "{claim},{n},{label}"),
            "train_stances.random.csv": "Headline,Body ID,Stance\nOther,0,con\n",
            "train_bodies.csv": make_csv("Body ID,article", "{n},{text}"),
        },
        ['target = "Headline"'],
        CLAIM,
    ),
    "label called target": (
        {"train.csv": make_csv("text,target", "{text},{label}")},
        ['label = "target"'],
        "",
    ),
    "annotator": (
        {"train.csv": make_csv("lead_time,created_at,text,label", "1,2024-01-01,{text},{label}")},
        [],
        "",
    ),
}


def draft_and_check(directory, overwrite=False):
    write_manifest_draft(directory, overwrite)
    return check_data(directory)


def uncomment_lines(draft, lines):
    for line in lines:
        assert f"# {line}  # " in draft
        draft = draft.replace(f"# {line}", line)
    return draft


@pytest.mark.parametrize("case", CASES)
def test_draft_reads_data_once_candidates_are_selected(case, tmp_path):
    files, selected, target = CASES[case]
    with suppress(UserError):
        draft_and_check(write_files(tmp_path, files))
    draft = uncomment_lines((tmp_path / "dataset.toml").read_text(), selected)
    corpus = load_corpus(write_files(tmp_path, {"dataset.toml": draft}))
    assert corpus.train["text"].tolist() == TEXTS
    assert corpus.labels.tolist() == [1, 0] * 3
    assert set(corpus.train["target"]) == {target}
    assert corpus.available_inputs <= {"target"}


@pytest.mark.parametrize(
    ("header", "row", "candidates"),
    [
        (
            "Message,Description,coded",
            "{text},About page {n} of ours,{label}",
            "Message Description",
        ),
        ("post,text,stems,label", "{text},['a{n}'],bridg stem{n},{label}", "post stems"),
        ("content,body,label", "{text},Other words {n},{label}", "content body"),
        ("s1,s2,label", "{claim},{text},{label}", "s1 s2"),
    ],
)
def test_draft_lists_text_candidates_and_activates_none(header, row, candidates, tmp_path):
    with pytest.raises(UserError, match="uncomment one column"):
        draft_and_check(write_files(tmp_path, {"train.csv": make_csv(header, row)}))
    draft = (tmp_path / "dataset.toml").read_text()
    assert tomllib.loads(draft) == {"columns": {}}
    assert all(f'# text = "{name}"  # ' in draft for name in candidates.split())
    assert TEXTS[0] in draft


def test_draft_keeps_multiline_samples_inside_comments(tmp_path):
    content = make_csv(
        'a,"b""x",label', '"{text}\nverbatim = true\u2028x",Other\x7f words {n},{label}'
    )
    with pytest.raises(UserError, match="no text column"):
        draft_and_check(write_files(tmp_path, {"train.csv": content}))
    assert tomllib.loads((tmp_path / "dataset.toml").read_text()) == {"columns": {}}


def test_load_data_lists_candidates_of_dataframe():
    frame = pd.DataFrame({"a": TEXTS, "b": CLAIM, "label": LABELS})
    with pytest.raises(UserError, match=r"Rename the right column: 'a' \('The bridge is good"):
        load_data(frame)


def test_check_reports_all_problems_with_combined_options(tmp_path):
    files = {
        "all.csv": make_csv("user,sentence,label", "{n},{text},{label}") + "9,Hm,agains\n",
        "test.txt": "Yes, to the bridge\nNo to the bridge\nWhat a bridge\n",
        "friends.csv": "follower,followed\n1,2\n",
        "retweets.csv": "user,retweeted,count\n2,3,4\n",
    }
    with pytest.raises(UserError) as error:
        check_data(write_files(tmp_path, files))
    causes, options = str(error.value).split("drafts one.\n")
    for cause in ("no train file", "no text column", "'agains'", "has no header", "'followed'"):
        assert cause in causes
    corpus = load_corpus(write_files(tmp_path, {"dataset.toml": options}))
    assert corpus.labels.tolist() == [1, 0, 1, 0, 1, 0, 0]
    assert load_posts(tmp_path)[0]["text"].tolist() == files["test.txt"].splitlines()
    assert list_edges(corpus.interactions, "friend") == [("1", "2", 1)]
    assert list_edges(corpus.interactions, "retweet") == [("2", "3", 4)]


def test_draft_leaves_encoding_to_user(tmp_path):
    with pytest.raises(UserError, match="cp1252"):
        draft_and_check(
            write_files(tmp_path, {"train.csv": (PLAIN_CSV + "Sí — ya,pro\n").encode("cp1252")})
        )
    draft = (tmp_path / "dataset.toml").read_text().replace('= "..."', '= "cp1252"')
    assert load_corpus(write_files(tmp_path, {"dataset.toml": draft})).train["text"][6] == "Sí — ya"


def test_draft_replaces_manifest_only_with_overwrite(tmp_path):
    write_files(tmp_path, {"all.csv": PLAIN_CSV, "dataset.toml": 'language = "en"  # mine'})
    with pytest.raises(UserError, match="--overwrite"):
        draft_and_check(tmp_path)
    assert (tmp_path / "dataset.toml").read_text().endswith("# mine")
    draft_and_check(tmp_path, overwrite=True)
    draft_and_check(tmp_path)
    options = tomllib.loads((tmp_path / "dataset.toml").read_text())
    assert options == {"language": "en", "files": {"train": "all.csv"}}


def test_check_json_lists_unread_columns(tmp_path):
    write_files(tmp_path, {"train.csv": make_csv("text,label,mood", "{text},{label},calm")})
    document = serialize_data_check(*draft_and_check(tmp_path))
    assert document["unread_columns"] == ["mood"]
    assert document["files"][0]["samples"]["mood"] == "calm"
    assert "# - Not read in train.csv: mood." in (tmp_path / "dataset.toml").read_text()
