"""Posts as sequences of scaled token vectors, from any source of word vectors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays, compute_digest, normalize_rows
from stance_sweep.data.deduplication import make_duplicate_key
from stance_sweep.data.readers.files import read_text
from stance_sweep.features.encoding_cache import encode_pairs
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.similarity import SimilarityMap, fit_similarity_map
from stance_sweep.features.sources import (
    FileSource,
    ModelSource,
    PoolingSpec,
    Source,
    TrainedSource,
)
from stance_sweep.features.vector_files.reader import read_vectors
from stance_sweep.features.word_vectors import WordVectors, compute_coverage

if TYPE_CHECKING:
    from stance_sweep.features.tokens import Tokens

# The mean L2 norm of a token's vector, equal for all sources so that no branch dominates.
TOKEN_NORM = 5.0
# A final model keeps this many of a vector file's first words, for words that are new to it.
SPARE_WORD_COUNT = 100_000
_SCALING_CHUNK_SIZE = 10_000


@dataclass(frozen=True)
class TokenEmbedder:
    features: FeaturePipeline
    source_name: str
    clean: bool

    @property
    def source(self) -> Source:
        return self.features.components.sources[self.source_name]

    def embed_words(self, max_tokens: int) -> Tokens:
        """Return the source's vectors for the first `max_tokens` tokens of each post."""
        if isinstance(self.source, ModelSource):
            return _pad_tokens(self._embed_contextual_tokens(self.source, max_tokens), max_tokens)
        state = self._get_word_vector_state()
        arrays = self._embed_static_tokens(
            f"words {self.source_name}",
            [self._cache_key],
            lambda words: WordVectors.from_arrays(state).look_up_tokens(words),
        )
        return _pad_tokens(arrays, max_tokens)

    def embed_similarities(self, component_count: int | None, max_tokens: int) -> Tokens:
        """Return the tokens' similarity vectors, reduced to `component_count` if that is given."""
        state = self._get_word_vector_state()

        def fit_state() -> Arrays:
            vectors = WordVectors.from_arrays(state)
            return fit_similarity_map(vectors, self._list_training_words()).to_arrays()

        state_name = f"similarity {self.source_name} {self.clean}"
        mapping = self.features.store.get_or_fit(state_name, fit_state, self._cache_key)

        def look_up_words(words: list[str]) -> Array:
            vectors = WordVectors.from_arrays(state).look_up_tokens(words)
            return SimilarityMap.from_arrays(mapping).transform(vectors, component_count)

        arrays = self._embed_static_tokens(
            f"similarity {self.source_name} {component_count}",
            [self._cache_key, "similarity", component_count],
            look_up_words,
        )
        return _pad_tokens(arrays, max_tokens)

    def compute_coverage(self) -> float:
        """Return the fraction of the posts' tokens that have a vector."""
        tokens = chain.from_iterable(self._tokenize_texts(self.features.posts["text"]))
        return compute_coverage(WordVectors.from_arrays(self._get_word_vector_state()), tokens)

    @property
    def _cache_key(self) -> list:
        return [self.source.key, self.clean, self.features.components.code_digest]

    def _tokenize_texts(self, texts: Iterable[str]) -> list[list[str]]:
        return [self.features.store.tokenize_text(text, self.clean) for text in texts]

    def _list_training_words(self) -> list[str]:
        documents = self._tokenize_texts(self.features.training.table["text"])
        return sorted(set(chain.from_iterable(documents)))

    def _get_word_vector_state(self) -> Arrays:
        source = self.source
        store = self.features.store
        state_name = f"vectors {self.source_name} {self.clean}"
        if isinstance(source, FileSource):
            return store.get_or_fit(state_name, lambda: self._read_vectors(source))
        assert isinstance(source, TrainedSource)
        return store.get_or_fit(state_name, lambda: self._train_vectors(source), self._cache_key)

    def _read_vectors(self, source: FileSource) -> Arrays:
        """Read `source` once for all splits and both values of `clean`."""
        store = self.features.store
        texts = self.features.training.known_posts["text"].tolist()
        spare_word_count = SPARE_WORD_COUNT if self.features.training.is_final else 0

        def read_file() -> Arrays:
            required_tokens = {
                token
                for text in texts
                for clean in (False, True)
                for token in store.tokenize_text(text, clean)
            }
            return read_vectors(source.path, required_tokens, spare_word_count).to_arrays()

        key = [source.key, compute_digest(texts), spare_word_count, store.segment]
        return store.get_or_compute("file", key, read_file)

    def _train_vectors(self, source: TrainedSource) -> Arrays:
        training = self.features.training
        texts = training.table["text"].tolist()
        if source.unlabelled:
            # An unlabelled collection often holds the labelled posts too, validation ones included.
            excluded_texts = chain(training.reserved_texts, training.known_posts["text"])
            excluded_keys = set(map(make_duplicate_key, excluded_texts))
            lines = read_text(source.unlabelled).split("\n")
            texts += [line for line in lines if make_duplicate_key(line) not in excluded_keys]
        return source.train(self._tokenize_texts(texts)).to_arrays()

    def _embed_static_tokens(
        self, name: str, key: list, look_up_words: Callable[[list[str]], Array]
    ) -> Arrays:
        """Return the centred and scaled vectors of `look_up_words`, for `_pad_tokens`."""

        def fit_state() -> Arrays:
            table = look_up_words(self._list_training_words())
            vectors = table[table.any(1)]
            mean = vectors.sum(0) / max(len(vectors), 1)
            mean_norm = np.linalg.norm(vectors - mean, axis=1).sum() / max(len(vectors), 1)
            scale = np.array([TOKEN_NORM / max(mean_norm, 1e-6)], np.float32)
            return {"mean": mean, "scale": scale}

        state_name = f"scaling {name} {self.clean}"
        scaling = self.features.store.get_or_fit(state_name, fit_state, key)

        def transform() -> Arrays:
            texts = self.features.posts["text"]
            documents = [document or [""] for document in self._tokenize_texts(texts)]
            ids, words = pd.factorize(pd.Series(chain.from_iterable(documents), dtype=object))
            table = look_up_words(words.tolist())
            has_vector = table.any(1)
            table[has_vector] = (table[has_vector] - scaling["mean"]) * scaling["scale"]
            return {"table": table, "ids": ids, "lengths": np.array(list(map(len, documents)))}

        return self.features.memoize_result(
            state_name, lambda: self.features.get_or_compute("tokens", key, transform)
        )

    def _embed_contextual_tokens(self, source: ModelSource, max_tokens: int) -> Arrays:
        store = self.features.store
        texts = self.features.posts["text"].tolist()
        if self.clean:
            texts = [" ".join(document) for document in self._tokenize_texts(texts)]

        def transform() -> Arrays:
            pairs = [(text, "") for text in texts]
            pooling = PoolingSpec("tokens", max_tokens)
            # Only the scaled table is cached.
            encoded = encode_pairs(replace(store, cache=None), self.source_name, pooling, pairs)
            table = np.concatenate([post.vectors for post in encoded])
            lengths = np.array([len(post.vectors) for post in encoded])
            for chunk in np.array_split(table, len(table) // _SCALING_CHUNK_SIZE + 1):
                chunk[:] = normalize_rows(chunk.astype(np.float32)) * TOKEN_NORM
            return {"table": table, "ids": np.arange(len(table)), "lengths": lengths}

        key = [source.model, source.key, compute_digest(texts), max_tokens]
        return store.get_or_compute("contextual", key, transform)


def _pad_tokens(arrays: Arrays, max_tokens: int) -> Tokens:
    """Split the concatenated `ids` in `arrays` into posts. Padding repeats a post's last token."""
    from stance_sweep.features.tokens import Tokens  # imports torch

    starts = arrays["lengths"].cumsum() - arrays["lengths"]
    lengths = np.minimum(arrays["lengths"], max_tokens)
    offsets = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    return Tokens(arrays["table"], arrays["ids"][starts[:, None] + offsets], lengths)
