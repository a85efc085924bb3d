"""PostgreSQL only: session-level advisory locks, keepalives and stale sessions."""

import time

from sqlalchemy import Connection, func, select, text

from stance_sweep.core.arrays import compute_digest
from stance_sweep.core.errors import UserError

# Each side drops an unresponsive connection after a minute. The OS default is over two hours.
_KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
CONNECT_ARGS = {"connect_timeout": 10, "tcp_user_timeout": 60_000, **_KEEPALIVES}


def begin_session(connection: Connection, name: str) -> None:
    """Name this session `name`, and terminate stale sessions of that name to free their locks."""
    connection.execute(
        text("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = :n"),
        {"n": name},
    )
    parameters = {f"tcp_{key}": str(value) for key, value in _KEEPALIVES.items()}
    parameters["application_name"] = name
    connection.execute(select(*(func.set_config(*pair, False) for pair in parameters.items())))


def acquire_lock(connection: Connection, name: str, busy_message: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not connection.scalar(select(func.pg_try_advisory_lock(_get_lock_key(name)))):
        if time.monotonic() > deadline:
            raise UserError(busy_message)
        time.sleep(0.1)


def release_lock(connection: Connection, name: str) -> None:
    connection.execute(select(func.pg_advisory_unlock(_get_lock_key(name))))


def is_locked(connection: Connection, name: str) -> bool:
    return not connection.scalar(select(func.pg_try_advisory_xact_lock(_get_lock_key(name))))


def _get_lock_key(name: str) -> int:
    return int(compute_digest(name)[:15], 16)
