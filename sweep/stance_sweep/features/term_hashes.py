"""Hashes that replace vocabularies, whose terms can be whole posts, mentions or account names."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from stance_sweep.core.arrays import Array


def hash_terms(terms: Iterable[str]) -> Array:
    """Return one uint64 for each term. Saved models depend on these exact values."""
    encoded = (term.encode(errors="surrogatepass") for term in map(str, terms))
    return np.frombuffer(b"".join(blake2b(term, digest_size=8).digest() for term in encoded), "<u8")
