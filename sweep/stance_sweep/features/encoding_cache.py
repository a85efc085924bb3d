"""Outputs of pretrained encoders, cached in chunks that different corpora can share."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays, compute_digest
from stance_sweep.features.hub import download_encoder
from stance_sweep.features.sources import HYPOTHESIS_TEMPLATES, PoolingSpec, TextPair
from stance_sweep.features.store import FeatureStore

if TYPE_CHECKING:
    from stance_sweep.features.pretrained_model import PretrainedModel

# The mean number of posts in a cache entry.
MEAN_CHUNK_SIZE = 512


class EncodedPost(NamedTuple):
    """One post's subword tokens, and the encoder's pooled output."""

    token_ids: Array
    vectors: Array


def build_text_pairs(posts: pd.DataFrame, hypothesis: str | None) -> list[TextPair]:
    """Return each post's text, with its target in the template that `hypothesis` names."""
    template = HYPOTHESIS_TEMPLATES[hypothesis] if hypothesis else ""
    rows = zip(posts["text"].tolist(), posts["target"].tolist(), strict=True)
    return [(text, target and template.format(target)) for text, target in rows]


def encode_pairs(
    store: FeatureStore,
    source_name: str,
    pooling: PoolingSpec,
    pairs: Sequence[TextPair],
    tuned_weights: Mapping[str, Array] | None = None,
) -> list[EncodedPost]:
    """Encode `pairs` with the encoder `source_name`. Outputs of `tuned_weights` are not cached."""
    source = store.components.pretrained[source_name]
    observer = store.hardware.observer
    # Sorted by hypothesis, so that a corpus with one target fewer finds the others in the cache.
    distinct_pairs = sorted(set(pairs), key=lambda pair: (pair[1], len(pair[0]), pair[0]))
    pooling_key = [pooling.kind, pooling.max_tokens, pooling.skipped_layers]
    keyed_chunks = [
        (chunk, [source.model, source.key, pooling_key, compute_digest(chunk)])
        for chunk in _split_into_chunks(distinct_pairs)
    ]

    @cache
    def load_model() -> PretrainedModel:
        from stance_sweep.features.pretrained_model import PretrainedModel  # imports torch

        download_encoder(source, observer)
        model = PretrainedModel(source.model, source.key, store.hardware, tuned_weights)
        pending_count = sum(
            len(chunk)
            for chunk, key in keyed_chunks
            if tuned_weights or not store.is_cached("encoding", key)
        )
        observer.begin(f"Encoding with {source_name}", pending_count)
        return model

    def encode_chunk(chunk: list[TextPair]) -> Arrays:
        token_ids = load_model().tokenize_pairs(chunk, pooling.max_tokens)
        vectors = load_model().encode_subwords(token_ids, pooling)
        return _pack_ragged("pieces", token_ids) | _pack_ragged("vectors", vectors)

    encoded: dict[TextPair, EncodedPost] = {}
    for chunk, key in keyed_chunks:
        if tuned_weights:
            arrays = encode_chunk(chunk)
        else:
            arrays = store.get_or_compute("encoding", key, partial(encode_chunk, chunk))
        token_ids = _unpack_ragged("pieces", arrays)
        vectors = _unpack_ragged("vectors", arrays)
        encoded.update(zip(chunk, map(EncodedPost, token_ids, vectors, strict=True), strict=True))
    return [encoded[pair] for pair in pairs]


def _split_into_chunks(pairs: list[TextPair]) -> list[list[TextPair]]:
    """Split `pairs` at content-defined boundaries, so that an edit changes only one chunk."""
    hashes = np.array([zlib.crc32(ascii(pair).encode()) for pair in pairs], int)
    boundaries = sorted({0, *np.flatnonzero(hashes % MEAN_CHUNK_SIZE == 0).tolist(), len(pairs)})
    return [pairs[start:end] for start, end in pairwise(boundaries)]


def _pack_ragged(name: str, rows: list[Array]) -> Arrays:
    return {name: np.concatenate(rows), f"{name} ends": np.cumsum([len(row) for row in rows])}


def _unpack_ragged(name: str, arrays: Arrays) -> list[Array]:
    ends = arrays[f"{name} ends"].tolist()
    return [arrays[name][start:end] for start, end in pairwise([0, *ends])]
