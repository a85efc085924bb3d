import pytest

from stance_sweep.analysis.performance_summary import describe_ensemble
from stance_sweep.core.records import TrialConfig
from stance_sweep.ensemble.selected_ensemble import Ensemble, Member


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"trial 3": 1}, "trial 3"),
        ({"trial 12": 0.5, "trial 3": 0.5}, "uniform average of trials 3 and 12"),
        ({"trial 3": 0.5, "a baseline": 0.5}, "uniform average of trial 3 and a baseline"),
        ({"trial 3": 0.4, "trial 7": 0.6}, "weighted average of trial 7 (60%) and trial 3 (40%)"),
    ],
)
def test_describe_ensemble_names_members_and_weights(weights, expected):
    members = tuple(
        Member(TrialConfig({}), weight=weight, origin=origin) for origin, weight in weights.items()
    )
    assert describe_ensemble(Ensemble(members)) == expected
    ensemble = Ensemble(members, stacking_weights=[[1.0]], class_weights=[1.0])
    assert describe_ensemble(ensemble) == f"{expected}, with stacking and class weights"
