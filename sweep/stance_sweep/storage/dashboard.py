"""optuna-dashboard on a study's database. It has no login, so it listens on loopback only."""

import gzip
import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from stance_sweep.core.errors import UserError
from stance_sweep.storage.database import Database
from stance_sweep.storage.optuna_tables import (
    ID_ATTRIBUTE,
    get_study_id,
    open_storage,
    read_frozen_trials,
)
from stance_sweep.storage.study import StudyStore

# The browser takes 5 ms to draw each learning curve, and thousands of them are unreadable.
MAX_CURVES = 100


class DashboardStorage(RDBStorage):
    """Reads trials in plain SQL: the dashboard polls them all, and the ORM is ten times slower."""

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if not self._is_sweep_study(study_id):
            return super().get_all_trials(study_id, deepcopy, states)
        with self.engine.connect() as connection:
            trials = read_frozen_trials(connection, study_id)
        for trial in _rank_trials(trials)[MAX_CURVES:]:
            trial.intermediate_values = {}
        return [trial for trial in trials if states is None or trial.state in states]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        """Return the best feasible trial. The base class, unlike `Study`, ignores constraints."""
        best = super().get_best_trial(study_id)
        if any(best.constraints.values()) and self._is_sweep_study(study_id):
            return _rank_trials(self.get_all_trials(study_id))[0]
        return best

    def _is_sweep_study(self, study_id: int) -> bool:
        return ID_ATTRIBUTE in self.get_study_user_attrs(study_id)


def _rank_trials(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """Return the complete `trials`: feasible ones first, then by descending value."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    return sorted(complete, key=lambda trial: (any(trial.constraints.values()), -trial.values[0]))


@contextmanager
def create_application(database: Database) -> Iterator[WSGIApplication]:
    with (
        open_storage(database, DashboardStorage) as fast_storage,
        open_storage(database) as full_storage,
    ):
        default_app = optuna_dashboard.wsgi(fast_storage)
        rename_app = optuna_dashboard.wsgi(full_storage)

        def route_request(
            environ: WSGIEnvironment, start_response: StartResponse
        ) -> Iterable[bytes]:
            # A rename copies the trials that it reads, so it must read every curve.
            is_rename = environ["PATH_INFO"].rstrip("/").endswith("/rename")
            return (rename_app if is_rename else default_app)(environ, start_response)

        yield _add_compression(route_request)


def _add_compression(app: WSGIApplication) -> WSGIApplication:
    """Gzip the study responses of `app`, which repeat every distribution for every trial."""

    def compress_response(
        environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        is_study = re.fullmatch(r"/api/studies/\d+", environ["PATH_INFO"])
        accepted = environ.get("HTTP_ACCEPT_ENCODING", "").replace(" ", "").split(",")
        if not (is_study and environ["REQUEST_METHOD"] == "GET" and "gzip" in accepted):
            return app(environ, start_response)

        def start_gzip_response(status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
            headers = [(name, value) for name, value in headers if name.lower() != "content-length"]
            return start_response(status, [*headers, ("Content-Encoding", "gzip")], *exc_info)

        return [gzip.compress(b"".join(app(environ, start_gzip_response)), compresslevel=4)]

    return compress_response


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def serve_dashboard(store: StudyStore, port: int, announce: Callable[[str], None]) -> None:
    """Serve on `port` until Ctrl-C, after passing a line with the URL to `announce`."""
    with create_application(store.database) as app:
        try:
            server = make_server("127.0.0.1", port, app, _Server, _QuietHandler)
        except OSError as error:
            reason = error.strerror
            raise UserError(f"cannot listen on port {port}: {reason}. Try --port.") from None
        study_id = store.database.run_transaction(partial(get_study_id, name=store.name))
        page = f"dashboard/studies/{study_id}"
        with server, suppress(KeyboardInterrupt):
            announce(f"Open http://127.0.0.1:{server.server_port}/{page} (Ctrl-C stops)")
            server.serve_forever()
