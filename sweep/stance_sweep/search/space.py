"""A search space: the distribution of each hyperparameter, and the configs that they generate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import DISABLED_VALUES, Params, Value
from stance_sweep.data.splits import Splitter
from stance_sweep.features.inputs.base import Input
from stance_sweep.search.distributions import Choice, Distribution
from stance_sweep.training.declarations import Declarations

# The name under which the choice among `named_configs` is sampled.
NAMED_CONFIG_KEY = "system"


@dataclass(frozen=True)
class SearchSpace:
    """The `distributions` by hyperparameter. One that is absent takes its default.

    `named_configs` are sets of fixed values; if there are any, each trial takes one of them.
    `initial_trials` are the values of the first trials.
    """

    name: str
    distributions: Mapping[str, Distribution]
    named_configs: Mapping[str, Params] = field(default_factory=dict)
    declarations: Declarations = field(default_factory=Declarations)
    is_preset: bool = False
    metric: str | None = None
    initial_trials: Sequence[Params] = ()

    @property
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return self.declarations.hyperparameters

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.get_bounds("split")[0], self.get_bounds("split_seed")[0])

    @property
    def enabled_hyperparameters(self) -> set[str]:
        """The hyperparameters that some trial may enable."""
        disabled_values = set(DISABLED_VALUES)
        return {
            name for name in self.hyperparameters if set(self.get_bounds(name)) - disabled_values
        }

    @property
    def enabled_inputs(self) -> list[Input]:
        """The inputs that some trial may enable."""
        enabled_names = self.enabled_hyperparameters
        inputs = self.declarations.components.all_inputs
        return [input_ for input_ in inputs if enabled_names.intersection(input_.switches)]

    @property
    def modalities(self) -> set[str]:
        return {input_.modality for input_ in self.enabled_inputs if input_.modality}

    @property
    def values(self) -> set[Value]:
        """The bounds of all hyperparameters."""
        return {value for name in self.hyperparameters for value in self.get_bounds(name)}

    @cached_property
    def varying_distributions(self) -> dict[str, Distribution]:
        """The hyperparameters that differ between trials, by sampling or by named config."""
        distributions = {name: self.get_distribution(name) for name in self.hyperparameters}
        for name in {name for config in self.named_configs.values() for name in config}:
            default = distributions[name].extremes[0]
            values = (config.get(name, default) for config in self.named_configs.values())
            distributions[name] = Choice(tuple(dict.fromkeys(values)))
        return {name: value for name, value in distributions.items() if value.varies}

    @property
    def max_tokens(self) -> int:
        return int(max(self.get_distribution("max_tokens").extremes))

    def pin_revisions(self) -> SearchSpace:
        """Return the space with a commit for each Hugging Face model that it can use."""
        return replace(self, declarations=self.declarations.pin_revisions(self.values))

    def get_bounds(self, name: str) -> tuple:
        """Return the named configs' values for `name`, then its choices or its range's ends."""
        fixed_values = [config[name] for config in self.named_configs.values() if name in config]
        return (*fixed_values, *self.get_distribution(name).extremes)

    def get_distribution(self, name: str) -> Distribution:
        if name == NAMED_CONFIG_KEY:
            return Choice(tuple(self.named_configs))
        return self.distributions.get(name) or Choice((self.hyperparameters[name].default,))

    def resolve_params(self, choose_value: Callable[[str, Distribution], Any]) -> dict[str, Any]:
        """Return the hyperparameters that apply, calling `choose_value` for each that varies."""
        fixed_values: Params = {}
        if self.named_configs:
            config_name = choose_value(NAMED_CONFIG_KEY, self.get_distribution(NAMED_CONFIG_KEY))
            fixed_values = self.named_configs[config_name]
        params: dict[str, Any] = {}
        for name, hyperparameter in self.hyperparameters.items():
            if hyperparameter.applies(params):
                distribution = self.get_distribution(name)
                if distribution.varies:
                    value = choose_value(name, distribution)
                else:
                    value = distribution.extremes[0]
                params[name] = fixed_values.get(name, value)
        return params

    def resolve_with_values(self, values: Params) -> dict[str, Any]:
        """Resolve each varying hyperparameter to its entry in `values`, or to its first value."""
        return self.resolve_params(
            lambda name, distribution: values.get(name, distribution.extremes[0])
        )

    def get_initial_params(self) -> list[dict[str, Any]]:
        """Resolve `initial_trials`, ignoring values that the distributions do not allow.

        A trial is dropped entirely if such a value is a pretrained encoder.
        """
        pretrained = self.declarations.components.pretrained
        initial_params = []
        for values in self.initial_trials:
            allowed = {
                name: value
                for name, value in values.items()
                if self.get_distribution(name).allows_value(value)
            }
            if not any(values[name] in pretrained for name in values.keys() - allowed.keys()):
                initial_params.append(self.resolve_with_values(allowed))
        return initial_params

    def iterate_grid(self, fixed_values: Params | None = None) -> Iterator[dict[str, Any]]:
        """Yield every resolution that has `fixed_values`, lazily and in a fixed order."""
        values = dict(fixed_values or {})
        open_names = []

        def choose_value(name: str, distribution: Distribution) -> Any:
            if name not in values:
                open_names.append(name)
            return values.get(name, distribution.extremes[0])

        params = self.resolve_params(choose_value)
        if not open_names:
            yield params
            return
        for value in self.get_distribution(open_names[0]).values:
            yield from self.iterate_grid({**values, open_names[0]: value})

    def to_dict(self) -> dict[str, Any]:
        """Return every hyperparameter's distribution as JSON, for the study's record."""
        return {name: self.get_distribution(name).to_json() for name in self.hyperparameters}
