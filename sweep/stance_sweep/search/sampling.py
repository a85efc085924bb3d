"""Sampling trials with Optuna, never two that give the same model."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import optuna
from optuna.distributions import distribution_to_json

from stance_sweep.core.arrays import derive_seed
from stance_sweep.core.errors import make_unknown_name_error
from stance_sweep.core.records import Params, Trial, TrialConfig
from stance_sweep.search.space import SearchSpace
from stance_sweep.training.hyperparameters import compute_config_key

SAMPLERS = ("random", "tpe")
_MAX_TPE_ATTEMPTS = 3
_MAX_RANDOM_ATTEMPTS = 20
# With a filter, there is no grid to fall back on.
_MAX_FILTERED_ATTEMPTS = 200


def has_explicit_seeds(space: SearchSpace) -> bool:
    """Return whether `space` sets `seed`, which is otherwise derived from the trial's number."""
    return any("seed" in table for table in (space.distributions, *space.named_configs.values()))


class Sampler:
    """Samples the trials that follow `previous_trials`, the space's initial trials first.

    If `kind` is "random", a trial depends only on `seed` and on its number.
    """

    def __init__(
        self, space: SearchSpace, seed: int, kind: str, previous_trials: Iterable[Trial]
    ) -> None:
        if kind not in SAMPLERS:
            raise make_unknown_name_error("sampler", kind, SAMPLERS)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.space = space
        self.seed = seed
        self.trial_count = 0
        self._config_keys: set[str] = set()
        self._grid = space.iterate_grid()
        self._initial_params = space.get_initial_params()
        self._distribution_json = {
            name: distribution_to_json(distribution.optuna_distribution)
            for name, distribution in space.varying_distributions.items()
        }
        self._has_explicit_seeds = has_explicit_seeds(space)
        self._tpe_study = optuna.create_study(direction="maximize") if kind == "tpe" else None
        for trial in previous_trials:
            self._config_keys.add(self._compute_key(trial.config.params))
            self.trial_count += 1
            if trial.scores:
                self.record_score(trial.config, trial.score)

    @property
    def is_adaptive(self) -> bool:
        return self._tpe_study is not None

    def sample_trial(self, accept: Callable[[TrialConfig], bool] | None = None) -> Trial | None:
        """Return the next trial, or None if the space is exhausted or `accept` rejects all."""
        components = self.space.declarations.components
        for params in self._generate_candidates(is_filtered=accept is not None):
            key = self._compute_key(params)
            if key in self._config_keys or not components.get_modalities(params):
                continue
            if accept and not accept(TrialConfig(params)):
                continue
            self._config_keys.add(key)
            number = self.trial_count
            self.trial_count += 1
            if not self._has_explicit_seeds:
                params["seed"] = derive_seed(self.seed, number)
            return Trial(number, "WAITING", TrialConfig(params))
        return None

    def record_score(self, config: TrialConfig, score: float) -> None:
        """Give an adaptive sampler the `score` of `config`."""
        if self._tpe_study:
            params = self._get_varying_params(config)
            distributions = {
                name: self.space.varying_distributions[name].optuna_distribution for name in params
            }
            self._tpe_study.add_trial(
                optuna.trial.create_trial(params=params, distributions=distributions, value=score)
            )

    def to_optuna_params(self, config: TrialConfig) -> dict[str, tuple[float, str]]:
        """Return each varying hyperparameter's internal value and distribution as JSON."""
        distributions = self.space.varying_distributions
        return {
            name: (
                distributions[name].optuna_distribution.to_internal_repr(value),
                self._distribution_json[name],
            )
            for name, value in self._get_varying_params(config).items()
        }

    def _get_varying_params(self, config: TrialConfig) -> dict[str, Any]:
        names = self.space.varying_distributions
        return {name: config[name] for name in names if name in config.params}

    def _compute_key(self, params: Params) -> str:
        if not self._has_explicit_seeds:
            params = {**params, "seed": 0}
        return compute_config_key(params, self.space.declarations.components)

    def _generate_candidates(self, is_filtered: bool) -> Iterator[dict[str, Any]]:
        yield from map(dict, self._initial_params)
        seed = derive_seed("draw", self.seed, self.trial_count)
        if self._tpe_study:
            self._tpe_study.sampler = optuna.samplers.TPESampler(seed=seed)
            for _ in range(_MAX_TPE_ATTEMPTS):
                yield self._suggest_params(self._tpe_study)
        random_study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        for _ in range(_MAX_FILTERED_ATTEMPTS if is_filtered else _MAX_RANDOM_ATTEMPTS):
            yield self._suggest_params(random_study)
        if not is_filtered:
            # All random configs were duplicates, so continue along the grid. `yield from` would
            # close the shared iterator together with this generator.
            for params in self._grid:  # noqa: UP028
                yield params

    def _suggest_params(self, study: optuna.Study) -> dict[str, Any]:
        trial = study.ask()
        with warnings.catch_warnings(action="ignore"):
            params = self.space.resolve_params(
                lambda name, distribution: distribution.suggest_value(trial, name)
            )
        # Samplers ignore failed trials. The result arrives through `record_score`.
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return params
