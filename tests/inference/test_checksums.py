import shutil

import pytest

from stance_sweep import UserError, fit, load_model
from tiny_bert import write_tiny_bert

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def saved_model(small_corpus, tmp_path_factory):
    """A fine-tuned model, with an encoder and a plugin."""
    directory = tmp_path_factory.mktemp("sources")
    write_tiny_bert(directory / "bert")
    (directory / "plugin.py").write_text("VERSION = 1\n")
    (directory / "space.toml").write_text(
        'plugins = ["plugin.py"]\n[embeddings.tiny]\nmodel = "bert"\n'
        '[space]\nhead = "finetune"\nbackbone = "tiny"\ntuned_layers = 1\ntuning_epochs = 1'
    )
    model = fit(small_corpus, directory / "space.toml", directory, calibrate=False, workers=1)
    model.save(directory / "model")
    return directory / "model"


@pytest.fixture
def model_directory(saved_model, tmp_path):
    return shutil.copytree(saved_model, tmp_path / "model")


def test_saved_model_holds_no_path_and_no_post(saved_model, small_corpus):
    stored = b"".join(file.read_bytes() for file in saved_model.rglob("*.*"))
    secrets = [saved_model.parent.name, *small_corpus.train["text"], *small_corpus.train["id"]]
    assert not [secret for secret in secrets if secret.encode() in stored]


def test_load_model_rejects_any_changed_or_missing_file(model_directory):
    files = [file for file in model_directory.rglob("*.*") if file.name != "model.json"]
    assert {"tokenizer.json", "config.json", "plugin-0.py"} <= {file.name for file in files}
    for file in files:
        original = file.read_bytes()
        file.write_bytes(original + b"\n")
        with pytest.raises(UserError, match=f"{file.name} has changed"):
            load_model(model_directory, trust_code=True)
        file.unlink()
        with pytest.raises(UserError, match=f"{file.name} is missing"):
            load_model(model_directory, trust_code=True)
        file.write_bytes(original)


def test_load_model_rejects_changed_manifest(model_directory):
    manifest = model_directory / "model.json"
    manifest.write_text(manifest.read_text().replace("FAVOR", "SUPPORT"))
    with pytest.raises(UserError, match=r"model\.json has changed"):
        load_model(model_directory, trust_code=True)


def test_load_model_rejects_file_added_to_encoder(model_directory):
    (model_directory / "encoder-0" / ".DS_Store").touch()
    (model_directory / "README.txt").touch()
    load_model(model_directory, trust_code=True)
    (model_directory / "encoder-0" / "added_tokens.json").write_text("{}")
    with pytest.raises(UserError, match=r"added_tokens\.json was added"):
        load_model(model_directory, trust_code=True)


def test_save_with_overwrite_removes_stale_files_and_follows_no_link(saved_model, model_directory):
    (model_directory / "encoder-0" / "added_tokens.json").write_text("{}")
    (model_directory / "notes.txt").write_text("mine")
    (model_directory / "plugin-0.py").unlink()
    (model_directory / "plugin-0.py").symlink_to("notes.txt")
    load_model(saved_model, trust_code=True).save(model_directory, overwrite=True)
    assert load_model(model_directory, trust_code=True).encoders == ["tiny"]
    assert (model_directory / "notes.txt").read_text() == "mine"
