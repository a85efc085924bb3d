from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from builders import LABELS
from in_process import RecordingObserver
from stance_sweep import Study, UserError, load_data, sweep
from stance_sweep.analysis.performance_summary import PerformanceSummary
from stance_sweep.data.readers.load import load_corpus, reload_verbatim

pytestmark = pytest.mark.slow

SPACE = {"head": "linear", "use_unigram": True}
POSTS = pd.DataFrame(
    {
        "text": [f"post{row} word{row % 3}" for row in range(120)],
        "target": [f"target{row // 30}" for row in range(120)],
        "label": LABELS * 40,
    }
)


def load_with_new_test_targets():
    corpus = load_data(POSTS)
    return replace(corpus, test=corpus.train.drop(columns=["label", "dev"]).assign(target="new"))


def load_with_groups():
    return load_data(POSTS.assign(thread_id=[f"thread{index}" for index in np.arange(120) // 6]))


@pytest.mark.parametrize(
    ("load_changed", "group_type"),
    [(load_with_new_test_targets, "target"), (load_with_groups, "group")],
)
def test_sweep_starts_a_new_study_when_the_split_changes(workspace, load_changed, group_type):
    observer = RecordingObserver()
    corpora = [load_data(POSTS), load_changed()] * 2
    studies = [
        sweep(corpus, SPACE, 1, workspace=workspace, confirm=False, observer=observer)
        for corpus in corpora
    ]
    assert [study.record.group_type for study in studies] == ["post", group_type] * 2
    assert [study.name for study in studies] == [
        studies[0].name,
        f"{studies[0].name}-by-{group_type}",
    ] * 2
    assert sum(line.startswith("Starting a new study") for line in observer.lines) == 1


def test_sweep_of_a_named_study_with_the_wrong_split_qualifies_its_score(workspace):
    def run_sweep(corpus):
        study = sweep(corpus, SPACE, 1, study="mine", workspace=workspace)
        return " ".join(PerformanceSummary(study.confirmation, study.record).format_lines())

    warning = "do not measure the score on new targets"
    assert warning not in run_sweep(load_data(POSTS))
    assert warning in run_sweep(load_with_new_test_targets())
    assert warning not in run_sweep(load_data(POSTS))


@pytest.mark.parametrize(("author", "is_resumed"), [("user", True), ("[deleted]", False)])
def test_sweep_of_a_study_that_read_the_data_verbatim(workspace, tmp_path, author, is_resumed):
    authors = [author if row < 20 else f"user{row}" for row in range(len(POSTS))]
    posts = POSTS.assign(text=POSTS["text"] + " this &amp; that", user_id=authors)
    posts.to_csv(tmp_path / "train.csv", index=False)
    corpus = load_data(tmp_path / "train.csv")
    earlier = sweep(reload_verbatim(corpus), SPACE, 1, workspace=workspace)
    assert earlier.record.data_digests != corpus.digests
    assert (sweep(corpus, SPACE, 1, workspace=workspace).name == earlier.name) == is_resumed
    named = sweep(corpus, SPACE, 1, study=earlier.name, workspace=workspace)
    assert len(named.predictions()) == len(POSTS)


def test_study_that_read_an_outlier_label_verbatim_reopens(workspace, tmp_path):
    path = tmp_path / "train.csv"
    POSTS.assign(label=[10, *[1, 2] * 59, 1]).to_csv(path, index=False)
    name = sweep(load_corpus(path, verbatim=True), SPACE, 1, workspace=workspace).name
    assert len(Study(name, workspace).predictions()) == len(POSTS)
    assert sweep(path, SPACE, 1, study=name, workspace=workspace).name == name
    for other_name in (None, "new"):
        with pytest.raises(UserError, match="'10' \\(1x\\)"):
            sweep(path, SPACE, 1, study=other_name, workspace=workspace)
