"""A real PostgreSQL server, in a temporary folder of its own."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.command import Command
from tests.support.programs import free_port, require, unavailable


class PostgresServer:
    """`settings` are the server's. By default it never waits for the disk, which keeps tests quick."""

    def __init__(self, **settings):
        # Debian keeps the server's programs off the path.
        initdb = require(*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True), "initdb")
        pytest.importorskip("asyncpg")
        self._psycopg = pytest.importorskip("psycopg", exc_type=ImportError)  # it also needs libpq
        self._user = _unprivileged_user()
        self._folder = Path(tempfile.mkdtemp(prefix="framework-postgres-"))
        if self._user:
            os.chown(self._folder, self._user["user"], self._user["group"])
        flags = ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *flags, "."], cwd=self._folder, check=True, capture_output=True, **self._user)
        self.port = free_port()
        defaults = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        self._arguments = [Path(initdb).resolve().with_name("postgres"), "-D", ".", "-p", self.port]
        self._arguments += [f"--{name}={value}" for name, value in (defaults | settings).items()]
        self.start()

    def start(self):
        self.command = Command(self._arguments, cwd=self._folder, **self._user)
        self.command.expect("ready to accept connections", timeout=40)

    def stop(self):
        """As in a crash: connections break, and the next start recovers from the log."""
        if self.command:
            self.command.signal(signal.SIGQUIT)
            self.command.wait()
            self.command.close()
        self.command = None

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def empty_database(self):
        """Drop all tables, which is much quicker than making another database, and return the URL."""
        self.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return f"postgresql+asyncpg://test@127.0.0.1:{self.port}/postgres"

    def run(self, statement):
        address = f"postgresql://test@127.0.0.1:{self.port}/postgres"
        with self._psycopg.connect(address, autocommit=True) as connection:
            connection.execute(statement)


def _unprivileged_user():
    """PostgreSQL refuses to run as root. Returns the options for `subprocess` that run it as another user."""
    if os.geteuid() != 0:
        return {}
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        return unavailable("PostgreSQL does not run as root, and there is no user 'nobody'")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
