"""A real PostgreSQL server, for tests and benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "hunter2-secret"


def programs():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, *settings, hosts=("127.0.0.1",), parent=None):
        self.host = hosts[0]
        self.folder = Path(tempfile.mkdtemp(prefix="skitter-postgres-", dir=parent))
        # The server refuses to run as root.
        self._user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._names = itertools.count(1)
        (self.folder / "password").write_text(PASSWORD)
        self._run("initdb", "-U", "crawler", "--pwfile=password", "-N", "-E", "UTF8", "--no-locale")
        (self.folder / "data/pg_hba.conf").write_text("host all all samenet password\n")
        own = (f"listen_addresses='{','.join(hosts)}'", f"port={self.port}")
        with (self.folder / "data/postgresql.conf").open("a") as file:
            print(*own, "unix_socket_directories=''", *settings, sep="\n", file=file)
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [programs() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=check, capture_output=True)

    def start(self):
        self._run("pg_ctl", "start", "-l", "log")

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash."""
        self._run("pg_ctl", "stop", "-m", mode, check=False)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://crawler:{PASSWORD}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._names)}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)


def query(url, sql, *values):
    import psycopg

    with psycopg.connect(url, autocommit=True, options="-c search_path=skitter_storage") as session:
        cursor = session.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else None
