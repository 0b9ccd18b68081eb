"""Clients light enough to open by the hundred, and ways to look at processes."""

import http.client
import os
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec
from prometheus_client.parser import text_string_to_metric_families
from wsproto import ConnectionType, WSConnection, events

from tests.support.waiting import wait_for

TIMEOUT = 20


def connect(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT)


def send_get(sock, path="/"):
    sock.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return sock


def read_response(sock):
    """The status and the text."""
    with closing(http.client.HTTPResponse(sock)) as response:
        response.begin()
        return response.status, response.read().decode()


def get(port, path="/"):
    with connect(port) as sock:
        return read_response(send_get(sock, path))


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


class Peer:
    """A WebSocket to the specimen's `/ws`. `hello` is its greeting, and `pid` its worker."""

    def __init__(self, sock, **request):
        self.socket = sock
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._send(events.Request("localhost", "/ws", **request))
        assert isinstance(self._next(), events.AcceptConnection)
        self.hello = msgspec.json.decode(self._next().data)
        self.pid = self.hello["pid"]

    def echoes(self):
        self._send(events.TextMessage("still there?"))
        return self._next() == events.TextMessage("still there?")

    def close_code(self):
        """Wait for the server to close, and answer it."""
        event = self._next()
        if event.code != 1006:
            self._send(event.response())
        self.close()
        return event.code

    def close(self):
        self.socket.close()

    def _send(self, event):
        self.socket.sendall(self._protocol.send(event))

    def _next(self):
        while not (event := next(self._protocol.events(), None)):
            self._protocol.receive_data(self.socket.recv(1 << 16) or None)
        return event


@contextmanager
def traffic(port):
    """Requests without pause, on new connections and on a kept one. Counts answers; a failure is raised."""
    answers, lock, stop = Counter(), threading.Lock(), threading.Event()

    def ask(keep):
        # http.client reconnects only when the server says `Connection: close`, and never retries.
        with closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT)) as connection:
            while not stop.wait(0.01):
                connection.request("GET", "/")
                response = connection.getresponse()
                text = response.read().decode()
                with lock:
                    answers[text if response.status == 200 else response.status] += 1
                if not keep:
                    connection.close()

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, keep) for keep in (True, False, False)]
        try:
            yield answers
        finally:
            stop.set()
            for client in clients:
                client.result()


def alive(pid):
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        if os.path.isdir("/proc/self"):
            return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def worker_pids(server):
    """Of every worker that has begun the specimen's lifespan, oldest first."""
    return [int(line.split()[1]) for line in server.output.splitlines() if line.startswith("starting ")]


def edit(path, old, new):
    """Replace the file in one step, as editors and deploys do."""
    text = path.read_text()
    assert old in text
    draft = path.with_suffix(".draft")
    draft.write_text(text.replace(old, new))
    draft.replace(path)


def append(project, code):
    with (project / "main.py").open("a") as source:
        source.write(code)


def metrics_port(server):
    return int(server.expect(r"Metrics are at \S+:(\d+)/metrics")[1])


def total(server, name, /, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(get(metrics_port(server), "/metrics")[1])
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name in (name, f"framework_{name}") and labels.items() <= sample.labels.items()
    )


def expect_total(server, value, name, /, **labels):
    wait_for(lambda: total(server, name, **labels) == value)
