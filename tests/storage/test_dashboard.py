import gzip
import io
import json
import time
from datetime import datetime
from wsgiref.util import setup_testing_defaults

import optuna
import pytest
from optuna.trial import TrialState

from stance_sweep import Study, sweep
from stance_sweep.core.records import Failure
from stance_sweep.storage import dashboard
from stance_sweep.storage.optuna_tables import open_storage

pytestmark = pytest.mark.slow

SPACE = {
    "use_unigram": [True, False],
    "use_length": True,
    "hidden": {"low": 4, "high": 40},
    "dropout": {"low": 0.0, "high": 0.5},
    "epochs": 2,
}


@pytest.fixture
def store(small_corpus, workspace):
    """Return a study with five complete trials and two failed ones."""
    store = sweep(small_corpus, SPACE, 7, workspace=workspace, confirm=False).store
    trials = store.get_trials()
    store.finish_trials([(trial, Failure("broken")) for trial in trials[2:4]])
    return store


@pytest.fixture
def storage(store):
    with open_storage(store.database, dashboard.DashboardStorage) as storage:
        yield storage


def test_get_all_trials_matches_rdb_storage(store, storage):
    foreign = optuna.create_study(storage=storage, directions=["minimize", "minimize"])
    foreign.optimize(lambda trial: (trial.suggest_float("x", 0, 1), 2), 2)
    with open_storage(store.database) as reference:
        for study in map(reference.get_study_id_from_name, (store.name, foreign.study_name)):
            for states in (None, [TrialState.FAIL]):
                expected = reference.get_all_trials(study, states=states)
                assert storage.get_all_trials(study, states=states) == expected


def test_get_all_trials_keeps_only_the_top_learning_curves(store, storage, workspace, monkeypatch):
    monkeypatch.setattr(dashboard, "MAX_CURVES", 2)
    trials = storage.get_all_trials(storage.get_study_id_from_name(store.name))
    best = {entry.trial.number for entry in Study(workspace=workspace).top(2)}
    assert {trial.number for trial in trials if trial.intermediate_values} == best


def send_request(app, method, path, **body):
    request_body = json.dumps(body).encode()
    statuses = []
    environ = {"REQUEST_METHOD": method, "PATH_INFO": f"/api/studies/{path}"}
    environ |= {"CONTENT_TYPE": "application/json", "CONTENT_LENGTH": str(len(request_body))}
    environ["wsgi.input"] = io.BytesIO(request_body)
    setup_testing_defaults(environ)
    response = b"".join(app(environ, lambda status, *_: statuses.append(status[:3])))
    return statuses[0], json.loads(response)


def test_dashboard_rename_keeps_all_learning_curves(store, workspace, monkeypatch):
    monkeypatch.setattr(dashboard, "MAX_CURVES", 2)
    trials = store.get_trials()
    with dashboard.create_application(store.database) as app:
        status, study = send_request(app, "GET", "1")
        assert (status, len(study["trials"]), study["objective_names"]) == ("200", 7, ["f_avg"])
        assert send_request(app, "POST", "1/rename", study_name="better")[0] == "201"
    assert Study("better", workspace).store.get_trials() == trials
    with open_storage(store.database) as reference:
        copied_trials = optuna.load_study(study_name="better", storage=reference).trials
    assert sum(bool(trial.intermediate_values) for trial in copied_trials) == 5


def test_dashboard_compresses_a_study_when_gzip_is_accepted(store):
    environ = {"PATH_INFO": "/api/studies/1", "HTTP_ACCEPT_ENCODING": "gzip, deflate, br"}
    setup_testing_defaults(environ)
    headers = {}
    with dashboard.create_application(store.database) as app:
        response = b"".join(
            app(environ, lambda _, response_headers, *error: headers.update(response_headers))
        )
        assert json.loads(gzip.decompress(response)) == send_request(app, "GET", "1")[1]
    assert headers["Content-Encoding"] == "gzip"
    assert "Content-Length" not in headers


def test_dashboard_best_trial_matches_top(store, workspace):
    study = Study(workspace=workspace, corpus=store.last_run.data_path)
    study.confirm(1)
    # A higher validation score must not displace the best cross-validated trial.
    store.database.run_transaction(
        lambda connection: connection.exec_driver_sql("UPDATE trial_values SET value = 1 - value")
    )
    with dashboard.create_application(store.database) as app:
        response = send_request(app, "GET", "1")[1]
    assert [trial["number"] for trial in response["best_trials"]] == [study.top(1)[0].trial.number]


def test_trial_times_are_local_in_any_time_zone(small_corpus, workspace, monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            store = sweep(small_corpus, SPACE, 1, workspace=workspace, confirm=False).store
            for storage_class in (None, dashboard.DashboardStorage):
                with open_storage(store.database, storage_class) as storage:
                    [trial] = storage.get_all_trials(1)
                assert abs((datetime.now() - trial.datetime_complete).total_seconds()) < 600
    finally:
        time.tzset()
