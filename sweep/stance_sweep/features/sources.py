"""Sources of token vectors (trained, from a file, or a frozen model), and how a model is run.

This module does not import torch, so that commands which do not train can use it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stance_sweep.core.registry import Registry
from stance_sweep.features.trained_vectors import train_fasttext, train_word2vec
from stance_sweep.features.vector_files.reader import is_gensim_save
from stance_sweep.features.word_vectors import WordVectors
from stance_sweep.progress import SILENT, Observer

TRAINERS = {"word2vec": train_word2vec, "fasttext": train_fasttext}
# The hypothesis that an entailment model is given, by the type of target.
HYPOTHESIS_TEMPLATES = {"topic": "The author is in favor of {}.", "claim": "{}"}
# The number of subword tokens that a pretrained model reads of a text.
MAX_TOKENS = 256

# A text and its hypothesis, which may be empty.
TextPair = tuple[str, str]


@dataclass(frozen=True)
class TrainedSource:
    """Word vectors from `train(documents)`, on a split's training posts and `unlabelled` lines.

    `key` is part of cache keys: it must change whenever the vectors would.
    """

    train: Callable[[list[list[str]]], WordVectors]
    key: str
    size: int | None = None
    unlabelled: Path | None = None
    needs_gensim: bool = False


@dataclass(frozen=True)
class FileSource:
    path: Path
    key: str

    @property
    def needs_gensim(self) -> bool:
        return is_gensim_save(self.path)


@dataclass(frozen=True)
class ModelSource:
    """A Hugging Face encoder, by hub name or directory. Presets use it only for its `language`.

    `key` is the digest of the directory, or the hub commit to load.
    """

    model: str
    key: str = ""
    language: str | None = None
    relative_cost: float = 1  # BERT-base is 1
    layers: int = 12
    needs_gensim = False


@dataclass(frozen=True)
class Hardware:
    """The threads and device that run pretrained encoders, and the observer of their progress."""

    threads: int = 1
    device: str = "cpu"
    observer: Observer = SILENT


@dataclass(frozen=True)
class PoolingSpec:
    """How hidden states are pooled. `kind` is a key of `pretrained_model.POOLERS`.

    The top `skipped_layers` layers are ignored.
    """

    kind: str
    max_tokens: int = MAX_TOKENS
    skipped_layers: int = 0


Source = TrainedSource | FileSource | ModelSource


def make_gensim_source(
    method: str, size: int, unlabelled: Path | None = None, digest: str = ""
) -> TrainedSource:
    train = partial(TRAINERS[method], size=size)
    return TrainedSource(
        train, f"{method} {size} {digest} version 1", size, unlabelled, needs_gensim=True
    )


SOURCES: Registry[Source] = Registry("embedding")
SOURCES.update(
    word2vec100=make_gensim_source("word2vec", 100),
    word2vec300=make_gensim_source("word2vec", 300),
    fasttext300=make_gensim_source("fasttext", 300),
    bert=ModelSource("google-bert/bert-base-multilingual-cased"),
    minilm=ModelSource(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", relative_cost=0.3
    ),
    mpnet=ModelSource("sentence-transformers/all-mpnet-base-v2", language="en"),
    deberta=ModelSource("MoritzLaurer/deberta-v3-base-zeroshot-v2.0", language="en"),
    deberta_large=ModelSource(
        "MoritzLaurer/deberta-v3-large-zeroshot-v2.0", language="en", relative_cost=3.4, layers=24
    ),
    mdeberta=ModelSource("MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"),
)
