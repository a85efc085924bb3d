"""A temporary PostgreSQL server on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cr3t%/@pw"
# PostgreSQL refuses to run as root.
_ACCOUNT = "postgres" if os.geteuid() == 0 else None


def find_programs():
    on_path = shutil.which("initdb")
    paths = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return paths[-1].resolve().parent if paths else None


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()

    def make_url(self, database="postgres", password=PASSWORD):
        return f"postgresql://sweeper:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self.run_program("pg_ctl", "start", "--wait", "--log", "log", "--options", options)

    def crash(self, check=True):
        self.run_program("pg_ctl", "stop", "--wait", "--mode", "immediate", check=check)

    def run_program(self, program, *arguments, check=True):
        subprocess.run(
            [find_programs() / program, "--pgdata", self.directory / "data", *arguments],
            cwd=self.directory,
            user=_ACCOUNT,
            check=check,
            stdout=subprocess.DEVNULL,
        )


@contextmanager
def run_server():
    # Not under pytest's own directory, which other accounts cannot enter.
    with tempfile.TemporaryDirectory(prefix="stance-sweep-postgres-") as name:
        server = Server(Path(name))
        if _ACCOUNT:
            shutil.chown(name, _ACCOUNT)
        (server.directory / "password").write_text(PASSWORD)
        (server.directory / "password").chmod(0o644)
        account = ["--username=sweeper", "--pwfile=password", "--auth=scram-sha-256"]
        server.run_program("initdb", *account, "--encoding=UTF8", "--locale=C", "--no-sync")
        try:
            server.start()
            yield server
        finally:
            server.crash(check=False)
