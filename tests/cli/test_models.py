"""The fit, predict and shares commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from builders import LABELS
from stance_sweep import UserError, fit, load_model, predict, shares

LINEAR_CONFIG = {"head": "linear", "use_tfidf_unigram": True}
RESULT_COLUMNS = ["id", "label", *(f"p_{name}" for name in LABELS)]


@pytest.fixture(scope="module")
def model(small_corpus, tmp_path_factory):
    """The directory of a calibrated linear model."""
    directory = tmp_path_factory.mktemp("models")
    fit(small_corpus, LINEAR_CONFIG, directory).save(directory / "model")
    return directory / "model"


@pytest.fixture
def posts(cli, small_corpus):
    """Write the test posts to posts.csv, with clashing column names and formula-like cells."""
    table = small_corpus.test[["id", "author", "text"]].rename(columns={"author": "user_id"})
    indices = np.arange(len(table))
    dates = [f"2020-0{1 + index % 3}-15" for index in indices]
    table = table.assign(date=dates, Stance="?", p_NONE="x")
    table["=region"] = np.where(indices % 2, "=cmd()", "$a_b$ & <i>")
    table.loc[0, ["id", "text", "date"]] = ["=1+1", 'two\tlines,\n"quoted"', ""]
    table.to_csv("posts.csv", index=False)
    return table


def test_predict_table_has_probabilities_and_input_columns(cli, model, posts):
    for name in ("p.csv", "p.jsonl", "p.parquet"):
        assert "Labelling: 111/111" in cli("predict", model, "posts.csv", "--out", name)
    table = pd.read_parquet("p.parquet")
    input_columns = ["user_id", "text", "date", "input_Stance", "input_p_NONE", "=region"]
    assert list(table) == [*RESULT_COLUMNS, *input_columns]
    assert table[["id", *input_columns]].to_numpy().tolist() == posts.to_numpy().tolist()
    loaded_model = load_model(model)
    np.testing.assert_allclose(
        table[RESULT_COLUMNS[2:]], loaded_model.predict_proba(posts), atol=1e-6
    )
    assert table["label"].tolist() == loaded_model.predict(posts).tolist()
    lines = [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
    pd.testing.assert_frame_equal(pd.DataFrame(lines), table)
    csv_table = pd.read_csv("p.csv", dtype=str)
    assert [csv_table["id"][0], csv_table["'=region"][1]] == ["'=1+1", "'=cmd()"]
    table[["id", "label"]].to_csv("gold.csv", index=False)
    for name in ("p.csv", "p.parquet"):
        assert cli("score", "gold.csv", name, "--json")["accuracy"] == 1


def test_predict_directory_includes_side_file_columns(model, small_data, small_corpus):
    table = predict(model, small_data, full=True)
    assert list(table)[:7] == [*RESULT_COLUMNS, "user_id", "text"]
    assert table["created_at"].equals(small_corpus.test["created_at"])


def test_predict_semeval_writes_four_columns_per_line(cli, model, posts):
    cli("predict", model, "posts.csv", "--out", "p.txt", "--semeval")
    header, *rows = (line.split("\t") for line in Path("p.txt").read_text().splitlines())
    assert header == ["ID", "Target", "Tweet", "Stance"]
    assert rows[0][:3] == ["'=1+1", "", 'two lines, "quoted"']
    assert [row[3] for row in rows] == predict(model, posts)["label"].tolist()


def test_shares_by_month_agrees_across_json_file_and_api(cli, model, posts):
    options = ["--by", "month", "--json", "--out", "s.csv", "--plot", "s.svg"]
    result = cli("shares", model, "posts.csv", *options)
    assert sum(result["shares"].values()) == pytest.approx(1)
    for name, (low, high) in result["intervals"].items():
        assert low < result["shares"][name] < high
    assert list(result["by"]) == ["", "2020-01", "2020-02", "2020-03"]
    assert result["by"][""]["intervals"]["NONE"] == [0, 1]
    february = shares(model, posts[posts["date"].eq("2020-02-15")])
    assert list(result["by"]["2020-02"]["shares"].values()) == pytest.approx(
        list(february["share"])
    )
    assert list(pd.read_csv("s.csv")["share"][:3]) == pytest.approx(list(result["shares"].values()))
    assert "2020-02" in Path("s.svg").read_text()


def test_shares_by_column_escapes_values_in_latex(cli, model, posts):
    options = ["--by", "=region", "--per", "author", "--latex", "--plot", "s.png"]
    output = cli("shares", model, "posts.csv", *options)
    assert r"\$a\_b\$ \&" in output and "only the prevalence differs" in output
    assert f"among {posts['user_id'].nunique()} authors" in output
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")


def test_shares_excludes_posts_without_text(model, small_corpus):
    texts = small_corpus.test["text"].tolist()
    result = shares(model, texts + [""] * 50)
    pd.testing.assert_frame_equal(result, shares(model, texts))
    assert result.attrs["posts_without_text"] == 50
    assert any("no text: 50" in note for note in result.attrs["notes"])


def test_predict_posts_without_text_keep_rows_without_label(cli, model, small_corpus):
    (directory := Path("collection")).mkdir()
    pd.DataFrame({"tweet_id": range(1, 21)}).to_csv(directory / "test.csv", index=False)
    texts = pd.DataFrame({"tweet_id": range(9, 21), "text": small_corpus.test["text"][:12]})
    texts.to_csv(directory / "tweets.csv", index=False)
    assert "no label: 8" in cli("predict", model, directory, "--out", "p.csv")
    table = pd.read_csv("p.csv")
    assert table["id"].tolist() == list(range(1, 21))
    assert table[RESULT_COLUMNS[1:]].isna().sum(axis=1).tolist() == [4] * 8 + [0] * 12
    result = cli("shares", model, directory, "--json")
    assert (result["posts"], result["posts_without_text"]) == (12, 8)


def test_shares_repeated_by_groups_by_combination(cli, model, posts):
    result = cli("shares", model, "posts.csv", "--by", "=region", "--by", "month", "--json")
    assert result["by_columns"] == ["=region", "month"] and len(result["by"]) == 7
    group = result["by"]["=cmd() / 2020-02"]
    assert group["values"] == ["=cmd()", "2020-02"]
    assert group["posts"] == (posts["=region"].eq("=cmd()") & posts["date"].eq("2020-02-15")).sum()
    output = cli(
        "shares", model, "posts.csv", "--by", "=region", "--by", "month", "--plot", "s.svg"
    )
    assert "/ (none)" in output and "=cmd() / 2020-02" in Path("s.svg").read_text()


def test_shares_values_with_separator_stay_distinct_groups(model):
    posts = pd.DataFrame({"text": "some words", "x": ["a / b", "a"], "y": ["c", "b / c"]})
    table = shares(model, posts, by=["x", "y"])
    assert table["group"].nunique() == 2 and set(table["by_x"].dropna()) == {"a", "a / b"}


def test_shares_class_with_one_training_row_is_not_inflated(tmp_path):
    rng = np.random.default_rng(0)
    labels = ["support", "deny", "comment"] * 60
    texts = [" ".join([name, *(f"w{n}" for n in rng.choice(40, 6))]) for name in labels]
    train = pd.DataFrame({"text": [*texts[:60], "is it so"], "label": [*labels[:60], "query"]})
    config = LINEAR_CONFIG | {"l2": 100, "weighting": "class"}
    table = shares(fit(train, config, tmp_path), texts[60:])
    is_rare = table["class"].eq("query")
    assert table["share"][is_rare].item() == 0
    assert (table["low"] < 1 / 3).all() and (table["high"] > 1 / 3).all()
    assert any("query (1)" in note for note in table.attrs["notes"])


def test_shares_failed_label_shift_test_leads_with_classify_and_count(cli, model):
    pd.DataFrame({"text": [f"unseen{n} vocabulary" for n in range(300)]}).to_csv(
        "other.csv", index=False
    )
    result = cli("shares", model, "other.csv", "--json")
    assert result["method"] == "counted" and result["label_shift_p_value"] < 0.05
    assert result["shares"] == result["counted"] != result["corrected"]
    output = cli("shares", model, "other.csv", "--plot", "s.svg")
    assert output.index("classify-and-count") < output.index("corrected (not valid)")
    assert "not corrected" in Path("s.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shares", "--by", "regoin"], "unknown column"),
        (["shares", "--by", "month"], "no dates"),
        (["shares", "--per", "author"], "no authors"),
        (["shares", "--per", "day"], "post, author"),
        (["shares", "--plot", "s.doc"], ".svg"),
        (["shares", "--out", "bare.csv"], "never replaces an input"),
        (["predict", "--out", "p.csv", "--semeval"], "tab-separated"),
    ],
)
def test_model_command_with_invalid_option_exits_2(cli, model, arguments, message):
    Path("bare.csv").write_text("text,region\nsome words,north\n")
    command, *options = arguments
    assert message in cli(command, model, "bare.csv", *options, exit_code=2)


@pytest.mark.slow
def test_shares_with_uncalibrated_model_names_calibrate_option(cli, small_data, monkeypatch):
    monkeypatch.setattr("stance_sweep.workflows.calibration.MAX_CALIBRATION_SECONDS", 0)
    Path("c.toml").write_text('[space]\nhead = "linear"\nuse_unigram = true')
    assert "--calibrate" in cli("fit", small_data, "c.toml", "--out", "m")
    for directory in ("m", Path(__file__).parents[1] / "stored" / "format-1" / "model"):
        assert "--calibrate" in cli("shares", directory, small_data, exit_code=2)
    cli("fit", small_data, "c.toml", "--out", "m", "--calibrate")
    assert cli("shares", "m", small_data, "--json")["method"] == "corrected"


@pytest.mark.slow
def test_fit_reports_account_id_count(cli, small_data, small_corpus):
    Path("config.toml").write_text('[space]\nhead = "kernel"\nuse_unigram = true\naccounts = 1')
    command = ["fit", small_data, "config.toml", "--out", "model", "--no-calibrate"]
    account_id_count = len(small_corpus.interactions.nodes)
    assert f"holds {account_id_count:,} account ids" in cli(*command)
    assert "holds no account id" in cli(*command, "--text-only")


def test_model_save_on_full_disk_keeps_old_model(model, small_data, monkeypatch):
    from safetensors.numpy import save_file

    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_with_size_limit(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            save_file(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr("stance_sweep.inference.serialization.save_file", save_with_size_limit)
    with pytest.raises(UserError, match="cannot write"):
        load_model(model).save(model)
    assert len(predict(model, small_data)) == 111 and not list(model.parent.glob(".saving-*"))
