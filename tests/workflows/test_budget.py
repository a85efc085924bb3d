"""A short budget on a busy machine, which a fake clock simulates."""

import gzip
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import text

from builders import make_labelled_frame
from in_process import RecordingObserver
from stance_sweep import Study, UserError, auto, fit, load_data, predict, sweep
from stance_sweep.core.records import Trial, TrialConfig
from stance_sweep.ensemble.candidates import CandidateQueue
from stance_sweep.progress import Observer
from stance_sweep.search.distributions import Choice
from stance_sweep.search.space_files import load_space
from stance_sweep.storage.metadata import MetadataKey, write_metadata
from stance_sweep.training.evaluator import Evaluator
from stance_sweep.workflows import budget

TEXT_SPACE = {"head": "kernel", "use_tfidf_unigram": True, "gamma": [0.5, 1, 2, 4, 8, 16, 32, 64]}
COLLECTION_INPUTS = {"post_date", "post_count"}


@pytest.fixture
def clock(monkeypatch):
    """The budget's clock. It advances only when a test adds to `now`."""
    clock = SimpleNamespace(now=0.0)
    fake_time = SimpleNamespace(monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", fake_time)
    monkeypatch.setattr("stance_sweep.api.auto_run.time", fake_time)
    return clock


@pytest.fixture
def use_space(monkeypatch, clock):
    """Replace the space that `auto` searches with a small one."""

    def use_space(table, **changes):
        space = replace(load_space(table), is_preset=True, **changes)
        monkeypatch.setattr("stance_sweep.workflows.auto.load_space", lambda _: space)

    return use_space


@pytest.fixture
def posts(small_corpus):
    return load_data(make_labelled_frame(small_corpus))


def add_delay(monkeypatch, clock, method_name, seconds):
    method = getattr(Evaluator, method_name)

    def run_slowly(*arguments):
        clock.now += seconds
        return method(*arguments)

    monkeypatch.setattr(Evaluator, method_name, run_slowly)


def get_kinds(selection):
    return [work.kind for work in selection.unfinished]


@pytest.mark.slow
def test_auto_out_of_time_takes_the_best_first_and_confirm_finishes(
    posts, workspace, tmp_path, clock, use_space, monkeypatch
):
    inputs = {"use_length": True, "use_tfidf_unigram": [False, True], "gamma": [1, 2, 4, 8]}
    # The initial trials use no words, so they score worst.
    use_space(TEXT_SPACE | inputs, initial_trials=[{"gamma": gamma} for gamma in (1.0, 2.0, 4.0)])
    add_delay(
        monkeypatch, clock, "predict_each_epoch", 18
    )  # 4 models of 5 folds before the deadline
    result = auto(posts, tmp_path / "out", 10, workspace=workspace, workers=1)
    study = result.study
    partial = study.confirmation
    best = max(study.store.get_trials(), key=lambda trial: trial.score)
    numbers = {entry.number for entry in partial.ranking}
    assert best.number in numbers and best.number > 2 and len(numbers) == 3
    assert get_kinds(partial) == ["candidates"] and not partial.complete
    [line] = study.get_leaderboard().performance_summary.unfinished_lines
    assert "5 of 8 candidates" in line and "stance-sweep confirm" in line
    assert line in study.get_leaderboard().performance_summary.format_lines()
    assert line in (tmp_path / "out/report.html").read_text()

    observer = RecordingObserver()
    final = study.confirm(observer=observer)
    assert final.complete and len(final.ranking) == 8 and final.rows == len(posts.train)
    assert final.pick != partial.pick and "outdated" in observer.lines[-1]
    predictions = predict(result.model, ["a post"])
    with pytest.raises(UserError, match="not its current selected ensemble"):
        study.report(tmp_path / "report.html", predictions=predictions)


def test_candidate_queue_scores_a_half_only_with_trials_that_the_other_half_chose():
    trials = [Trial(number, "COMPLETE", TrialConfig({})) for number in range(5)]
    orders = ([4, 3, 2, 1, 0], [3, 2, 4, 1, 0], [1, 0, 4, 3, 2])
    queue = CandidateQueue(tuple([trials[number] for number in order] for order in orders))

    def get_unbiased_halves(count):
        attempted = {trial.number for trial in queue.trials[:count]}
        return {c.trial.number: c.unbiased_halves for c in queue.get_candidates(attempted)}

    assert [trial.number for trial in queue.trials] == [4, 3, 1, 2, 0]
    assert get_unbiased_halves(2) == {4: set(), 3: set()}
    assert get_unbiased_halves(4) == {4: set(), 3: {1}, 1: {0}, 2: set()}
    assert get_unbiased_halves(5) == {number: {0, 1} for number in range(5)}


@pytest.mark.slow
def test_confirm_changes_nothing_after_a_complete_auto(posts, workspace, tmp_path, use_space):
    use_space(TEXT_SPACE)
    study = auto(posts, tmp_path / "out", 10, workspace=workspace, workers=1).study
    before = study.confirmation
    observer = RecordingObserver()
    assert before.complete and study.confirm(observer=observer) == before and not observer.lines
    assert len(study.confirm(k=1).ranking) == 1 and study.confirm() == before


@pytest.mark.slow
def test_confirm_keeps_reporting_trials_that_never_ran(
    posts, workspace, tmp_path, clock, use_space, monkeypatch
):
    use_space(TEXT_SPACE)
    add_delay(monkeypatch, clock, "evaluate_tasks", 130)
    study = auto(posts, tmp_path / "out", 10, workspace=workspace, workers=1).study
    [work] = study.confirm().unfinished
    assert work.reason == "6 of 8 trials have not run." and "--minutes" in work.next_step
    assert auto(
        posts, tmp_path / "out", 100, workspace=workspace, workers=1
    ).study.confirmation.complete


@pytest.mark.slow
def test_auto_reports_fallbacks_that_had_no_time(
    small_corpus, workspace, tmp_path, clock, use_space, monkeypatch
):
    use_space(TEXT_SPACE | {"gamma": 1, "accounts": 1})
    add_delay(monkeypatch, clock, "predict_each_epoch", 100)
    study = auto(small_corpus, tmp_path / "out", 10, workspace=workspace, workers=1).study
    assert get_kinds(study.confirmation) == ["fallbacks"] and study.confirm().complete


@pytest.mark.slow
def test_selection_reports_failures_until_they_are_retried(posts, workspace, monkeypatch):
    def inject_failure(method_name, is_failing):
        method = getattr(Evaluator, method_name)

        def run_or_fail(evaluator, argument, *arguments):
            assert not is_failing(argument)
            return method(evaluator, argument, *arguments)

        patch.setattr(Evaluator, method_name, run_or_fail)

    space = TEXT_SPACE | {"gamma": [1, 2, 4]}
    with monkeypatch.context() as patch:
        inject_failure("evaluate_tasks", lambda tasks: tasks[0].config.get("gamma") == 1)
        inject_failure("predict_each_epoch", lambda task: task.config.get("gamma") == 2)
        study = sweep(posts, space, 3, workspace=workspace)
    assert get_kinds(study.confirmation) == ["candidates", "failed_trials"]
    assert get_kinds(study.confirm()) == ["failed_trials"]
    before = sweep(posts, space, 3, workspace=workspace, retry_failed=True).confirmation
    assert before.complete and study.confirm() == before


@pytest.mark.parametrize(
    ("download_seconds", "error", "expected_reason"),
    [
        (0, None, "no time for a trial with"),
        (40, None, "no time for the sentence encoder minilm"),
        (0, UserError("HTTP 503"), "could not be loaded: HTTP 503"),
    ],
)
def test_budget_counts_the_real_seconds_of_a_download(
    clock, monkeypatch, download_seconds, error, expected_reason
):
    def download_encoder(*_):
        clock.now += download_seconds
        if error:
            raise error

    monkeypatch.setattr(budget, "download_encoder", download_encoder)
    monkeypatch.setattr("stance_sweep.training.declarations.resolve_revision", lambda _: "commit")
    costs = SimpleNamespace(
        get_dependencies=lambda _: set(), estimate_preparation_seconds=lambda _: 5
    )
    one_minute = budget.TimeBudget(1, clock.now)
    space = one_minute.select_encoders(load_space({"sentence": "minilm"}), costs, 1, 0, Observer())
    assert bool(space.declarations.revisions) == (not download_seconds and not error)
    assert expected_reason in one_minute.encoder_reasons["minilm"].reason


def test_budget_deadlines_start_after_a_slow_setup(clock):
    ten_minutes = budget.TimeBudget(10, clock.now)
    clock.now = 300
    ten_minutes.start_trials()
    clock.now = 449
    assert ten_minutes.has_time(0.5)
    clock.now = 451
    assert not ten_minutes.has_time(0.5)


@pytest.mark.slow
def test_report_rejects_a_model_that_was_trained_on_other_data(small_corpus, workspace, tmp_path):
    study = sweep(small_corpus, TEXT_SPACE, 1, workspace=workspace)
    other_corpus = replace(small_corpus, train=small_corpus.train.iloc[:-5])
    predictions = predict(fit(other_corpus, study, calibrate=False), small_corpus)
    with pytest.raises(UserError, match="trained on other data"):
        study.report(tmp_path / "report.html", predictions=predictions)
    fit(small_corpus, study).save(tmp_path / "model")
    study.report(tmp_path / "report.html", predictions=predict(tmp_path / "model", small_corpus))
    assert (tmp_path / "report.html").exists()


def test_extended_space_has_distinct_initial_trials_and_no_collection_inputs():
    space = load_space("extended")
    fingerprints = [TrialConfig(params).fingerprint for params in space.get_initial_params()]
    assert not space.enabled_hyperparameters & COLLECTION_INPUTS and len(set(fingerprints)) == len(
        fingerprints
    )


@pytest.fixture
def format_2_auto_study(small_corpus, workspace, use_space):
    """A study as `auto` stored it in format 2, whose trials all read the collection inputs."""
    train = small_corpus.train
    sorted_dates = np.sort(train["created_at"].to_numpy())
    label_ranks = train["label"].rank(method="first").to_numpy(int) - 1
    corpus = replace(
        small_corpus, train=train.assign(created_at=sorted_dates[label_ranks]), test=None
    )
    space = TEXT_SPACE | {"gamma": [1, 2], "other_posts": 1, "post_date": 1, "post_count": 1}
    study = sweep(corpus, space, 2, workspace=workspace)
    record = study.record.to_dict()
    selection = study.confirmation.to_dict()
    record["space_name"] = "extended-auto"
    record["space"] |= dict.fromkeys(COLLECTION_INPUTS, Choice((1.0, 0.0)).to_json())
    del selection["unfinished"], selection["default_candidates"]

    def write_format_2(connection):
        documents = {
            MetadataKey.RECORD: record,
            MetadataKey.SELECTION: selection | {"minutes_for_pairs": 7},
        }
        write_metadata(connection, study.name, documents)
        connection.execute(text("UPDATE sweep_format SET version = 2"))
        connection.execute(text("DELETE FROM sweep_notes WHERE name = 'unused_encoders'"))

    study.store.database.run_transaction(write_format_2)
    use_space(TEXT_SPACE, initial_trials=[{"gamma": 1.0}])
    return Study(workspace=workspace, corpus=corpus)


def reads_collection_inputs(selected):
    return any(
        member.config.is_enabled(name) for member in selected.members for name in COLLECTION_INPUTS
    )


@pytest.mark.slow
def test_fit_reselects_a_stored_auto_study_that_reads_dates(format_2_auto_study):
    study = format_2_auto_study
    before = study.confirmation
    assert get_kinds(before) == ["encoder", "inputs"] and reads_collection_inputs(before.pick)
    assert not reads_collection_inputs(fit(study.corpus(), study).selected_ensemble)
    assert get_kinds(study.confirmation) == ["encoder"]
    assert study.confirmation.expected < before.expected - 0.1


@pytest.mark.slow
def test_auto_resumes_a_stored_study_without_its_dates(format_2_auto_study, workspace, tmp_path):
    study = format_2_auto_study
    result = auto(study.corpus(), tmp_path / "out", 10, study=study.name, workspace=workspace)
    new_trials = study.store.get_trials()[2:]
    assert new_trials and not any(trial.config.is_enabled("post_date") for trial in new_trials)
    assert (
        not reads_collection_inputs(result.model.selected_ensemble) and study.confirmation.complete
    )


@pytest.mark.slow
def test_report_accepts_a_format_2_model_of_the_stored_selection(tmp_path):
    samples = Path(__file__).parents[1] / "stored/format-2"
    (tmp_path / "study.db").write_bytes(gzip.decompress((samples / "study.db.gz").read_bytes()))
    study = Study(workspace=tmp_path, corpus=load_data(samples / "synthetic"))
    study.report(tmp_path / "report.html", predictions=predict(samples / "model", study.corpus()))
    assert study.confirmation.complete and (tmp_path / "report.html").exists()
