"""A real Redis, and clusters of workers on each backplane."""

import json
import socket
from contextlib import closing
from urllib.parse import urlencode

import httpx
import pytest
from websockets.sync.client import connect

from tests.rooms.chat_app import create_app
from tests.support.redis import RedisServer

# For behaviour that is wholly a worker's, and so the same on any backplane.
on_the_hub = pytest.mark.parametrize("backplane", ["hub"])


class Member:
    """A client of `chat_app`."""

    def __init__(self, ws):
        self.ws = ws

    def event(self):
        return json.loads(self.ws.recv(20))

    def next(self):
        event = self.event()
        return event["type"], event.get("data")

    def messages(self, count):
        """The data of the next messages. Anything else in between is an error."""
        events = [self.event() for _ in range(count)]
        assert [event for event in events if event["type"] != "message"] == []
        return [event["data"] for event in events]

    def until(self, kind):
        while (event := self.event())["type"] != kind:
            pass
        return event

    def worker(self):
        self.ws.send("/worker")
        return self.until("worker")["data"]

    def pid(self):
        return int(self.worker().partition("/")[0])


class Cluster:
    """Members join through each of the servers in turn."""

    def __init__(self, stack, servers):
        self.servers = servers
        self.urls = [server.url for server in servers]
        self.http = stack.enter_context(httpx.Client(base_url=self.urls[0], timeout=30, verify=False))
        self._stack = stack
        self._joins = self._calls = 0

    def join(self, room, reads=True, **query):
        url = self.urls[self._joins % len(self.urls)]
        self._joins += 1
        sock = socket.socket()
        if not reads:  # small segments keep the server's send buffer small too, so little data fills both
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1024)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        address = f"{url.replace('http', 'ws')}/rooms/{room}?{urlencode(query)}"
        options = {"max_queue": None if reads else 1, "max_size": None, "close_timeout": 0.2}
        return Member(self._stack.enter_context(connect(address, sock=sock, compression=None, **options)))

    def publish(self, room, *values):
        return self.http.post(f"/rooms/{room}", json=values).raise_for_status().json()

    def publish_bulk(self, room, count, size):
        return self.http.post(f"/rooms/{room}/bulk?count={count}&size={size}").raise_for_status().json()

    def call(self, method, room, *arguments, **options):
        """Call a method of the room, on each server in turn. A refusal gives its status and detail."""
        self._calls += 1
        url = f"{self.urls[self._calls % len(self.urls)]}/call/{method}"
        reply = self.http.post(url, content=json.dumps([room, arguments, options]))
        return reply.json()[0] if reply.is_success else (reply.status_code, reply.json()["detail"])

    def http_pid(self):
        """Open the connection for requests. The next socket then goes to the other worker."""
        return self.http.get("/pid").json()

    def members(self, room):
        return self.http.get(f"/rooms/{room}/members").raise_for_status().json()


@pytest.fixture
def start_redis(stack, tmp_path_factory):
    def start(*flags, **options):
        return stack.enter_context(closing(RedisServer(tmp_path_factory.mktemp("redis"), *flags, **options)))

    return start


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture(params=["hub", "redis"])
def backplane(request):
    return request.param


@pytest.fixture
def start_cluster(request, stack, serve):
    """Two thread workers: of one server through its hub, or of two servers through Redis or a URL."""

    def start(backplane, **settings):
        if backplane == "hub":
            return Cluster(stack, [serve(create_app(), workers=2, **settings)])
        url = request.getfixturevalue("redis").url if backplane == "redis" else backplane
        return Cluster(stack, [serve(create_app(), backplane=url, **settings) for _ in range(2)])

    return start


@pytest.fixture
def cluster(start_cluster, backplane):
    return start_cluster(backplane)


@pytest.fixture
def start_processes(request, stack, cli):
    """Two worker processes: of one server through its hub, or of two servers through Redis."""

    def start(backplane, *flags):
        command = ["run", "tests.rooms.chat_app:app", "--port", 0, "--no-access-log", *flags]
        if backplane == "hub":
            return Cluster(stack, [cli(*command, "--workers", 2)])
        url = request.getfixturevalue("redis").url
        return Cluster(stack, [cli(*command, "--backplane", url) for _ in range(2)])

    return start
