import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from stance_sweep import UserError
from stance_sweep.core.classes import STANCES, Classes
from stance_sweep.core.metrics import Metric

RUMOURS = Classes(("comment", "deny", "query", "support"))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1))
def test_compute_scores_matches_scikit_learn(pairs):
    gold, predicted_labels = np.array(pairs).T
    class_f1 = f1_score(gold, predicted_labels, labels=[0, 1, 2], average=None, zero_division=0)
    scores = Metric.from_classes(STANCES).compute_scores(gold, predicted_labels)
    assert [scores[f"f1_{name}"] for name in ("against", "favor", "none")] == pytest.approx(
        class_f1
    )
    assert scores["f_avg"] == pytest.approx(class_f1[:2].mean())
    assert scores["accuracy"] == pytest.approx(accuracy_score(gold, predicted_labels))
    macro = f1_score(gold, predicted_labels, average="macro")
    assert (
        scores["macro_f1"]
        == pytest.approx(macro)
        == Metric.from_classes(RUMOURS)(gold, predicted_labels)
    )


def test_from_classes_allows_f_avg_only_for_stances():
    assert Metric.from_classes(STANCES).name == "f_avg"
    assert Metric.from_classes(RUMOURS).name == "macro_f1"
    with pytest.raises(UserError, match="Choose from: macro_f1, accuracy"):
        Metric.from_classes(RUMOURS, "f_avg")
