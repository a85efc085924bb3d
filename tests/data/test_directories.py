"""Data directories: file roles, dataset.toml, side files, edges, gold labels and submissions."""

import numpy as np
import pandas as pd
import pytest

from data.samples import CLEAN_CSV, ROWS, list_edges, load_posts, read_labels, write_files
from stance_sweep.core.classes import STANCES
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import load_corpus, load_gold, read_edges

FIRST_ID = ROWS[0][0]
SECOND_ID = ROWS[1][0]


def load_with_files(directory, files):
    return load_corpus(write_files(directory, {"TRAIN.csv": CLEAN_CSV, **files}))


def test_load_corpus_excludes_test_labels(tmp_path):
    corpus = load_with_files(tmp_path, {"test.tsv": "text\tstance\nuno\tFAVOR\ndue\tNEUTRAL\n"})
    assert "label" not in corpus.test
    assert load_gold(tmp_path, STANCES).to_numpy().tolist() == [["1", 1], ["2", 2]]
    assert read_labels(tmp_path)[0].equals(read_labels(tmp_path / "test.tsv")[0])


@pytest.mark.parametrize("test", ["text\nuno\n", "text,label\nuno,\n", "text,label\nuno,UNKNOWN\n"])
def test_load_gold_returns_none_for_unlabelled_test_file(test, tmp_path):
    assert len(load_with_files(tmp_path, {"test.csv": test}).test) == 1
    assert load_gold(tmp_path, STANCES) is None
    with pytest.raises(UserError, match="no test labels"):
        read_labels(tmp_path)


def test_load_corpus_numbers_dev_rows_after_training_rows(tmp_path):
    files = {"train.csv": "text,label\na,FAVOR\n", "val.csv": "text,label\nb,NONE\n"}
    train = load_corpus(write_files(tmp_path, files)).train
    assert train[["id", "dev"]].to_numpy().tolist() == [["1", False], ["2", True]]


def test_load_corpus_rejects_two_training_files(tmp_path):
    with pytest.raises(UserError, match=r"TRAIN\.csv and es_train\.csv could each be"):
        load_with_files(tmp_path, {"es_train.csv": "text,label\na,FAVOR\n"})
    corpus = load_with_files(tmp_path, {"dataset.toml": '[files]\ntrain = "es_train.csv"'})
    assert corpus.train["text"].tolist() == ["a"]
    assert "TRAIN.csv was not read" in corpus.warnings[0]


def test_load_corpus_ignores_predictions_and_hidden_files(tmp_path):
    corpus = load_with_files(
        tmp_path, dict.fromkeys(["test_predictions.tsv", "._TRAIN.csv", "README.txt"], "x")
    )
    assert (corpus.test, corpus.warnings) == (None, ())


def test_load_corpus_rejects_missing_data(tmp_path):
    with pytest.raises(UserError, match="no such file or directory"):
        load_corpus(tmp_path / "absent")
    with pytest.raises(UserError, match=r"no train file \(data files here: mine\.csv\)"):
        load_corpus(write_files(tmp_path, {"mine.csv": CLEAN_CSV}))


def test_manifest_declares_files_columns_and_labels(tmp_path):
    manifest = """language = "IT"
        [files]
        train = "Mine.csv"
        [columns]
        text = "testo"
        label = "target"
        author = ""
        [labels]
        0 = "against"
        "Sì" = "FAVOUR"
    """
    files = {"dataset.toml": manifest, "mine.csv": "testo,user,target\na,u,0\nb,u,sì\n"}
    corpus = load_corpus(write_files(tmp_path, {**files, "submission.tsv": "7\t0\n"}))
    assert corpus.train["label"].tolist() == [0, 1]
    assert corpus.available_inputs == set()
    assert {"che", "di"} <= corpus.stop_words
    assert read_labels(tmp_path / "submission.tsv")[0]["label"].tolist() == [0]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("[colums]", "Did you mean 'columns'"),
        ('[columns]\ntxt = "a"', "Did you mean 'text'"),
        ('[columns]\nauthor = "usr"', "no file has the author column 'usr'"),
        ('[files]\ntest = "gone.csv"', "'gone.csv' does not exist"),
        ('[labels]\nAGAINST = "0"', "unknown label '0'"),
        ('classes = ["a", "A"]', "classes must list"),
        ('header = ["a"]', "header is for one file"),
        ('[table.TRAIN.csv]\nencoding = "gbk"', "needs its quotes"),
        ('[table."gone.csv"]\nencoding = "gbk"', "no file is read as"),
        ('[keep]\nanser = "accept"', "no file has the .keep. column 'anser'"),
        ('[splits]\n0 = "trian"', "Did you mean 'train'"),
        ("[labels]\nyes = 1", "labels.yes"),
        ('language = "Klingon"', "two-letter code"),
        ("\nlanguage = it", "line 2"),
    ],
)
def test_manifest_rejects_invalid_options(manifest, message, tmp_path):
    with pytest.raises(UserError, match=rf"dataset\.toml: .*{message}"):
        load_with_files(tmp_path, {"dataset.toml": manifest})


@pytest.mark.parametrize("emoji", ["🐟---->fish:--:🌈---->rainbow flag", "\"['🐟', '🌈']\""])
def test_side_files_apply_without_training_file(emoji, tmp_path):
    files = {
        "TEST.csv": "tweet_id,text\n2,due\n1,uno\n2,due\n",
        "TWEET.csv": 'tweet_id,user_id,retweet_count,source\n1,71,"1,234",Web\n1,71,5,Web\n',
        "USER.csv": f"user_id,created_at,emoji\n71,2007-03-29,{emoji}\n",
        "FRIEND.csv": "Source,Target\n71,5\n",
    }
    posts, interactions = load_posts(write_files(tmp_path, files))
    assert posts["id"].tolist() == ["2", "1", "2"]
    assert posts["bio_emoji"].tolist() == ["", "🐟 🌈", ""]
    np.testing.assert_array_equal(posts["retweet_count"], [np.nan, 1234, np.nan])
    assert posts["created_at"].isna().all()
    assert interactions.edge_count == 1
    assert load_posts(tmp_path / "TEST.csv")[1].edge_count == 0


def test_side_files_do_not_match_row_numbers(tmp_path):
    corpus = load_with_files(
        tmp_path, {"TRAIN.csv": "text,label\na,NONE\n", "TWEET.csv": "id,user\n1,71\n"}
    )
    assert corpus.train["author"].tolist() == [""]
    assert "TWEET.csv matches no id" in corpus.warnings[0]


def load_dates(directory, first, second, manifest=""):
    tweets = f"tweet_id;created_at\n{FIRST_ID};{first}\n{SECOND_ID};{second}\n"
    corpus = load_with_files(directory, {"TWEET.csv": tweets, "dataset.toml": manifest})
    return corpus.train["created_at"][:2].tolist()


@pytest.mark.parametrize(
    "pair",
    [
        ("2019-11-20 14:00:00", "2019-12-01 09:30:00"),
        ("2019-11-20T14:00:00.000Z", "2019-12-01T10:30:00+01:00"),
        ("Wed Nov 20 14:00:00 +0000 2019", "2019-12-01 09:30:00 UTC"),
        ("20/11/2019 14:00", "01/12/2019 09:30"),
        ("11/20/19 2:00 PM", "12/1/19 9:30 AM"),
        ("20 Nov 2019 14:00", "December 1, 2019 09:30"),
        ("1574258400", "1575192600000"),
    ],
)
def test_parse_dates_accepts_common_formats(pair, tmp_path):
    assert load_dates(tmp_path, *pair) == [
        pd.Timestamp(2019, 11, 20, 14),
        pd.Timestamp(2019, 12, 1, 9, 30),
    ]


def test_parse_dates_drops_ambiguous_column(tmp_path):
    for first, message in (("01/02/2020", "could be day first or month"), ("now", "is not a date")):
        assert load_dates(tmp_path, first, "03/03/2020") == [pd.NaT, pd.NaT]
        assert f"line 2: created_at '{first}' {message}" in load_corpus(tmp_path).warnings[0]
    dates = load_dates(tmp_path, "01/02/2020", "", 'date_format = "%d/%m/%Y"')
    assert dates == [pd.Timestamp(2020, 2, 1), pd.NaT]


LONG_ID = "927346393907192224"
EDGE_FILES = {
    "clean": f"Source,Target,Weight\n1,2,1.5\n2,{LONG_ID},1250\n3,1,1\n",
    "shuffled": f"weight,target,source\n1,1,3\n1250,{LONG_ID},2\n1.5,2,1\n",
    "decimal commas": f"Source;Target;Weight\r\n1;2;1,5\r\n2;{LONG_ID};1.250\r\n3;1;1\r\n",
    "thousands": f'Source,Target,Weight\n1,2,1.5\n2,{LONG_ID},"1,250"\n3,1,1\n',
    "quoted": f'"Source","Target","Weight"\n"1","2",1.5\n"2","{LONG_ID}",1250\n"3","1",1\n',
    "gaps": f"Source,Target,Weight\n1,2,1.5\n\n2,{LONG_ID},1250\n3,1\n4,nan,1\n5,6,0\n",
    "spaces": f"source target weight\n1 2 1.5\n2 {LONG_ID} 1250\n3 1 1\n",
    "networkx": f"1 2 {{'weight': 1.5}}\n2 {LONG_ID} {{'a': 1, 'weight': 1250}}\n3 1 {{}}\n",
    "snap": f"# Nodes: 4\n# FromNodeId\tToNodeId\tWeight\n1\t2\t1.5\n2\t{LONG_ID}\t1250\n3\t1\t1\n",
    "no header": f"# a list of edges\n1 2 1.5\n2 {LONG_ID} 1250\n3 1 1\n",
}


@pytest.mark.parametrize("case", EDGE_FILES)
def test_read_edges_accepts_common_formats(case, tmp_path):
    interactions = read_edges(
        write_files(tmp_path, {"retweets.csv": EDGE_FILES[case]}) / "retweets.csv"
    )
    assert interactions.nodes.tolist() == ["1", "2", "3", LONG_ID]
    assert list_edges(interactions, "retweet") == [
        ("1", "2", 1.5),
        ("2", LONG_ID, 1250),
        ("3", "1", 1),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1;2;1,250", "thousands or a decimal"),
        ("1;2;-1", "not a number"),
        ("1;2;inf", "not a number"),
        ("1;9,27E+17;1", "digits are lost"),
    ],
)
def test_read_edges_rejects_invalid_values(row, message, tmp_path):
    write_files(tmp_path, {"REPLY.csv": f"Source;Target;Weight\n1;2;3\n{row}\n"})
    with pytest.raises(UserError, match=rf"REPLY\.csv, line 3: .*{message}"):
        read_edges(tmp_path / "REPLY.csv")


def test_load_corpus_shares_nodes_between_relations(tmp_path):
    files = {"FRIEND.csv": "Source,Target\nd,b\n", "QUOTE.csv": "Source,Target\nd,a\nc,d\n"}
    interactions = load_with_files(tmp_path, files).interactions
    assert interactions.nodes.tolist() == ["a", "b", "c", "d"]
    assert list_edges(interactions, "friend") == [("d", "b", 1)]
    assert list_edges(interactions, "quote") == [("c", "d", 1), ("d", "a", 1)]
    assert interactions.relations["quote"].source.dtype == np.int32


@pytest.mark.parametrize(
    "content",
    [
        "1\tFAVOR\n2\tNONE\n",
        "\ufeff1,favour\r\n2,None\r\n",
        "1 FAVOR\n2 NONE",
        "My second run\n\n1\tFAVOR\n2\tNONE\n",
        "prediction\tid\nFAVOR\t1\nNONE\t2\n",
        "FAVOR\nNONE\n",
    ],
)
def test_read_labels_accepts_submission_formats(content, tmp_path):
    rows = read_labels(write_files(tmp_path, {"run.tsv": content}) / "run.tsv")[0]
    assert rows.to_numpy().tolist() == [["1", 1], ["2", 2]]


@pytest.mark.parametrize(
    "content",
    ["1\tFAVR\n2\tNONE\n", "a\tFAVR\nb\tNONE\n", "FAVR\nNONE\n", "text,label\na,\nb,NONE\n"],
)
def test_read_labels_rejects_invalid_first_label(content, tmp_path):
    with pytest.raises(UserError, match=r"FAVR|empty"):
        read_labels(write_files(tmp_path, {"run.tsv": content}) / "run.tsv")
