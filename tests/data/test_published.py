"""The formats of published corpora, with no dataset.toml or a short one."""

import pandas as pd
import pytest

from data.samples import format_json_lines, list_edges, load_posts, write_files
from stance_sweep.core.classes import STANCES
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import (
    build_corpus_from_frame,
    load_corpus,
    load_data,
    load_gold,
)
from stance_sweep.data.validation import validate_corpus

POSTS_CSV = "user,text,label\nAna,yes,pro\nBo,no,con\n"
SPLIT_CSV = "text,label,Set\na,pro,Training\nb,con,Test\nc,con,val\nd,con,Training\ne,pro,Test\n"


def load_files(directory, files):
    return load_corpus(write_files(directory, files))


def get_rows(frame, *columns):
    return frame[list(columns)].to_numpy().tolist()


def test_split_column_assigns_rows(tmp_path):
    corpus = load_files(tmp_path, {"train.csv": SPLIT_CSV})
    assert get_rows(corpus.train, "text", "dev") == [["a", False], ["d", False], ["c", True]]
    assert get_rows(corpus.test, "id", "text") == [["2", "b"], ["5", "e"]]
    assert get_rows(load_gold(tmp_path, STANCES), "id", "label") == [["2", 0], ["5", 1]]
    assert load_posts(tmp_path)[0].equals(corpus.test)
    frame = pd.read_csv(tmp_path / "train.csv")
    assert load_data(frame).train.equals(corpus.train)
    assert len(build_corpus_from_frame(frame).train) == 5


def test_split_column_with_codes_needs_manifest(tmp_path):
    files = {"train.csv": "text,label,part,set\na,pro,0,x\nb,con,0,y\nc,con,1,x\nd,pro,2,y\n"}
    assert len(load_files(tmp_path, files).train) == 4
    manifest = '[columns]\nsplit = "part"\n[splits]\n0 = "train"\n1 = "test"\n'
    with pytest.raises(UserError, match=r"where \['2'\] belong"):
        load_files(tmp_path, {"dataset.toml": manifest})
    corpus = load_files(tmp_path, {"dataset.toml": manifest + '2 = "skip"'})
    assert (corpus.train["text"].tolist(), corpus.test["text"].tolist()) == (["a", "b"], ["c"])


def test_join_pairs_text_and_label_files(tmp_path):
    files = {
        "train_text.txt": '"yes, we can\n\nso\rso\n',
        "train_labels.txt": "2\n0\n1\n",
        "test_text.txt": "a, b\nc, d\n",
        "test_labels.txt": "1\n2\n",
    }
    write_files(tmp_path, {"mapping.txt": "0\tnone\n1\tagainst\n2\tfavor"})
    corpus = load_files(tmp_path / "tram", files)
    assert get_rows(corpus.train, "text", "label") == [['"yes, we can', 1], ["", 2], ["so\nso", 0]]
    assert get_rows(corpus.test, "id", "text") == [["1", "a, b"], ["2", "c, d"]]
    assert load_gold(tmp_path / "tram", STANCES)["label"].tolist() == [0, 1]
    with pytest.raises(UserError, match=r"has 2 rows and train_text\.txt has 3"):
        load_files(tmp_path / "tram", {"train_labels.txt": "2\n0\n"})


def test_join_adds_texts_from_tweets_file(tmp_path):
    tweets = format_json_lines(
        {"id": 3, "author_id": 9, "text": "no"}, {"id": 1, "author_id": 8, "text": "yes"}
    )
    files = {"train.csv": "Tweet Id,Stance\n1,pro\n2,pro\n3,con\n", "tweets.jsonl": tweets}
    corpus = load_files(tmp_path, files)
    assert get_rows(corpus.train, "id", "author", "text") == [["1", "8", "yes"], ["3", "9", "no"]]
    assert corpus.warnings == (
        "train.csv: rows whose Tweet Id has no text in tweets.jsonl are left out: 1.",
    )


def test_join_uses_declared_key(tmp_path):
    files = {
        "train.csv": "doc,year,label\nb,1,pro\na,1,con\nb,1,con\n",
        "articles.csv": "year,doc,text\n1,a,first\n1,b,second\n",
        "dataset.toml": '[table."train.csv"]\njoin = "articles.csv"\non = "doc"',
    }
    assert load_files(tmp_path, files).train["text"].tolist() == ["second", "first", "second"]


def test_json_reads_nested_twitter_fields(tmp_path):
    truncated = {"text": "A lo…", "extended_tweet": {"full_text": "A long one"}, "label": "pro"}
    short = {"text": "Short", "public_metrics": {"retweet_count": 4}, "label": "con"}
    pages = format_json_lines(
        {"data": [{"text": "a"}, {"text": "b"}], "meta": {}}, {"data": [{"text": "c"}]}
    )
    corpus = load_files(
        tmp_path, {"train.jsonl": format_json_lines(truncated, short), "test.jsonl": pages}
    )
    assert corpus.train["text"].tolist() == ["A long one", "Short"]
    assert corpus.train["retweet_count"][1] == 4
    assert corpus.test["text"].tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"thread": [{"text": "a"}], "label": "pro"}', "nested in 'thread'"),
        ('{"1": {"text": "a", "label": "pro"}}', "nested under keys"),
        ('[{"text": "a", "label": "pro"},', "truncated"),
    ],
)
def test_json_rejects_non_tabular_data(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_corpus(write_files(tmp_path, {"train.json": content}) / "train.json")


def test_columns_prefer_numbered_and_best_match(tmp_path):
    content = "Text,Target 1,Stance 1,Date,datetime\na,tram,pro,01/02/2020,2020-02-01 10:00\n"
    corpus = load_files(tmp_path, {"train.csv": content})
    assert get_rows(corpus.train, "target", "created_at") == [
        ["tram", pd.Timestamp(2020, 2, 1, 10)]
    ]
    assert validate_corpus(corpus).unread_columns == ["Date"]


def test_invalid_optional_column_is_dropped_with_warning(tmp_path):
    files = {
        "train.csv": "user,text,label,retweets\n1,a,pro,1.2K\n2,b,con,3\n",
        "reply.csv": "source,target,weight\n1,2,many\n",
    }
    corpus = load_files(tmp_path, files)
    assert "retweet_count" not in corpus.available_inputs
    assert list_edges(corpus.interactions, "reply") == [("1", "2", 1)]
    assert ["is not a number" in warning for warning in corpus.warnings] == [True, True]


@pytest.mark.parametrize(
    ("name", "relation"),
    [("retweet.edgelist", "retweet"), ("followers.txt", "friend"), ("train_replies.csv", "reply")],
)
def test_layout_recognises_edge_files_and_screen_names(name, relation, tmp_path):
    corpus = load_files(tmp_path, {"train_quotes.csv": POSTS_CSV, name: "ana,@BO,2\nAna,Cy,1\n"})
    assert corpus.train["author"].tolist() == ["Ana", "@BO"]
    assert list_edges(corpus.interactions, relation) == [("Ana", "@BO", 2), ("Ana", "Cy", 1)]


def test_layout_skips_fallback_files_without_required_columns(tmp_path):
    others = {"train.json": "[]", "test_scores.json": '{"f1": 1}', "followers.csv": "user,n\na,1\n"}
    corpus = load_files(tmp_path, {"train.csv": POSTS_CSV, "graph.gexf": "", **others})
    assert (len(corpus.train), corpus.test, corpus.interactions.edge_count) == (2, None, 0)
    assert corpus.unread_files == ("followers.csv", "graph.gexf", "test_scores.json", "train.json")


def test_layout_prefers_labelled_test_file(tmp_path):
    write_files(
        tmp_path,
        {"train.csv": POSTS_CSV, "Blind Test.csv": "text\nyes\nno\n", "Test.csv": POSTS_CSV},
    )
    assert load_gold(tmp_path, STANCES)["label"].tolist() == [1, 0]


def test_edges_reject_adjacency_list(tmp_path):
    with pytest.raises(UserError, match="adjacency list"):
        load_files(tmp_path, {"train.csv": POSTS_CSV, "friends.txt": "1 2 3\n2 3 4 5 6\n3 4\n"})


def test_manifest_applies_options_per_file(tmp_path):
    manifest = """target = "电车"
        files.train = ["a.csv", "b.csv"]
        keep.lang = ["zh", "EN"]
        table."a.csv" = {encoding = "gbk", columns.text = "正文"}
        table."b.csv" = {header = ["label", "text", "lang"], target = "bus"}
    """
    files = {"a.csv": "正文,label\n反对,con\n".encode("gbk"), "b.csv": "pro,yes,en\npro,ja,de\n"}
    corpus = load_files(tmp_path, {"dataset.toml": manifest, **files})
    assert get_rows(corpus.train, "id", "text", "target") == [
        ["1", "反对", "电车"],
        ["2", "yes", "bus"],
    ]


def test_skipped_test_rows_leave_posts_and_gold(tmp_path):
    files = {"train.csv": POSTS_CSV, "test.csv": "text,label\na,?\nb,pro\n"}
    corpus = load_files(tmp_path, {"dataset.toml": '[labels]\n"?" = "skip"', **files})
    assert corpus.test["id"].tolist() == load_gold(tmp_path, STANCES)["id"].tolist() == ["2"]
    assert len(load_files(tmp_path, {"test.csv": "text,label\na,?\nb,?\n"}).test) == 2
