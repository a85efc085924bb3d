"""The values and attributes that Optuna and its dashboard show for one study's trials."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from stance_sweep.core.records import DISABLED_VALUES, Trial
from stance_sweep.ensemble.selection_result import CrossValidatedTrial
from stance_sweep.storage import optuna_tables
from stance_sweep.storage.optuna_tables import OptunaParams


class OptunaView:
    """Mirrors trials into Optuna's study `study_id`.

    `varying` names the hyperparameters that the space searches. `ranking` is None before model
    selection; afterwards only the trials in it are feasible, with their cross-validated scores.
    """

    def __init__(
        self,
        connection: Connection,
        study_id: int,
        varying: Sequence[str],
        ranking: Sequence[CrossValidatedTrial] | None,
    ) -> None:
        optuna_tables.require_known_schema(connection)
        self.study_id = study_id
        self._varying = varying
        self._ranking = None if ranking is None else {entry.number: entry for entry in ranking}
        self._trial_ids = optuna_tables.get_trial_ids(connection, study_id)

    def add_trial(self, connection: Connection, number: int, params: OptunaParams) -> None:
        self._trial_ids[number] = optuna_tables.add_trial(connection, self.study_id, number, params)

    def sync_trials(self, connection: Connection, trials: Sequence[Trial]) -> None:
        """Write the `trials` that were added or finished while a rename was copying the study."""
        values = optuna_tables.get_trial_values(connection, self.study_id)
        for trial in trials:
            if is_missing := trial.number not in self._trial_ids:
                self.add_trial(connection, trial.number, {})
            if is_missing or (trial.scores and trial.number not in values):
                self.write_trial(connection, trial, [])

    def set_state(self, connection: Connection, number: int, state: str) -> None:
        optuna_tables.set_state(connection, self._trial_ids[number], state)

    def write_trial(
        self, connection: Connection, trial: Trial, learning_curve: Sequence[float]
    ) -> None:
        trial_id = self._trial_ids[trial.number]
        optuna_tables.set_state(connection, trial_id, trial.state, trial.seconds)
        optuna_tables.write_curve(connection, trial_id, learning_curve)
        self._write_result(connection, trial)
        if self._ranking is not None:
            optuna_tables.set_feasibility(connection, {trial_id: trial.number in self._ranking})

    def set_ranking(
        self,
        connection: Connection,
        trials: Sequence[Trial],
        ranking: Sequence[CrossValidatedTrial],
    ) -> None:
        previous_numbers = set(self._ranking or ())
        self._ranking = {entry.number: entry for entry in ranking}
        for number in previous_numbers.union(self._ranking):
            self._write_result(connection, trials[number])
        # `ranking` is empty if only the baseline finished. Optuna still needs a best trial.
        feasible = {
            self._trial_ids[trial.number]: trial.number in self._ranking or not ranking
            for trial in trials
            if trial.scores
        }
        optuna_tables.set_feasibility(connection, feasible)

    def update_space(
        self,
        connection: Connection,
        varying: Sequence[str],
        trials: Sequence[tuple[Trial, OptunaParams]],
    ) -> None:
        """Rewrite the parameters of `trials`, and their attribute that depends on `varying`."""
        self._varying = varying
        for trial, params in trials:
            optuna_tables.replace_params(connection, self._trial_ids[trial.number], params)
            self._write_result(connection, trial)

    def _write_result(self, connection: Connection, trial: Trial) -> None:
        value = None
        attributes = {"failure": trial.failure} if trial.failure else {}
        if trial.scores:
            cross_validated = (self._ranking or {}).get(trial.number)
            value = cross_validated.score if cross_validated else trial.score
            attributes = self._build_attributes(trial, cross_validated)
        optuna_tables.write_result(connection, self._trial_ids[trial.number], value, attributes)

    def _build_attributes(
        self, trial: Trial, cross_validated: CrossValidatedTrial | None
    ) -> dict[str, Any]:
        """Return the user attributes. Flags are integers, since the dashboard sorts no booleans."""
        fixed_params = [
            f"{name}={value}"
            for name, value in trial.config.params.items()
            if name not in (*self._varying, "seed") and value not in DISABLED_VALUES
        ]
        weight = {"weight_in_pick": round(cross_validated.weight, 3)} if cross_validated else {}
        return {
            **{name: round(score, 4) for name, score in trial.scores.items()},
            "screened": int(trial.screened),
            "cross_validated": int(bool(cross_validated)),
            **weight,
            "seconds": round(trial.seconds, 2),
            "best_epoch": trial.best_epoch,
            "seed": trial.config["seed"],
            "fixed_settings": " ".join(fixed_params),
        }
