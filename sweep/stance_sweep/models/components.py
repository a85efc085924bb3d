"""The named components that a search space can choose from: the built-in ones and its plugins'."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

from stance_sweep.core.records import Params, Value
from stance_sweep.core.registry import Registry
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.fallbacks import Fallback
from stance_sweep.features.inputs.base import Input, Modality, SequenceInput
from stance_sweep.features.inputs.registry import INPUTS, InputRegistry, list_inputs
from stance_sweep.models.neural.encoders import ENCODERS, Encoder


@dataclass(frozen=True, eq=False)
class Components(FeatureComponents):
    """The registries, and queries on the inputs. Query only after all plugins have run."""

    inputs: InputRegistry = field(default_factory=INPUTS.copy)
    encoders: Registry[Encoder] = field(default_factory=ENCODERS.copy)

    @cached_property
    def all_inputs(self) -> list[Input]:
        """The blocks as inputs, and then `inputs`."""
        return list_inputs(self.blocks, self.inputs)

    @cached_property
    def inputs_by_switch(self) -> dict[str, Input]:
        """Each input, under every hyperparameter that enables it."""
        return {name: input_ for input_ in self.all_inputs for name in input_.switches}

    @cached_property
    def fallbacks(self) -> dict[str, Fallback]:
        """The inputs' fallbacks, by name."""
        fallbacks = (input_.fallback for input_ in self.all_inputs)
        return {fallback.name: fallback for fallback in fallbacks if fallback}

    def get_inputs[T: Input](self, input_type: type[T]) -> list[T]:
        return [input_ for input_ in self.all_inputs if isinstance(input_, input_type)]

    def get_enabled_inputs(self, params: Params) -> list[Input]:
        return [input_ for input_ in self.all_inputs if input_.is_enabled(params)]

    def get_modalities(self, params: Params) -> set[str]:
        """Return the modalities that `params` enable. With none, no model can be trained."""
        return {input_.modality for input_ in self.get_enabled_inputs(params) if input_.modality}

    def get_disabling_params(self, should_disable: Callable[[Input], bool]) -> dict[str, Value]:
        """Return the overrides that disable every input for which `should_disable` is true."""
        return {
            name: input_.disabled_value
            for name, input_ in self.inputs_by_switch.items()
            if should_disable(input_)
        }

    def get_ablations(self) -> dict[str, dict[str, Value]]:
        """Return the overrides of each ablation, by its name, with the text inputs first."""
        modalities = [*get_args(Modality.__value__), None]

        def get_sort_key(input_: Input) -> tuple[int, bool]:
            return modalities.index(input_.modality), not isinstance(input_, SequenceInput)

        ablations: dict[str, dict[str, Value]] = {}
        for input_ in sorted(self.all_inputs, key=get_sort_key):
            if input_.ablation_name:
                overrides = dict.fromkeys(input_.switches, input_.disabled_value)
                ablations.setdefault(input_.ablation_name, {}).update(overrides)
        without_graph = self.get_disabling_params(lambda input_: input_.modality == "graph")
        return ablations | {"social features": without_graph}
