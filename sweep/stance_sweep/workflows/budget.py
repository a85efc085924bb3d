"""Plan the work of `auto`, including its final model, so that it fits in a number of minutes."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

from stance_sweep.core.errors import UserError
from stance_sweep.core.records import Trial, TrialConfig
from stance_sweep.ensemble.unfinished import UnfinishedWork
from stance_sweep.features.dependencies import FeatureDependency
from stance_sweep.features.hub import download_encoder
from stance_sweep.features.inputs.pretrained import FrozenEncoderInput
from stance_sweep.progress import Observer
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.study_record import INPUTS_EXCLUDED_FROM_AUTO
from stance_sweep.training.costs import CostModel, FoldCost
from stance_sweep.training.declarations import Declarations
from stance_sweep.workflows.unfinished import MORE_MINUTES_STEP

# More trials do not improve the selected ensemble, so a small corpus finishes early.
MAX_TRIALS_PER_MINUTE = 16
MAX_TRIALS_PER_INPUT_SET = 8
MAX_AUTO_TRIALS = 400
# The largest fraction of the budget for pretrained encoders, including downloads and test posts.
ENCODING_FRACTION = 0.5
# The fraction of the workers' remaining time for trials and their folds. The rest is for the final
# model, and for machines that are slower than the cost model assumes.
SEARCH_FRACTION = 0.45
# The largest fractions of the search time for one trial.
MAX_FEATURES_FRACTION = 0.35
MAX_TRAINING_FRACTION = 0.04
MAX_INITIAL_TRAINING_FRACTION = 0.4
# When each stage stops starting jobs, as a fraction of the time that remains when trials start.
TRIALS_DEADLINE = 0.4
FOLDS_DEADLINE = 0.6
FALLBACKS_DEADLINE = 0.7
# A trial trains on five folds and on the validation split.
_VALIDATION_FACTOR = 1.2
_MAX_MINUTES = 1e6


class TimeBudget:
    """`minutes` of wall time, counted from the `time.monotonic` value `start_time`.

    `encoder_reasons` maps an encoder's name to what is reported if no trial uses that encoder.
    """

    def __init__(self, minutes: float, start_time: float) -> None:
        is_number = isinstance(minutes, Real)
        if not (is_number and 0 < minutes <= _MAX_MINUTES):
            raise UserError(f"minutes must be a number above 0, not {minutes!r}.")
        self.minutes = minutes
        self.start_time = start_time
        self.encoder_reasons: dict[str, UnfinishedWork] = {}
        self._encodings: set[FeatureDependency] = set()
        self._encoder_seconds = 0.0  # measured downloads plus estimated encoding
        self._test_encoding_seconds = 0.0
        self._setup_seconds = 0.0

    def start_trials(self) -> None:
        """Base the deadlines on the measured time of downloads, encoding and features."""
        self._setup_seconds = time.monotonic() - self.start_time

    def has_time(self, deadline: float) -> bool:
        """Return whether `deadline`, a fraction of the time after `start_trials`, is ahead."""
        remaining = max(60 * self.minutes - self._setup_seconds - self._test_encoding_seconds, 0)
        return time.monotonic() < self.start_time + self._setup_seconds + remaining * deadline

    def select_encoders(
        self,
        space: SearchSpace,
        costs: CostModel,
        worker_count: int,
        test_ratio: float,
        observer: Observer,
    ) -> SearchSpace:
        """Pin, for each frozen encoder input, the first encoder that fits and can be downloaded.

        `test_ratio` is the number of test posts divided by the number of labelled posts.
        """
        declarations = space.declarations
        inputs = declarations.components.all_inputs
        input_names = [input_.name for input_ in inputs if isinstance(input_, FrozenEncoderInput)]
        # The pair encoder, which is declared last, has priority.
        for input_name in reversed(input_names):
            required_minutes: dict[str, int] = {}
            for name in filter(
                declarations.components.pretrained.get, space.get_bounds(input_name)
            ):
                params = {input_name: name, "hypothesis": space.get_bounds("hypothesis")[0]}
                dependencies = costs.get_dependencies(declarations.build_config(params))
                encodings = {dependency for dependency in dependencies if dependency.is_encoding}
                labelled_seconds = costs.estimate_preparation_seconds(encodings) / worker_count
                seconds = labelled_seconds * (1 + test_ratio)
                pinned = declarations
                if self._get_required_minutes(seconds) <= self.minutes:
                    try:
                        pinned = self._download_encoder(name, declarations, observer)
                    except UserError as error:
                        cause = str(error).splitlines()[0]
                        observer.say(f"Left out {name}: {cause}")
                        self._set_encoder_reason(
                            name,
                            f"The {input_name} encoder {name} could not be loaded: {cause}",
                            "Repeat auto once it can be downloaded.",
                        )
                        continue
                # Check again, since the download can use up the encoders' time.
                if (minutes := self._get_required_minutes(seconds)) > self.minutes:
                    required_minutes[name] = math.ceil(minutes)
                    observer.say(
                        f"Left out {name}: it needs --minutes {math.ceil(minutes)} or more."
                    )
                    continue
                declarations = pinned
                self._encodings |= encodings
                self._encoder_seconds += seconds
                self._test_encoding_seconds += seconds - labelled_seconds
                reason = f"There was no time for a trial with the {input_name} encoder {name}."
                self._set_encoder_reason(name, reason, MORE_MINUTES_STEP)
                break
            if required_minutes:
                name = min(required_minutes, key=required_minutes.__getitem__)
                self._set_encoder_reason(
                    name,
                    f"There was no time for the {input_name} encoder {name} in this run.",
                    f"Repeat auto with --minutes {required_minutes[name]} or more.",
                )
        return replace(space, declarations=declarations)

    def sample_trials(
        self, sampler: Sampler, stored_trials: Sequence[Trial], costs: CostModel, worker_count: int
    ) -> list[Trial]:
        """Sample as many new trials as can be cross-validated, skipping the expensive ones."""
        space = sampler.space
        pretrained = space.declarations.components.pretrained
        initial_params = space.get_initial_params()
        remaining_seconds = max(60 * self.minutes - self._encoder_seconds, 0)
        search_seconds = remaining_seconds * worker_count * SEARCH_FRACTION
        max_feature_seconds = MAX_FEATURES_FRACTION * search_seconds
        planned = [costs.estimate_fold(trial.config) for trial in stored_trials]
        planned_seconds = 0.0

        def estimate_seconds(fold_costs: list[FoldCost]) -> float:
            dependencies = set().union(*(cost.dependencies for cost in fold_costs))
            preparation_seconds = costs.estimate_preparation_seconds(dependencies - self._encodings)
            fold_seconds = costs.estimate_cross_validation_seconds(fold_costs)
            return preparation_seconds + _VALIDATION_FACTOR * fold_seconds

        def is_usable(config: TrialConfig) -> bool:
            # A resumed study keeps its stored space, which can have the excluded inputs.
            if any(map(config.is_enabled, INPUTS_EXCLUDED_FROM_AUTO)):
                return False
            return all(pretrained[name].key for name in pretrained.keys() & config.params.values())

        def is_affordable(config: TrialConfig) -> bool:
            cost = costs.estimate_fold(config)
            training_seconds = estimate_seconds([FoldCost(cost.training_seconds, set())])
            feature_seconds = (
                estimate_seconds([*planned, FoldCost(0, cost.dependencies)]) - planned_seconds
            )
            is_initial = config.params in initial_params
            fraction = MAX_INITIAL_TRAINING_FRACTION if is_initial else MAX_TRAINING_FRACTION
            return (
                is_usable(config)
                and training_seconds <= fraction * search_seconds
                and feature_seconds <= max_feature_seconds
                and planned_seconds + training_seconds + feature_seconds <= search_seconds
            )

        def has_affordable_features(config: TrialConfig) -> bool:
            dependencies = costs.get_dependencies(config) - self._encodings
            seconds = costs.estimate_preparation_seconds(dependencies)
            return is_usable(config) and seconds <= max_feature_seconds

        def needs_no_embeddings(config: TrialConfig) -> bool:
            dependencies = costs.get_dependencies(config) - self._encodings
            needs_encoding = any(dependency.is_encoding for dependency in dependencies)
            return is_usable(config) and not config.is_enabled("graph") and not needs_encoding

        max_trial_count = self._get_max_trial_count(space)
        trials = []
        while sampler.trial_count < max_trial_count:
            planned_seconds = estimate_seconds(planned)
            if planned:
                trial = sampler.sample_trial(is_affordable)
            else:  # one trial runs whatever its training costs
                trial = sampler.sample_trial(has_affordable_features)
                trial = trial or sampler.sample_trial(needs_no_embeddings)
            if trial is None:
                break
            trials.append(trial)
            planned.append(costs.estimate_fold(trial.config))
        return trials

    def _get_max_trial_count(self, space: SearchSpace) -> float:
        inputs = space.declarations.components.inputs_by_switch
        optional_input_count = sum(
            name in inputs and bool(inputs[name].modality) for name in space.varying_distributions
        )
        trial_count = min(
            MAX_TRIALS_PER_MINUTE * self.minutes,
            MAX_TRIALS_PER_INPUT_SET * 2**optional_input_count,
            MAX_AUTO_TRIALS,
        )
        return max(trial_count, 1)

    def _get_required_minutes(self, encoding_seconds: float) -> float:
        return (self._encoder_seconds + encoding_seconds) / ENCODING_FRACTION / 60

    def _download_encoder(
        self, name: str, declarations: Declarations, observer: Observer
    ) -> Declarations:
        """Return `declarations` with `name` pinned. A failed download's time counts too."""
        start_time = time.monotonic()
        try:
            pinned = declarations.pin_revisions([name])
            download_encoder(pinned.components.pretrained[name], observer)
        finally:
            self._encoder_seconds += time.monotonic() - start_time
        return pinned

    def _set_encoder_reason(self, name: str, reason: str, next_step: str) -> None:
        self.encoder_reasons[name] = UnfinishedWork("encoder", reason, next_step)
