"""Real Redis, Valkey and Sentinel processes."""

from contextlib import suppress

import pytest

from tests.support.command import Command
from tests.support.programs import free_port, require
from tests.support.waiting import wait_for


class RedisServer:
    def __init__(self, directory, *flags, program="redis-server"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._arguments = [require(program), "--bind", "127.0.0.1", "--port", self.port, "--dir", directory]
        self._arguments += ["--save", "", "--repl-diskless-sync-delay", 0, *flags]
        self.start()

    def start(self):
        self.command = Command(self._arguments)
        self.command.expect("Ready to accept")

    def close(self):
        if self.command:
            self.command.close()
        self.command = None

    def client(self):
        return _client(self.port)

    def run(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    def follow(self, master):
        """Become a replica, and wait until the data has been copied."""
        self.run("REPLICAOF", "127.0.0.1", master.port)
        wait_for(lambda: self.follows(master))

    def follows(self, master):
        info = self.run("INFO")
        return info.get("master_port") == master.port and info["master_link_status"] == "up"

    def promote(self):
        self.run("REPLICAOF", "NO", "ONE")


class Sentinel:
    """Watches a master and its replica under the name "rooms"."""

    def __init__(self, directory, master, replica):
        self.master, self.replica = master, replica
        self.port = free_port()
        self.url = f"redis+sentinel://127.0.0.1:{self.port}/rooms"
        replica.follow(master)
        lines = ["bind 127.0.0.1", f"port {self.port}", f"dir {directory}"]
        lines += [f"sentinel monitor rooms 127.0.0.1 {master.port} 1", "sentinel failover-timeout rooms 2000"]
        (directory / "sentinel.conf").write_text("\n".join([*lines, ""]))
        self.command = Command([require("redis-sentinel"), directory / "sentinel.conf"])
        self.command.expect(r"\+slave")
        self._attempts = 0
        # Its usual pauses between checks, of up to ten seconds, would be most of a test's time.
        # It promotes only a replica that has reported within five pings, and then asks just once a second.
        self._run("SENTINEL", "DEBUG", "INFO-PERIOD", 100, "PUBLISH-PERIOD", 200, "PING-PERIOD", 400)

    def close(self):
        self.command.close()

    def fail_over(self, kill=False):
        """Unless it is killed, the former master goes on taking writes for a moment, and they are lost."""
        if kill:
            self._run("SENTINEL", "SET", "rooms", "down-after-milliseconds", 500)
            self.master.close()
        outcome = ""
        while outcome != "+switch-master":  # on a loaded machine it may find the replica's report too old
            if not kill:
                wait_for(self._ask_for_failover)
            self._attempts += 1
            outcome = self.command.expect(r"\+switch-master|-failover-abort", count=self._attempts)[0]
        self.master, self.replica = self.replica, self.master
        if kill:
            self._run("SENTINEL", "SET", "rooms", "down-after-milliseconds", 30_000)
            self.replica.start()
        wait_for(self._knows_that_replica_follows)

    def _knows_that_replica_follows(self):
        with _client(self.port) as client:
            return any(
                each["port"] == self.replica.port and each.get("master-link-status") == "ok"
                for each in client.sentinel_slaves("rooms")
            )

    def _ask_for_failover(self):
        with suppress(pytest.importorskip("redis").ResponseError):  # until it has checked the replica
            return self._run("SENTINEL", "FAILOVER", "rooms")

    def _run(self, *command):
        with _client(self.port) as client:
            return client.execute_command(*command)


def _client(port):
    return pytest.importorskip("redis").Redis(port=port, host="127.0.0.1", protocol=2)
