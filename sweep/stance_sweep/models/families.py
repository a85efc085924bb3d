"""The model families, by the value of the `head` hyperparameter. The first is the default."""

from stance_sweep.core.records import Params, TrialConfig
from stance_sweep.models.components import Components
from stance_sweep.models.family import ModelFamily
from stance_sweep.models.finetuning.family import FineTuningFamily
from stance_sweep.models.kernel import KernelFamily
from stance_sweep.models.linear import LinearFamily
from stance_sweep.models.neural.family import NetworkFamily

FAMILIES: dict[str, type[ModelFamily]] = {
    "mlp": NetworkFamily,
    "linear": LinearFamily,
    "kernel": KernelFamily,
    "finetune": FineTuningFamily,
}
# The family of the baseline, which every selected ensemble is compared with.
BASELINE_FAMILY = "linear"


def get_family(config: TrialConfig | Params, components: Components) -> ModelFamily:
    return FAMILIES[config["head"]](components)
