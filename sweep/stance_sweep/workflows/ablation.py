"""Cross-validate one trial without each of its inputs."""

from stance_sweep.analysis.ablation import Ablation, compute_ablations
from stance_sweep.core.records import Trial, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.execution.resources import Resources
from stance_sweep.features.cache import Cache
from stance_sweep.progress import Observer
from stance_sweep.storage.study import StudyStore
from stance_sweep.training.declarations import Declarations
from stance_sweep.workflows.cross_validation import CrossValidator
from stance_sweep.workflows.studies.resume import open_study_executor


def run_ablation(
    store: StudyStore,
    corpus: Corpus,
    cache: Cache | None,
    resources: Resources,
    trial: Trial,
    observer: Observer,
) -> list[Ablation]:
    """Compare `trial` with each ablated variant. The folds choose each variant's epoch count."""
    with open_study_executor(store, corpus, cache, resources, observer) as executor:
        declarations = executor.context.declarations
        config = declarations.build_config(trial.config.params)
        configs = {f"trial {trial.number}": config, **list_ablated_configs(config, declarations)}
        validator = CrossValidator(executor, store)
        members = [validator.make_member(config, name) for name, config in configs.items()]
        validator.prepare_features(members)
        validator.begin_progress("Cross-validating", members)
        validator.run_folds(members)
        return compute_ablations(list(map(validator.build_model, members)), validator.rows)


def list_ablated_configs(config: TrialConfig, declarations: Declarations) -> dict[str, TrialConfig]:
    """Return the distinct trainable variants of `config`, by the name of the removed input."""
    components = declarations.components
    variants: dict[str, TrialConfig] = {}
    for name, overrides in components.get_ablations().items():
        variant = declarations.build_config({**config.params, **overrides})
        is_distinct = variant not in (config, *variants.values())
        if is_distinct and components.get_modalities(variant.params):
            variants[name] = variant
    return variants
