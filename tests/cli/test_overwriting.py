"""A command replaces only its own unchanged outputs."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from stance_sweep import Study, UserError, load_model
from stance_sweep.core.output_files import CHECKSUM_FILE
from stance_sweep.reporting.outputs import AutoOutputs

pytestmark = pytest.mark.slow


@pytest.fixture
def commands(cli, small_data, linear_space):
    """Run a study and fit a model. Return the arguments of each command that takes --out."""
    cli("run", small_data, "--space", linear_space, "--trials", 1)
    cli("fit", small_data, "--out", "model")
    return {
        "report": ["report"],
        "predict": ["predict", "model", small_data],
        "embed": ["embed", small_data / "REPLY.csv", "--method", "netmf"],
        "fit": ["fit", small_data],
        "export": ["export"],
    }


def test_commands_reject_foreign_file_and_replace_their_output(cli, commands):
    cases = [
        ("report", "index.html", "<!doctype html><title>My page</title>"),
        ("predict", "mine.tsv", "Trams are good\tFAVOR\n"),
        ("embed", "train.csv", "text,label\nTrams are good,FAVOR\n"),
        ("fit", "other/model.json", '{"layers": 3}'),
        ("fit", "encoders/encoder-x/notes.txt", "mine"),
        ("export", "configs/pick.toml", "# mine"),
    ]
    for index, (name, file_name, content) in enumerate(cases):
        path = Path(file_name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        output_name = path.parts[0]
        assert "--overwrite" in cli(*commands[name], "--out", output_name, exit_code=2)
        assert path.read_text() == content
        cli(*commands[name], "--out", output_name, "--overwrite")
        assert (path.read_text() == content) == (output_name == "encoders")
        for _ in range(2):
            cli(*commands[name], "--out", f"new-{index}")


def test_commands_reject_edited_output(cli, commands):
    for name, path in [("predict", Path("p.tsv")), ("export", Path("out/01-trial-0.toml"))]:
        cli(*commands[name], "--out", path.parts[0])
        edited_content = "# checked\n" + path.read_text()
        path.write_text(edited_content)
        assert "--overwrite" in cli(*commands[name], "--out", path.parts[0], exit_code=2)
        assert path.read_text() == edited_content


def test_outputs_never_replace_input_or_other_command_output(cli, small_data, linear_space):
    data = shutil.copytree(small_data, Path("data"))
    cli("run", data, "--space", linear_space, "--trials", 1)
    cli("fit", data, "--out", "model")
    os.link(data / "TRAIN.csv", "hard.csv")
    os.link("model/model.json", "manifest.csv")
    Path("soft.csv").symlink_to(data / "TEST.csv")
    Path("database.csv").symlink_to("storage/study.db")
    before = {path: path.read_bytes() for path in [*data.iterdir(), *Path("model").iterdir()]}
    inputs = ["data/TRAIN.csv", "hard.csv", "soft.csv"]
    study_commands = ["mistakes", "markers", "label-next", "predictions", "baseline", "report"]
    cases = [([name], path) for name in study_commands for path in [*inputs, "database.csv"]]
    for command in (
        ["predict", "model", data],
        ["shares", "model", data],
        ["report", "--model", "model"],
        ["label-next", "--model", "model"],
    ):
        cases += [(command, path) for path in [*inputs, "manifest.csv", "model/new.csv"]]
    for command, path in cases:
        assert "never replaces an input" in cli(*command, "--out", path, "--overwrite", exit_code=2)
    with pytest.raises(UserError, match="never replaces an input"):
        Study().report("hard.csv", overwrite=True)
    assert {path: path.read_bytes() for path in before} == before

    cli("mistakes", "--out", "table.csv")
    content = Path("table.csv").read_bytes()
    for command in (["markers"], ["predictions"], ["predict", "model", data]):
        assert "--overwrite" in cli(*command, "--out", "table.csv", exit_code=2)
    assert Path("table.csv").read_bytes() == content
    cli("mistakes", "--all", "--out", "table.csv")


@pytest.mark.parametrize("is_edited", [False, True])
def test_auto_outputs_remove_only_unchanged_stale_predictions(tmp_path, is_edited):
    first = AutoOutputs(tmp_path, None, has_test=True, overwrite=False)
    first.write_predictions(pd.DataFrame({"id": ["1"], "label": ["NONE"]}))
    if is_edited:
        (tmp_path / "submission.tsv").write_text("1\tFAVOR\n")
    AutoOutputs(tmp_path, None, has_test=False, overwrite=True).remove_stale_files()
    remaining = {path.name for path in tmp_path.iterdir()} - {CHECKSUM_FILE}
    assert remaining == ({"submission.tsv"} if is_edited else set())


def test_auto_without_test_posts_removes_earlier_predictions(cli, small_data, monkeypatch):
    monkeypatch.setattr("stance_sweep.search.restriction.is_transformers_installed", lambda: False)
    previous = AutoOutputs(Path("out"), None, has_test=True, overwrite=False)
    previous.write_predictions(pd.DataFrame({"id": ["1"], "label": ["NONE"]}))
    pd.read_csv(small_data / "TRAIN.csv")[["text", "label"]][:60].to_csv("train.csv", index=False)
    cli("auto", "train.csv", "--out", "out", "--minutes", 0.01, "--workers", 1)
    assert {path.name for path in Path("out").iterdir()} == {"model", "report.html", CHECKSUM_FILE}


def test_model_save_interrupted_between_renames_keeps_model(cli, commands, monkeypatch):
    model = load_model("model")
    rename = Path.rename

    def interrupt_rename(path, target):
        if path.name == "new":
            shutil.copytree(Path(".model.being-replaced"), "killed/.model.being-replaced")
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupt_rename)
        model.save("model")
    assert Path("model/model.json").exists()
    assert load_model("killed/model").members == model.members


def test_embed_of_one_file_never_replaces_the_data_beside_it(cli, small_data):
    data = shutil.copytree(small_data, Path("data"))
    content = (data / "TRAIN.csv").read_bytes()
    command = ["embed", data / "REPLY.csv", "--method", "netmf", "--overwrite", "--out"]
    assert "never replaces an input" in cli(*command, data / "TRAIN.csv", exit_code=2)
    assert (data / "TRAIN.csv").read_bytes() == content
    cli(*command, data / "vectors.txt")
