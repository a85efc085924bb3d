"""The selected ensemble: its members, and how their probabilities are combined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stance_sweep.core.arrays import Array, compute_digest
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.missing_inputs import NO_MISSING_INPUTS, MissingInputs, sort_input_names
from stance_sweep.core.records import TrialConfig


@dataclass(frozen=True)
class Member:
    """One model of an ensemble.

    Attributes:
        config: Its hyperparameters.
        epochs: How long it trains. If None, early stopping on the validation split decides.
        weight: Its weight in the ensemble's average.
        origin: Its name for the user, such as "trial 12".
        inverse_temperature: The temperature scaling of its probabilities before averaging.
    """

    config: TrialConfig
    epochs: int | None = None
    weight: float = 1.0
    origin: str = ""
    inverse_temperature: float = 1.0

    @property
    def key(self) -> str:
        """A digest that is equal for members which train identically."""
        return compute_digest(self.config.fingerprint, self.epochs)

    def to_dict(self) -> dict[str, Any]:
        return _drop_none_values(
            {
                "epochs": self.epochs,
                "weight": self.weight,
                "origin": self.origin,
                "sharpness": self.inverse_temperature,
                "space": {**self.config.params},
            }
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Member:
        return cls(
            config=TrialConfig(stored["space"]),
            epochs=stored.get("epochs"),
            weight=stored["weight"],
            origin=stored.get("origin", ""),
            inverse_temperature=stored.get("sharpness", 1.0),
        )


@dataclass(frozen=True)
class Ensemble:
    """A weighted average of `members`, with optional stacking and class weights.

    Attributes:
        stacking_weights: The meta-learner, which maps `build_stacking_features` to an offset on
            each class's logit.
        class_weights: Factors on the probabilities, which adapt the predicted label to the metric.
    """

    members: tuple[Member, ...]
    stacking_weights: list[list[float]] | None = None
    class_weights: list[float] | None = None

    @property
    def pools_authors(self) -> bool:
        """Whether the meta-learner reads an author's other posts."""
        if self.stacking_weights is None:
            return False
        feature_count = len(self.stacking_weights)
        class_count = len(self.stacking_weights[0])
        return feature_count > class_count + 1

    @property
    def fingerprint(self) -> str:
        """A digest of the members' configs, epochs and weights, and of how they are combined."""
        return compute_digest(self.to_dict())

    def compute_probabilities(self, probabilities: Sequence[Array], authors: Authorship) -> Array:
        """Combine the members' temperature-scaled `probabilities`, without the class weights."""
        combined = np.average(probabilities, 0, [member.weight for member in self.members])
        if self.stacking_weights:
            features = build_stacking_features(combined, authors if self.pools_authors else None)
            logits = features[:, : combined.shape[1]] + features @ self.stacking_weights
            combined = np.exp(logits - logits.max(1, keepdims=True)) * (combined > 0)
        return normalize_sum(combined)

    def apply_class_weights(self, probabilities: Array) -> Array:
        """Return the decision scores for `probabilities`. Their argmax is the predicted label."""
        return normalize_sum(probabilities * (self.class_weights or 1))

    def compute_scores(self, probabilities: Sequence[Array], authors: Authorship) -> Array:
        """Return the decision scores for the members' temperature-scaled `probabilities`."""
        return self.apply_class_weights(self.compute_probabilities(probabilities, authors))

    def replace_configs(self, configs: Sequence[TrialConfig]) -> Ensemble:
        """Return a copy whose members have `configs`, in order."""
        members = (
            replace(member, config=config)
            for member, config in zip(self.members, configs, strict=True)
        )
        return replace(self, members=tuple(members))

    def to_dict(self) -> dict[str, Any]:
        return _drop_none_values(
            {
                "members": [member.to_dict() for member in self.members],
                "correction": self.stacking_weights,
                "class_weights": self.class_weights,
            }
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Ensemble:
        return cls(
            members=tuple(map(Member.from_dict, stored["members"])),
            stacking_weights=stored.get("correction"),
            class_weights=stored.get("class_weights"),
        )


@dataclass(frozen=True)
class SelectedEnsemble:
    """The main ensemble, and a fallback ensemble for each missing-input pattern."""

    by_missing_inputs: Mapping[MissingInputs, Ensemble]

    @property
    def ensemble(self) -> Ensemble:
        """The main ensemble, for posts that have every input."""
        return self.by_missing_inputs[NO_MISSING_INPUTS]

    @property
    def members(self) -> list[Member]:
        """The distinct members of all the ensembles."""
        ensembles = self.by_missing_inputs.values()
        by_key = {member.key: member for ensemble in ensembles for member in ensemble.members}
        return list(by_key.values())

    def to_dict(self) -> dict[str, Any]:
        fallbacks = [
            {"case": sort_input_names(pattern), **ensemble.to_dict()}
            for pattern, ensemble in self.by_missing_inputs.items()
            if pattern
        ]
        return self.ensemble.to_dict() | {"fallbacks": fallbacks}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> SelectedEnsemble:
        ensembles = {NO_MISSING_INPUTS: Ensemble.from_dict(stored)}
        for fallback in stored.get("fallbacks", []):
            ensembles[frozenset(fallback["case"])] = Ensemble.from_dict(fallback)
        return cls(ensembles)


def normalize_sum(values: Array) -> Array:
    """Scale `values` so that they sum to 1 along the last axis."""
    return values / values.sum(-1, keepdims=True)


def scale_temperature(probabilities: Array, inverse_temperature: float) -> Array:
    """Multiply the logits of `probabilities` by `inverse_temperature`."""
    return normalize_sum(probabilities**inverse_temperature)


def build_stacking_features(probabilities: Array, authors: Authorship | None) -> Array:
    """Return the centred logits, their mean over other posts if given `authors`, and a constant."""
    logits = np.log(probabilities + 1e-3)
    logits -= logits.mean(1, keepdims=True)
    other_post_logits = [authors.average_other_posts(logits)] if authors else []
    return np.column_stack([logits, *other_post_logits, np.ones(len(logits))])


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without its None entries, which TOML cannot represent."""
    return {name: value for name, value in values.items() if value is not None}
