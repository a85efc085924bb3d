"""Inputs from all of an author's posts together. They read the texts, and never the labels."""

import numpy as np
import scipy.sparse as sp

from stance_sweep.core.arrays import Array, Arrays, add_prefix, extract_prefix, normalize_rows
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.missing_inputs import MISSING_OTHER_POSTS
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.features import profiles
from stance_sweep.features.blocks import pack_sparse, unpack_sparse
from stance_sweep.features.fallbacks import Fallback
from stance_sweep.features.feature_groups import FeatureGroup
from stance_sweep.features.inputs.base import VectorInput
from stance_sweep.features.inputs.blocks import get_block
from stance_sweep.features.pipeline import FeaturePipeline

_BLOCK_NAMES = ("tfidf_unigram", "tfidf_chargrams")
_MAX_SINGLE_POST_FRACTION = 0.9
_MAX_POST_COUNT = 1000
_POST_COUNT_BIN_WIDTH = 0.15

OTHER_POSTS_FALLBACK = Fallback(
    MISSING_OTHER_POSTS,
    "other posts",
    "other posts",
    lambda features, configs: features.authors.is_single_post,
    lambda corpus: Authorship.from_posts(corpus.train).is_single_post,
)


class OtherPosts(VectorInput):
    """A TF-IDF profile of each author's posts."""

    name = "other_posts"
    modality = "other posts"
    required_column = "author"
    fallback = OTHER_POSTS_FALLBACK
    ablation_name = "other posts"
    description = "the text of the author's other posts"
    relative_sparse_size = 1

    def find_exclusion_reason(self, corpus: Corpus) -> str | None:
        single_post_fraction = Authorship.from_posts(corpus.train).is_single_post.mean()
        if single_post_fraction > _MAX_SINGLE_POST_FRACTION:
            return "hardly any author has two posts"
        return None

    def get_state_name(self) -> str:
        return "profiles"

    def fit(self, features: FeaturePipeline) -> Arrays:
        profile_indices, pooling = _build_pooling_matrix(features)
        training_profiles = np.unique(profile_indices[features.training.row_indices])
        counts = {
            name: matrix[training_profiles]
            for name, matrix in _count_terms(features, pooling).items()
        }
        idf = {name: profiles.compute_idf(matrix) for name, matrix in counts.items()}
        return idf | {"axes": profiles.fit_principal_components(_stack_tfidf(counts, idf))}

    def transform(self, features: FeaturePipeline, state: Arrays) -> Arrays:
        """Return each profile's TF-IDF `terms`, principal components `axes` and post `counts`.

        `rows` has the index of each post's profile.
        """
        profile_indices, pooling = _build_pooling_matrix(features)
        terms = _stack_tfidf(_count_terms(features, pooling), state)
        return {
            "rows": profile_indices,
            "counts": pooling.sum(1),
            "axes": normalize_rows(terms @ state["axes"]),
            **add_prefix("terms", pack_sparse(sp.csc_array(terms))),
        }

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        # Also when the profiles are cached: a saved model needs the blocks' state.
        for name in _BLOCK_NAMES:
            get_block(features, name)
        output = self.fit_transform(features)
        terms = unpack_sparse(extract_prefix("terms", output))
        return [FeatureGroup(terms, output["rows"], config[self.name], is_per_author=True)]


OTHER_POSTS = OtherPosts()


class ProfileSummary(VectorInput):
    """An input that is computed from `OtherPosts`, with one row for each profile."""

    parent_inputs = (OtherPosts.name,)
    modality = None
    is_cached = False
    is_per_author = True

    def get_row_indices(self, features: FeaturePipeline) -> Array:
        return OTHER_POSTS.fit_transform(features)["rows"]


class OtherPostComponents(ProfileSummary):
    name = "other_posts_axes"
    default_weight = 0.7
    description = ""
    is_unit_norm = True

    def transform(self, features: FeaturePipeline, state: Arrays) -> Arrays:
        return {"values": OTHER_POSTS.fit_transform(features)["axes"]}


class PostCount(ProfileSummary):
    name = "post_count"
    description = "the author's number of posts"

    def transform(self, features: FeaturePipeline, state: Arrays) -> Array:
        post_counts = OTHER_POSTS.fit_transform(features)["counts"]
        positions = (np.log(post_counts) / np.log(_MAX_POST_COUNT)).clip(0, 1)
        return profiles.encode_soft_bins(positions, _POST_COUNT_BIN_WIDTH)


def _build_pooling_matrix(features: FeaturePipeline) -> tuple[Array, sp.csr_array]:
    """Return each post's profile index, and the matrix that sums posts into profiles.

    An author on both sides of a split has one profile for each side: training must not read the
    validation posts, and a saved model has no training posts to read.
    """
    authors = features.authors
    training = features.store.training_posts
    is_validation = np.full(len(authors.codes), training is not None)
    if training:
        is_validation[training.row_indices] = False
    _, profile_indices = np.unique(2 * authors.codes + is_validation, return_inverse=True)
    pooling = profiles.build_membership_matrix(profile_indices, authors.duplicate_weights)
    return profile_indices, pooling


def _count_terms(features: FeaturePipeline, pooling: sp.csr_array) -> dict[str, sp.csr_array]:
    """Return, by block, the log count of the posts in each profile that have each term."""
    return {
        name: (pooling @ sp.csr_array(get_block(features, name) > 0)).log1p()
        for name in _BLOCK_NAMES
    }


def _stack_tfidf(counts: dict[str, sp.csr_array], idf: Arrays) -> sp.csr_array:
    matrices = [profiles.apply_idf(matrix, idf[name]) for name, matrix in counts.items()]
    return sp.hstack(matrices, format="csr") * np.float32(len(matrices) ** -0.5)
