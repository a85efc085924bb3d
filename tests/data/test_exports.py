"""Platform exports: markup, placeholders, retweets, threads, join keys and label codes."""

import pandas as pd
import pytest

from data.samples import format_json_lines, posts_from_frame, write_files
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers import load
from stance_sweep.data.readers.load import load_corpus, load_data, load_gold

FULL_TEXT = "The bridge is too expensive and nobody needs it"
TRUNCATED = "RT @ana: The bridge is too…"


def load_train(directory, files):
    return load_corpus(write_files(directory, files)).train


def read_column(role, values):
    return posts_from_frame(pd.DataFrame({"text": "a post", role: values}))[role].tolist()


@pytest.mark.parametrize(
    "header", ["thread_id", "Conversation ID", "submission_id", "link_id", "convId", "thread_ts"]
)
def test_group_is_read_from_usual_headers(header, tmp_path):
    content = f"id,{header},text,label\nab,,a,pro\nc,t3_ab,b,con\nd,7.0,c,con\ne,nan,d,pro\n"
    assert load_train(tmp_path, {"train.csv": content})["group"].tolist() == ["ab", "ab", "7", ""]


def test_group_is_read_from_tweets_file(tmp_path):
    files = {
        "train.csv": "id,text,label\n1,a,pro\n2,b,con\n",
        "tweets.jsonl": format_json_lines({"id": 2, "conversation_id": 9}),
    }
    assert load_train(tmp_path, files)["group"].tolist() == ["", "9"]


def test_group_with_few_values_is_read_only_when_named(tmp_path):
    files = {"train.csv": "group,text,label\ncontrol,a,pro\ntreated,b,con\n"}
    assert load_train(tmp_path, files)["group"].tolist() == ["", ""]
    files = {"dataset.toml": 'columns.group = "group"'}
    assert load_train(tmp_path, files)["group"].tolist() == ["control", "treated"]


def test_text_loses_markup_but_not_lookalikes():
    converted = {
        '<p>Yes &amp; <a href="https://x.org/?a=1" download>#<span>tram</span></a></p>': (
            "Yes & #tram"
        ),
        "One<br />two<P>three": "One\ntwo\nthree",
        "<b>No</b> &lt;3 &lt;b&gt; and a < b": "No <3 <b> and a < b",
        "<div>Hi<script>run()</script><!-- note --></div>": "Hi",
        "R&amp;amp;D &gt; it&#39;s&nbsp;&#x1F41F;": "R&D > it's 🐟",
    }
    unchanged = [
        "I <3 it",
        "a < b > c",
        "a<b and c>d",
        "Great plan </s>",
        "<points at head> think",
        "x.org/?a=1&copy=2 AT&T; Q&A",
    ]
    assert read_column("text", [*converted, *unchanged]) == [*converted.values(), *unchanged]


def test_text_is_extracted_from_rich_text(tmp_path):
    spans = ["No ", {"type": "bold", "text": "tram"}, "s here"]
    tree = [{"children": [{"text": "No trams"}]}, {"type": "image"}, {"children": ["here"]}]
    records = [{"text": text, "label": "con"} for text in (spans, tree, spans)]
    pd.DataFrame(records).to_csv(tmp_path / "test.csv")
    corpus = load_corpus(write_files(tmp_path, {"train.jsonl": format_json_lines(*records)}))
    assert corpus.train["text"].tolist() == corpus.test["text"].tolist() == ["No trams here"] * 3
    texts = [spans, '{"a": 1}', '["Yes"] he said [sic]']
    assert read_column("text", texts) == ["No trams here", *texts[1:]]


def test_structured_text_without_text_field_is_rejected():
    with pytest.raises(UserError, match=r"row 1: text .* is structured data"):
        read_column("text", [{"en": "yes"}, {"en": "no"}])


@pytest.mark.parametrize(
    ("retweet", "includes"),
    [
        ({"retweeted_status": {"full_text": FULL_TEXT}}, []),
        ({"retweeted_status": {"text": "The…", "extended_tweet": {"full_text": FULL_TEXT}}}, []),
        ({"referenced_tweets": [{"type": "retweeted", "id": "5", "text": FULL_TEXT}]}, []),
        ({"referenced_tweets": [{"type": "retweeted", "id": "5"}]}, [{"id": 5, "text": FULL_TEXT}]),
    ],
)
def test_retweet_has_full_text(retweet, includes, tmp_path):
    records = [
        {"text": TRUNCATED, "label": "con", **retweet},
        {"text": "My own comment", "label": "pro", **retweet},
    ]
    page = format_json_lines({"data": records, "includes": {"tweets": includes}})
    expected = [FULL_TEXT, "My own comment"]
    assert load_train(tmp_path, {"train.jsonl": page})["text"].tolist() == expected
    if not includes:
        pd.DataFrame(records).to_parquet(tmp_path / "test.parquet")
        assert load_corpus(tmp_path).test["text"].tolist() == expected
        assert load_data(pd.DataFrame(records)).train["text"].tolist() == expected


def test_placeholder_author_is_unknown():
    placeholders = ["[deleted]", "u/[deleted]", "Deleted User#0000", "Deleted Account", "Anonymous"]
    placeholders += ["ghost", "Facebook User", "<unknown>", "匿名用户", "Аноним"]
    names = ["deleted_scenes", "anon42", "user", "0", "Deleted User 1a2b3c"]
    assert read_column("author", placeholders + names) == [""] * len(placeholders) + names


def test_placeholder_author_has_no_edges(tmp_path):
    files = {
        "train.csv": "user,text,label\nana,a,pro\n[deleted],b,con\n",
        "reply.csv": "source,target\nana,[deleted]\n[deleted],bo\nana,bo\n",
    }
    assert load_corpus(write_files(tmp_path, files)).interactions.nodes.tolist() == ["ana", "bo"]


def test_placeholder_text_does_not_train():
    placeholders = ["[removed]", "[deleted]", "[ Removed by Reddit ]", "<Media omitted>", "<p></p>"]
    placeholders += ["Not Available", "This message was deleted", "Comment deleted by user"]
    placeholders += ["This Post was deleted by the Post author. Learn more"]
    texts = ["Why was it [removed]?", "deleted", "This post is wrong"]
    frame = pd.DataFrame({"text": placeholders + texts, "label": "pro"})
    corpus = load_data(frame)
    assert corpus.train["text"].tolist() == texts
    assert corpus.warnings[0].endswith("such as '[removed]', are left out: 9.")
    assert load.mark_training_rows(frame).tolist() == [False] * 9 + [True] * 3
    assert posts_from_frame(frame)["text"].tolist() == [""] * 9 + texts


def test_verbatim_keeps_markup_and_placeholders(tmp_path):
    expected = [["[deleted]", "a &amp; b"], ["bo", "[removed]"]]
    content = "author,text,label\n[deleted],a &amp; b,pro\nbo,[removed],con\n"
    corpus = load_corpus(write_files(tmp_path, {"train.csv": content}))
    assert corpus.train[["author", "text"]].to_numpy().tolist() == [["", "a & b"]]
    assert load.reload_verbatim(corpus).train[["author", "text"]].to_numpy().tolist() == expected
    train = load_train(tmp_path, {"dataset.toml": "verbatim = true"})
    assert train[["author", "text"]].to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("tweets", "expected"),
    [
        ("1,south,b,bo\n1,north,a,\n1,north,a,\n", [["a", ""], ["b", "bo"]]),
        ("1,south,b,bo\n", [["b", "bo"]]),
    ],
)
def test_join_extends_repeated_id_with_shared_column(tweets, expected, tmp_path):
    files = {
        "train.csv": "id,channel,label\n1,north,pro\n1,south,con\n",
        "tweets.csv": f"id,channel,text,user\n{tweets}",
    }
    assert load_train(tmp_path, files)[["text", "author"]].to_numpy().tolist() == expected


def test_join_rejects_only_key_with_different_texts(tmp_path):
    files = {
        "train.csv": "id,label\n1,pro\n2,con\n",
        "tweets.csv": "id,text,retweets\n1,a,3\n2,b,0\n1,a,4\n",
    }
    assert load_train(tmp_path, files)["text"].tolist() == ["a", "b"]
    with pytest.raises(UserError, match=r"lines 3, 5: id '2' has several different texts"):
        load_train(tmp_path, {"tweets.csv": files["tweets.csv"] + "2,c,0\n"})


def test_join_keeps_test_rows_without_text(tmp_path):
    files = {
        "train.csv": "text,label\na,pro\nb,con\n",
        "test.csv": "id\n1\n2\n3\n",
        "tweets.csv": "id,text\n3,c\n1,d\n",
    }
    assert load_corpus(write_files(tmp_path, files)).test["text"].tolist() == ["d", "", "c"]


def test_labels_with_equal_numeric_value_are_one_class(tmp_path):
    files = {
        "train.csv": "text;label\na;1.0\nb;1.0\nc;1\nd;-1\ne;-1,0\nf;1.5\n",
        "test.csv": "text,label\ng,+1\nh,-1.000e+00\n",
    }
    corpus = load_corpus(write_files(tmp_path, files))
    assert corpus.classes.names == ("-1", "1", "1.5")
    assert corpus.labels.tolist() == [1, 1, 1, 0, 0, 2]
    assert load_gold(tmp_path, corpus.classes)["label"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("negative", "test_labels", "expected"),
    [
        ("0", ["-1", "-1.0"], None),
        ("0", ["TBD", "TBD"], None),
        ("0", ["-100", "1"], ["2"]),
        ("-1", ["-1", "-1"], ["1", "2"]),
    ],
)
def test_gold_excludes_dummy_labels(negative, test_labels, expected, tmp_path):
    files = {
        "train.csv": f"text,label\na,{negative}\nb,1\n",
        "test.csv": "text,label\nc,{}\nd,{}\n".format(*test_labels),
    }
    corpus = load_corpus(write_files(tmp_path, files))
    gold = load_gold(tmp_path, corpus.classes)
    assert len(corpus.test) == 2
    assert (gold if gold is None else gold["id"].tolist()) == expected


def test_header_with_class_names_is_not_data(tmp_path):
    rows = "".join(
        f"{n}\tThe bridge {n} is fine\t{['agree', 'neutral'][n % 2]}\t0.5\n" for n in range(4)
    )
    with pytest.raises(UserError, match=r"among \['', 'sentence', 'vote', 'neutral'\]"):
        load_train(tmp_path, {"train.tsv": f"\tsentence\tvote\tneutral\n{rows}"})


def test_language_none_keeps_language_of_texts(tmp_path):
    content = (
        "text,label\nIt is what we had and you are not with them,pro\nThey were all for it,con\n"
    )
    files = {"train.csv": content, "dataset.toml": 'language = "none"'}
    corpus = load_corpus(write_files(tmp_path, files))
    assert (corpus.language, corpus.stop_words) == ("en", frozenset())
