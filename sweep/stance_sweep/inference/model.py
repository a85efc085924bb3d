"""The final model: a trained ensemble with its fitted features, which labels new posts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import cpu_count

from stance_sweep.core.arrays import Array, Arrays, unpack_json
from stance_sweep.core.authorship import encode_authors
from stance_sweep.core.classes import Classes
from stance_sweep.core.format_versions import MODEL_FORMAT
from stance_sweep.core.missing_inputs import (
    MISSING_GRAPH,
    MISSING_OTHER_POSTS,
    MISSING_TARGET,
    MissingInputs,
    list_input_names,
    stack_masks,
    to_flags,
)
from stance_sweep.data.corpus import Interactions
from stance_sweep.data.readers.collection import PostCollection, TextSource
from stance_sweep.data.readers.edges import match_authors_to_nodes
from stance_sweep.data.readers.load import DataSource
from stance_sweep.ensemble.calibration import Calibration
from stance_sweep.ensemble.selected_ensemble import (
    Ensemble,
    Member,
    SelectedEnsemble,
    scale_temperature,
)
from stance_sweep.features.fallbacks import has_enough_isolated_authors
from stance_sweep.features.inputs.base import is_column_empty
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.store import FeatureStore
from stance_sweep.models.families import get_family
from stance_sweep.progress import SILENT, Observer
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import Evaluator
from stance_sweep.training.fallbacks import get_required_inputs

# Chunks are sized by text length, since n-gram features take about 100 bytes a character.
_CHUNK_CHARACTERS = 2_000_000
_MIN_POST_CHARACTERS = 100
# Earlier formats may hold posts, and labels by account id.
_FIRST_PRIVATE_FORMAT = 3


class Predictions(NamedTuple):
    """For each post: its probabilities, its predicted class index, and its index in `patterns`."""

    probabilities: Array
    labels: Array
    pattern_indices: Array
    patterns: list[MissingInputs]


@dataclass(frozen=True)
class Model:
    """A selected ensemble with its trained members and fitted features.

    Attributes:
        member_arrays: Each member's trained parameters, by `Member.key`.
        trained_on: The title of the training corpus, which `data_digests` identify.
        isolated_authors: The known authors without edges. None if training had too few of them to
            learn from, so that all such authors get the fallback model.
        known_posts: Only in a legacy model: posts that are pooled with their authors' new posts.
        performance_summary: Sentences that give the estimated test score.
        original_format: The model format of the release that trained it.
    """

    selected_ensemble: SelectedEnsemble
    member_arrays: Mapping[str, Arrays]
    store: FeatureStore
    declarations: Declarations
    classes: Classes
    trained_on: str
    isolated_authors: list[str] | None = None
    known_posts: pd.DataFrame | None = None
    performance_summary: tuple[str, ...] = ()
    calibration: Calibration | None = None
    data_digests: Mapping[str, str] = field(default_factory=dict)
    original_format: int = MODEL_FORMAT

    @classmethod
    def from_trained(
        cls,
        evaluator: Evaluator,
        selected_ensemble: SelectedEnsemble,
        member_arrays: Mapping[str, Arrays],
        train_indices: Array | None = None,
    ) -> Model:
        """Assemble a model from `member_arrays`, trained on `train_indices` or else on all rows."""
        corpus = evaluator.corpus
        declarations = evaluator.context.declarations
        if train_indices is None:
            train_indices = np.arange(len(corpus.train))
        features = evaluator.get_final_pipeline(train_indices)
        for member in selected_ensemble.members:
            # Predicting one row loads all of the member's feature state into the store.
            family = get_family(member.config, declarations.components)
            family.predict(features, member.config, member_arrays[member.key], train_indices[:1])
        model = cls(
            selected_ensemble,
            member_arrays,
            replace(features.store, training_posts=None),
            declarations,
            corpus.classes,
            corpus.title,
            data_digests=corpus.digests,
        )
        if not model._requires_input(MISSING_GRAPH):
            return replace(model, store=replace(model.store, interactions=Interactions()))
        if has_enough_isolated_authors(corpus):
            assert features.store.training_posts
            authors = features.store.training_posts.known_posts["author"]
            is_isolated = authors.ne("") & ~corpus.interactions.has_edges(authors)
            return replace(model, isolated_authors=sorted(set(authors[is_isolated])))
        return model

    @property
    def members(self) -> tuple[Member, ...]:
        """The members of the main ensemble, without the fallback models."""
        return self.selected_ensemble.ensemble.members

    @property
    def encoders(self) -> list[str]:
        """The names of the pretrained encoders that any member uses."""
        members = self.selected_ensemble.members
        values = {value for member in members for value in member.config.params.values()}
        return [name for name in self.declarations.components.pretrained if name in values]

    @property
    def reads_other_posts(self) -> bool:
        """Whether a post's label may depend on its author's other posts."""
        ensembles = self.selected_ensemble.by_missing_inputs.values()
        pools_authors = any(ensemble.pools_authors for ensemble in ensembles)
        return pools_authors or self._requires_input(MISSING_OTHER_POSTS)

    @property
    def is_legacy(self) -> bool:
        """Whether it was trained by a release that stored posts and labels in a model."""
        return self.original_format < _FIRST_PRIVATE_FORMAT

    @property
    def account_id_count(self) -> int:
        """The number of distinct account ids that the model holds."""
        authors = [] if self.known_posts is None else self.known_posts["author"]
        return len({*self.store.interactions.nodes, *(self.isolated_authors or ()), *authors})

    def describe_contents(self) -> str:
        """Return a statement of the personal data that the model holds."""
        account_id_count = self.account_id_count
        if self.is_legacy:
            return (
                f"The model holds {account_id_count:,} account ids. It was trained in format "
                f"{self.original_format}, so it may also hold posts and their authors' labels. "
                "Fit it again before you share it."
            )
        if not account_id_count:
            return "The model holds no account id and no post."
        return (
            f"The model holds {account_id_count:,} account ids and their edges, but no post and no "
            "author's label. Anyone who has it can predict those accounts' stance, most accurately "
            "for the training authors. For a model with no account id, use fit --text-only."
        )

    def predict(self, data: DataSource | TextSource) -> Array:
        """Return each post's label. `data` is in any form that `stance_sweep.predict` accepts."""
        collection = PostCollection.from_data(data, self.is_legacy)
        labels = self.predict_posts(collection.posts, collection.interactions).labels
        return np.array(self.classes.names, object)[labels]

    def predict_proba(self, data: DataSource | TextSource) -> Array:
        """Return [posts, classes] in the order of `classes.names`. `data` is as for `predict`."""
        collection = PostCollection.from_data(data, self.is_legacy)
        return self.predict_probabilities(collection.posts, collection.interactions)

    def predict_probabilities(
        self, posts: pd.DataFrame, edges: Interactions | None = None, observer: Observer = SILENT
    ) -> Array:
        """Return [posts, classes]. With class weights, the label can differ from the argmax."""
        return self.predict_posts(posts, edges, observer).probabilities

    def predict_posts(
        self, posts: pd.DataFrame, edges: Interactions | None = None, observer: Observer = SILENT
    ) -> Predictions:
        """Predict each of `posts` with the ensemble for the inputs that it is missing.

        `edges` were supplied with the posts, and give new authors their inductive embeddings.
        """
        hardware = replace(self.store.hardware, threads=cpu_count(), observer=observer)
        store = self._add_edges(edges)
        table = self._append_known_posts(match_authors_to_nodes(posts, store.interactions))
        probabilities = np.empty((len(table), len(self.classes)))
        labels = np.empty(len(table), np.int8)
        pattern_indices = np.empty(len(table), np.int16)
        ensembles = self.selected_ensemble.by_missing_inputs
        done_count = 0
        if not self.encoders:  # encoders report their own progress first
            observer.begin("Labelling", len(posts))
        for chunk in _split_into_chunks(table, self.reads_other_posts):
            features = FeaturePipeline(replace(store, hardware=hardware), table.iloc[chunk])
            for index, (pattern, row_indices) in enumerate(self._route_posts(features, edges)):
                if not len(row_indices):
                    continue
                ensemble = ensembles[pattern]
                combined = self._predict_ensemble(ensemble, features, row_indices).astype(float)
                table_indices = chunk[row_indices]
                pattern_indices[table_indices] = index
                labels[table_indices] = ensemble.apply_class_weights(combined).argmax(1)
                if self.calibration:
                    combined = self.calibration.calibrate_probabilities(pattern, combined)
                probabilities[table_indices] = combined
            if self.encoders:
                observer.begin("Labelling", len(posts), done_count)
            chunk_post_count = int((chunk < len(posts)).sum())
            observer.advance(chunk_post_count)
            done_count += chunk_post_count
        requested = slice(len(posts))
        return Predictions(
            probabilities[requested], labels[requested], pattern_indices[requested], list(ensembles)
        )

    def count_authors(self, posts: pd.DataFrame, edges: Interactions | None) -> dict[str, int]:
        """Count the authors of `posts` by the source of their vector; empty without a graph."""
        if not self.store.interactions.relations:
            return {}
        store = self._add_edges(edges)
        posts = match_authors_to_nodes(posts[posts["author"].ne("")], store.interactions)
        posts = posts.drop_duplicates("author")
        is_linked = ~self._find_missing_rows(MISSING_GRAPH, FeaturePipeline(store, posts))
        stored_ids = [
            author_id
            for state in self.store.state.values()
            if "ids" in state
            for author_id in unpack_json(state["ids"])
        ]
        is_stored = posts["author"].isin(stored_ids).to_numpy()
        return {
            "stored": int((is_linked & is_stored).sum()),
            "from_edges": int((is_linked & ~is_stored).sum()),
            "unknown": int((~is_linked).sum()),
        }

    def find_new_targets(self, posts: pd.DataFrame) -> Array:
        """Return a mask of the `posts` whose target is unknown to a model that reads targets."""
        return self._find_missing_rows(MISSING_TARGET, FeaturePipeline(self.store, posts))

    def list_missing_columns(self, posts: pd.DataFrame) -> list[str]:
        """Return the columns that the model reads but for which `posts` have no usable value."""
        features = FeaturePipeline(self.store, posts)
        missing = {
            column
            for member in self.members
            for input_ in self.declarations.components.get_enabled_inputs(member.config.params)
            for column in input_.find_missing_columns(features)
        }
        if self.store.interactions.relations and is_column_empty(posts, "author"):
            missing.add("author")
        return [column for column in posts if column in missing]

    def save(self, folder: Path | str, overwrite: bool = False) -> None:
        """Write the model to the directory `folder`.

        Args:
            folder: A new or empty directory, or that of an earlier model.
            overwrite: Also accept a directory that holds other files, which are kept.
        """
        from stance_sweep.inference.serialization import save_model

        save_model(self, Path(folder), overwrite)

    def _requires_input(self, name: str) -> bool:
        return any(
            name in get_required_inputs(member.config, self.declarations)
            for member in self.selected_ensemble.members
        )

    def _add_edges(self, edges: Interactions | None) -> FeatureStore:
        """Return the feature store with `edges` merged into its graph, if it has one."""
        graph = self.store.interactions
        if not (graph.relations and edges and edges.relations) or graph.digest == edges.digest:
            return self.store
        merged = Interactions.merge_graphs([graph, edges]).drop_repeated_edges()
        return replace(self.store, interactions=merged)

    def _append_known_posts(self, posts: pd.DataFrame) -> pd.DataFrame:
        """Return `posts`, followed by the other `known_posts` of their authors."""
        if self.known_posts is None:
            return posts
        known = self.known_posts[self.known_posts["author"].isin(posts["author"])]
        key = ["author", "text"]
        is_repeat = pd.MultiIndex.from_frame(known[key]).isin(pd.MultiIndex.from_frame(posts[key]))
        return pd.concat([posts, known[~is_repeat]], ignore_index=True)

    def _route_posts(
        self, features: FeaturePipeline, edges: Interactions | None
    ) -> Iterator[tuple[MissingInputs, Array]]:
        """Yield each missing-input pattern of the model, with the indices of its posts."""
        patterns = self.selected_ensemble.by_missing_inputs
        names = list_input_names(patterns)
        masks = {name: self._find_missing_rows(name, features) for name in names}
        if MISSING_GRAPH in masks:
            is_isolated = self._find_isolated_authors(features.posts["author"], edges)
            masks[MISSING_GRAPH] = masks[MISSING_GRAPH] & ~is_isolated
        is_missing = stack_masks(masks, names, len(features.posts))
        for pattern in patterns:
            yield pattern, np.flatnonzero((is_missing == to_flags(pattern, names)).all(1))

    def _find_missing_rows(self, name: str, features: FeaturePipeline) -> Array:
        fallback = self.declarations.components.fallbacks[name]
        return fallback.find_missing(features, [member.config for member in self.members])

    def _find_isolated_authors(self, authors: pd.Series, edges: Interactions | None) -> Array:
        """Return a mask of the `authors` for whom having no edge is data, not a missing input.

        That holds if their edges were collected: for all authors if `edges` are new, and otherwise
        for those known in training.
        """
        if self.isolated_authors is None:
            return np.zeros(len(authors), bool)
        if not (edges and edges.relations):
            return authors.isin(self.isolated_authors).to_numpy()
        if edges.digest == self.store.interactions.digest:
            return authors.isin([*self.isolated_authors, ""]).to_numpy()
        return np.ones(len(authors), bool)

    def _predict_ensemble(
        self, ensemble: Ensemble, features: FeaturePipeline, row_indices: Array
    ) -> Array:
        """Return the uncalibrated probabilities of `ensemble` for the posts at `row_indices`."""
        probabilities = []
        for member in ensemble.members:
            family = get_family(member.config, self.declarations.components)
            arrays = self.member_arrays[member.key]
            unscaled = family.predict(features, member.config, arrays, row_indices)
            probabilities.append(scale_temperature(unscaled, member.inverse_temperature))
        return ensemble.compute_probabilities(probabilities, features.authors[row_indices])


def _split_into_chunks(posts: pd.DataFrame, keep_authors_together: bool) -> Iterator[Array]:
    """Return the row indices of `posts`, sorted by author, in chunks of bounded text length."""
    codes = encode_authors(posts)
    order = np.argsort(codes, kind="stable")
    lengths = posts["text"].str.len().to_numpy()[order].clip(_MIN_POST_CHARACTERS)
    boundaries = np.flatnonzero(np.diff(lengths.cumsum() // _CHUNK_CHARACTERS)) + 1
    if keep_authors_together:
        boundaries = np.searchsorted(codes[order], codes[order[boundaries]])
    return filter(len, np.split(order, boundaries))
