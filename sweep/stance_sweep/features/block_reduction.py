"""PCA of feature blocks, for models that need a dense input."""

from dataclasses import dataclass

import numpy as np

from stance_sweep.core.arrays import Array, Arrays, compute_digest
from stance_sweep.features import pca
from stance_sweep.features.inputs.blocks import BlockInput, get_block
from stance_sweep.features.pipeline import FeaturePipeline

# The typical L2 norm of a post's PCA vector.
_PCA_NORM = 10.0
# A single block's PCA is cached with a multiple of this many components, and serves smaller counts.
_COMPONENT_STEP = 160


@dataclass(frozen=True)
class BlockReducer:
    features: FeaturePipeline
    clean: bool

    def compute_exact_pca(self, names: list[str], component_count: int) -> Array:
        """Return [posts, components]: the PCA of the blocks in `names`, taken together."""

        def fit_state() -> Arrays:
            state = self._fit_pca(names, component_count)
            if not self.features.training.is_final:
                return state
            # The dual form needs every training post's terms, which a saved model must not hold.
            return pca.convert_to_loadings(state, self._get_training_rows(names))

        state_name = f"pca {compute_digest(names, component_count, self.clean)}"
        state = self.features.store.get_or_fit(state_name, fit_state)
        return _rescale_components(self._compute_scores(names, state), state["spread"])

    def compute_approximate_pca(self, names: list[str], component_count: int) -> Array:
        """Approximate `compute_exact_pca` by merging the cached PCAs of the single blocks."""
        rounded_count = component_count + -component_count % _COMPONENT_STEP
        block_pcas = [self._get_block_pca(name, rounded_count) for name in names]
        row_indices = self.features.training.row_indices
        return _rescale_components(*pca.merge_pcas(block_pcas, row_indices, component_count))

    def _get_block_pca(self, name: str, component_count: int) -> Arrays:
        def fit_state() -> Arrays:
            state = self._fit_pca([name], component_count)
            scores = self._compute_scores([name], state)
            return {"scores": scores.T.copy(), "spread": state["spread"]}

        block_input = self._get_input(name)
        block_key = block_input.get_cache_key(self.features, **block_input.get_params(self.clean))
        key = [block_key, component_count]
        return self.features.store.get_or_fit(f"components {key}", fit_state, key)

    def _fit_pca(self, names: list[str], component_count: int) -> Arrays:
        blocks = [
            self._get_input(name).get_training_block(self.features, self.clean) for name in names
        ]
        return pca.fit_pca(blocks, component_count)

    def _compute_scores(self, names: list[str], state: Arrays) -> Array:
        matrices = [get_block(self.features, name, self.clean) for name in names]
        if "loadings" in state:
            return pca.apply_loadings(state, matrices)
        return pca.apply_pca(state, self._get_training_rows(names), matrices)

    def _get_training_rows(self, names: list[str]) -> list:
        inputs = map(self._get_input, names)
        return [input_.get_training_rows(self.features, self.clean) for input_ in inputs]

    def _get_input(self, name: str) -> BlockInput:
        return BlockInput(name, self.features.components.blocks[name])


def _rescale_components(scores: Array, standard_deviations: Array) -> Array:
    """Scale `scores` so that a narrow block's few large components do not dominate."""
    target_deviations = np.sqrt(standard_deviations)
    norm = min(_PCA_NORM, len(standard_deviations) ** 0.5)
    current_norm = max(np.linalg.norm(target_deviations), 1e-12)
    return scores * (target_deviations / standard_deviations * norm / current_norm)
