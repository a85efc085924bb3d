from dataclasses import replace

import pytest

from builders import make_context
from stance_sweep import UserError, fit, load_model, predict, sweep
from stance_sweep.features.blocks import BLOCKS
from stance_sweep.features.term_hashes import hash_terms
from stance_sweep.features.token_embedder import TokenEmbedder
from stance_sweep.search.space_files import load_space
from stance_sweep.training.evaluator import Evaluator
from stance_sweep.workflows.data_check import check_data

PLUGIN = """
import numpy as np
from torch import nn
from stance_sweep.extend import *

class MeanPool(nn.Module):
    def __init__(self, size, max_tokens):
        super().__init__()
        self.width = size
    def forward(self, tokens):
        return tokens.vectors("cpu").sum(1) / 30

def train_letters(documents):
    words = sorted({word for document in documents for word in document})
    return WordVectors(words, np.float32([[len(w), w.count("a")] for w in words]))

BLOCKS["shouting"] = NumberBlock(lambda posts: posts.table["text"].str.count("[A-Z]"))
ENCODERS["mean"] = Encoder(MeanPool)
SOURCES["letters"] = TrainedSource(train_letters, "letters")
"""


@pytest.mark.slow
def test_plugin_adds_block_encoder_and_source(small_data, workspace, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "s.toml").write_text(
        'plugins = ["mine.py"]\n[space]\nuse_shouting = true\n'
        'encoder = "mean"\nembedding = "letters"'
    )
    study = sweep(small_data, tmp_path / "s.toml", 1, workspace=workspace)
    assert study.top()[0].trial.config.blocks == ["shouting"]
    fit(small_data, study.export(tmp_path / "out")[0], workspace).save(tmp_path / "model")
    (tmp_path / "mine.py").write_text(PLUGIN + "# edited")
    with pytest.raises(UserError, match="plugin of this study has changed"):
        study.confirm()
    with pytest.raises(UserError, match="--trust-code"):
        load_model(tmp_path / "model")
    assert len(predict(load_model(tmp_path / "model", trust_code=True), small_data)) == 111
    assert "shouting" not in BLOCKS and "use_shouting" not in load_space("smoke").hyperparameters


def test_unlabelled_file_adds_words_but_excludes_validation_posts(
    small_corpus, evaluator, tmp_path
):
    split = evaluator.splits.validation
    excluded_lines = [
        *small_corpus.train["text"].iloc[split.validation_indices],
        *small_corpus.test["text"],
    ]
    new_lines = ["brandnew words here"] * 5

    def train_vectors(lines):
        (tmp_path / "more.txt").write_text("\n".join(lines))
        (tmp_path / "s.toml").write_text(
            '[embeddings.e]\nmethod = "word2vec"\nsize = 8\nunlabelled = "more.txt"\n[space]'
        )
        context = make_context(small_corpus, None, load_space(tmp_path / "s.toml").declarations)
        features = Evaluator(context).make_pipeline(split.train_indices)
        TokenEmbedder(features, "e", clean=False).embed_words(64)
        return {
            name: array.tobytes() for name, array in features.store.state["vectors e False"].items()
        }

    assert hash_terms(["brandnew"]).tobytes() in train_vectors(new_lines)["word_hashes"]
    assert train_vectors(
        new_lines + [" ".join(text.split()) for text in excluded_lines]
    ) == train_vectors(new_lines)


def test_check_reports_vector_file_coverage(tmp_path):
    (tmp_path / "train.csv").write_text(
        "text,label\n"
        + "".join(f"Yes no w{i} x,{['FAVOR', 'AGAINST'][i % 2]}\n" for i in range(20))
    )
    (tmp_path / "v.vec").write_text("yes 1 0\nno 0 1\n")
    (tmp_path / "s.toml").write_text('[embeddings.own]\npath = "v.vec"\n[space]\nembedding = "own"')
    assert check_data(tmp_path / "train.csv", tmp_path / "s.toml")[1] == {"own": 0.5}


@pytest.mark.slow
def test_study_resumes_and_fits_after_vector_file_moves(small_corpus, workspace, tmp_path):
    corpus = replace(small_corpus, train=small_corpus.train[:60])
    (old_directory := tmp_path / "old").mkdir()
    (old_directory / "v.vec").write_text("yes 1 0\nno 0 1\n")
    (old_directory / "s.toml").write_text(
        '[embeddings.own]\npath = "v.vec"\n[space]\nembedding = "own"\nuse_unigram = true'
    )
    sweep(corpus, old_directory / "s.toml", 1, workspace=workspace)
    study = sweep(corpus, old_directory.rename(tmp_path / "new") / "s.toml", 1, workspace=workspace)
    study.confirm()
    assert study.top(1)[0].trial.config["frequency_pca"] < 60
    assert len(fit(corpus, study).predict_proba(small_corpus.test)) == 111
