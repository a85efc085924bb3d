"""The declaration of a model input. Everything that depends on an input is derived from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.errors import UserError
from stance_sweep.core.hyperparameter import Hyperparameter, make_enabled_predicate
from stance_sweep.core.records import Params, TrialConfig, Value, is_enabled
from stance_sweep.data.corpus import Corpus
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.dependencies import CorpusSize, Cost, FeatureDependency
from stance_sweep.features.fallbacks import Fallback
from stance_sweep.features.feature_groups import BlockInteraction, FeatureGroup
from stance_sweep.features.pipeline import FeaturePipeline

if TYPE_CHECKING:
    from stance_sweep.features.tokens import Tokens

type Modality = Literal["text", "graph", "other posts", "details"]
# By hyperparameter: its largest valid value, and the noun for what that value counts.
type UpperBounds = dict[str, tuple[int, str]]

MAX_WEIGHT = 1000
# The weight of an input that is enabled by another hyperparameter.
WEIGHT = Hyperparameter(1.0, low=0.001, high=MAX_WEIGHT)


class Input:
    """One input of a model. An instance holds no fitted state: that is in the `FeatureStore`."""

    # The hyperparameter that enables the input, and its value when the input is off.
    name: str
    disabled_value: Value
    # Further hyperparameters, in sampling order. They apply when the input is enabled.
    hyperparameters: Mapping[str, Hyperparameter] = {}
    # None for an input that cannot train a model by itself.
    modality: Modality | None = "text"
    # A member of `Corpus.available_inputs`, without which the input cannot be enabled.
    required_column: str | None = None
    # Posts for which this is missing go to a model that was trained without the input.
    fallback: Fallback | None = None
    # Whether the state and the output go to the disk cache. Increment `version` if they change.
    is_cached: bool = True
    version: int | str = 1
    # The references that `description` cites: the title of each, by its citation.
    references: Mapping[str, str] = {}
    # Whether the input reads tokenised text, which the `clean` hyperparameter changes.
    uses_tokenizer: bool = False
    # Groups of hyperparameters that jointly determine a slow dependency. Before a sweep that
    # samples adaptively, the dependencies of all their combinations are built.
    covering_groups: tuple[tuple[str, ...], ...] = ()
    # Why a model with this input must not be saved, and why it distorts a trend over time.
    unsaveable_reason: str | None = None
    temporal_warning: str | None = None

    @property
    def description(self) -> str:
        """A noun phrase for the methods text. `{x}` is replaced by hyperparameter x's value."""
        return f"the post's {self.name.replace('_', ' ')}"

    @property
    def ablation_name(self) -> str | None:
        """The input's row in an ablation, if it has one. Inputs with one name go off together."""
        return self.name if self.modality else None

    @property
    def switches(self) -> tuple[str, ...]:
        """The hyperparameters that take `disabled_value`."""
        return (self.name,)

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        """Return the hyperparameter `name`. Its default must leave stored configs unchanged."""
        return Hyperparameter(self.disabled_value)

    def get_hyperparameters(self, components: FeatureComponents) -> dict[str, Hyperparameter]:
        """Return all of the input's hyperparameters, in sampling order."""

        def add_enabled_condition(hyperparameter: Hyperparameter) -> Hyperparameter:
            applies = hyperparameter.applies
            return replace(
                hyperparameter, applies=lambda params: self.is_enabled(params) and applies(params)
            )

        dependent = {
            name: add_enabled_condition(value) for name, value in self.hyperparameters.items()
        }
        return {self.name: self.create_switch(components), **dependent}

    def is_enabled(self, params: Params) -> bool:
        return is_enabled(params, self.name)

    def normalize_params(self, params: Params) -> Params:
        """Return a value that is equal for `params` that give the same features."""
        return params

    def get_description_templates(self, params: Params) -> list[str]:
        """Return the templates that describe the input under `params`; none if it is off."""
        return [self.description] if self.description and self.is_enabled(params) else []

    def get_required_column(self, name: str, value: Value) -> str | None:
        """Return what a corpus must have for the hyperparameter `name` to take `value`."""
        is_switched_on = name in self.switches and is_enabled({name: value}, name)
        return self.required_column if is_switched_on else None

    def find_exclusion_reason(self, corpus: Corpus) -> str | None:
        """Return why a preset should leave the input out although `corpus` supports it."""
        return None

    def get_dataset_defaults(self, corpus: Corpus) -> Params:
        """Return the values that `corpus` implies for hyperparameters that a space leaves out."""
        return {}

    def get_upper_bounds(
        self, components: FeatureComponents, get_values: Callable[[str], tuple]
    ) -> UpperBounds:
        """Return limits on the hyperparameters. `get_values(name)` gives a space's values."""
        return {}

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        """Return the cached features that `config` needs for this input."""
        return []

    def find_missing_columns(self, features: FeaturePipeline) -> list[str]:
        """Return the columns that the input reads and for which no post has a usable value."""
        column = self.required_column
        return [column] if column and is_column_empty(features.posts, column) else []


class Transformer(Input, ABC):
    """An input that learns named arrays from the training posts, and computes arrays from them.

    `params` are the values that the result depends on. The result for each is computed once.
    """

    def fit(self, features: FeaturePipeline, *args: Any, **params: Any) -> Arrays:
        """Return the state. Read `features.training` only; a saved model holds the result."""
        return {}

    @abstractmethod
    def transform(
        self, features: FeaturePipeline, state: Arrays, *args: Any, **params: Any
    ) -> Array | Arrays:
        """Return a number or a row of numbers for each of `features.posts`, or named arrays."""

    def get_state_name(self, *args: Any, **params: Any) -> str:
        """Return the state's name in saved models. Its first word is the kind of cache entry."""
        return " ".join(["input", self.name, *map(str, params.values())])

    def get_cache_key(self, features: FeaturePipeline, *args: Any, **params: Any) -> list:
        return [self.name, self.version, features.components.code_digest, params]

    def get_state(self, features: FeaturePipeline, **params: Any) -> Arrays:
        """Return the stored state, or else the result of `fit`."""
        if type(self).fit is Transformer.fit:
            return {}  # a stateless input has no entry in a saved model

        def fit_state() -> Arrays:
            state = self.fit(features, **params)
            return {name: np.atleast_1d(array) for name, array in state.items()}

        cache_key = self.get_cache_key(features, **params) if self.is_cached else None
        return features.store.get_or_fit(self.get_state_name(**params), fit_state, cache_key)

    def fit_transform(self, features: FeaturePipeline, **params: Any) -> Arrays:
        """Return the result of `transform`. A single array is returned under the key "values"."""
        # Also when the output is cached: a saved model needs the state.
        state = self.get_state(features, **params)

        def transform() -> Arrays:
            output = self.transform(features, state, **params)
            if isinstance(output, dict):
                return output
            values = np.asarray(output, np.float32)
            return {"values": values[:, None] if values.ndim == 1 else values}

        def transform_with_cache() -> Arrays:
            kind = self.get_state_name(**params).split()[0]
            return features.get_or_compute(kind, self.get_cache_key(features, **params), transform)

        compute = transform_with_cache if self.is_cached else transform
        return features.memoize_result((self.name, *params.items()), compute)


class VectorInput(Transformer):
    """An input of numeric columns, for the mlp, linear and kernel families.

    The hyperparameter `name` is its weight, and 0 disables it. `fit` and `transform` get the values
    of `hyperparameters` as keyword arguments. Rows should have a norm of about 1.
    """

    disabled_value: Value = 0.0
    default_weight: float = 0.0
    # If there are any, the input applies only where one of these inputs is enabled.
    parent_inputs: tuple[str, ...] = ()
    # Whether `transform` returns a row for each of `features.author_ids` instead of each post.
    is_per_author: bool = False
    # Whether each row has length 1 or 0. The kernel family then applies an RBF kernel.
    is_unit_norm: bool = False
    # Columns are in ascending order of this, and then in the order of registration.
    column_priority: int = 2
    # What the input adds to the cost of training: its sparse entries relative to those of the
    # text, and its dense columns relative to those of the pair encoder.
    relative_sparse_size: float = 0
    relative_dense_size: float = 0

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        weight = Hyperparameter(self.default_weight, high=MAX_WEIGHT, accepts_false=True)
        if self.parent_inputs:
            return replace(weight, applies=make_enabled_predicate(*self.parent_inputs))
        return weight

    def estimate_cost(self, size: CorpusSize) -> Cost:
        """Return the cost of `fit` and `transform` on a corpus of `size`."""
        return Cost(per_split=size.word_count / 300_000)

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        if not self.is_cached:
            return []
        return [VectorDependency(self.name, tuple(self._select_params(config).items()))]

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        """Return the input's weighted columns under `config`."""
        values = self.fit_transform(features, **self._select_params(config))["values"]
        row_indices = self.get_row_indices(features)
        row_count = row_indices.max(initial=-1) + 1
        if values.ndim != 2 or len(values) != row_count:
            unit = "author" if self.is_per_author else "post"
            raise UserError(
                f"transform of the input {self.name!r} returned shape {values.shape} for "
                f"{row_count} {unit}s. Return one number or one row for each {unit}."
            )
        if not np.isfinite(values).all():
            raise UserError(
                f"transform of the input {self.name!r} returned NaN or infinity. Return 0 where a "
                "value is missing."
            )
        weight = config[self.name]
        return [FeatureGroup(values, row_indices, weight, self.is_per_author, self.is_unit_norm)]

    def get_row_indices(self, features: FeaturePipeline) -> Array:
        """Return the index of each post's row in the output of `transform`."""
        return features.author_indices if self.is_per_author else np.arange(len(features.posts))

    def get_block_interactions(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[BlockInteraction]:
        """Return the subsets of posts that get a separate copy of the blocks' columns."""
        return []

    def _select_params(self, config: TrialConfig) -> dict[str, Value]:
        return {name: config[name] for name in self.hyperparameters if name in config.params}


@dataclass(frozen=True)
class VectorDependency(FeatureDependency):
    """The output of a `VectorInput`, by name: a plugin's class cannot be pickled."""

    input_name: str
    params: tuple[tuple[str, Value], ...]

    priority = 6

    def __str__(self) -> str:
        return self.input_name

    def build_feature(self, features: FeaturePipeline) -> None:
        config = TrialConfig({self.input_name: 1.0, **dict(self.params)})
        features.components.inputs[self.input_name].get_feature_groups(features, config)

    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        return components.inputs[self.input_name].estimate_cost(size)


class SequenceInput(Input):
    """An input of one vector for each token. A family that supports it declares `max_tokens`."""

    disabled_value = "none"
    uses_tokenizer = True
    # The hyperparameter whose value names the source of the word vectors.
    source_hyperparameter: str

    def get_tokens(self, features: FeaturePipeline, config: TrialConfig) -> Tokens:
        """Return the token vectors of every post under `config`."""
        raise NotImplementedError


def is_column_empty(posts: pd.DataFrame, column: str) -> bool:
    """Return whether `posts` has `column` with only missing values or empty strings in it."""
    return column in posts and bool((posts[column].isna() | posts[column].eq("")).all())
