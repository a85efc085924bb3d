"""Grouping of trials that share work at low fidelity."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

from stance_sweep.core.records import Trial
from stance_sweep.models.components import Components
from stance_sweep.models.families import get_family

# A group is one job. The limit spreads a long sweep over the workers and bounds what a kill loses.
MAX_GROUP_SIZE = 128


def group_for_screening(trials: Iterable[Trial], components: Components) -> list[list[Trial]]:
    """Group `trials` by screening key. A trial that shares no work is a group of one.

    Groups are stored whole, so the trials that remain after a kill fall into the same groups.
    """
    trials_by_key: dict[Hashable, list[Trial]] = defaultdict(list)
    for trial in trials:
        key = get_family(trial.config, components).get_screening_key(trial.config)
        trials_by_key[trial.number if key is None else (trial.config["head"], key)].append(trial)
    groups = []
    for members in trials_by_key.values():
        # A remainder of one trial, which would share no work, joins the last group.
        starts = range(0, max(len(members) - 1, 1), MAX_GROUP_SIZE)
        groups += [members[start:end] for start, end in pairwise([*starts, len(members)])]
    return groups
