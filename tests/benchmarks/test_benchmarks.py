"""The benchmarks' apps answer, and their clients and criteria notice what they should. Nothing is timed."""

import asyncio
import json
import sys
from contextlib import closing

import pytest

from benchmarks import crowds, dependencies, gateway, rooms, routing
from benchmarks.crowd import Crowd
from benchmarks.harness.load import http_load, websocket_load
from benchmarks.harness.processes import BenchmarkError, framework_command, serving, serving_scenarios
from benchmarks.soak import Findings, Level, until
from tests.support.programs import require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")

IDLE, LOADED = Level(30, 20.0, 40.0), Level(15_030, 20.0, 200.0)
HEALTHY = Findings(0, IDLE, LOADED, LOADED, LOADED, IDLE, LOADED, 7.0, 7.1, 50.0)


@pytest.fixture(scope="module")
def server():
    with serving_scenarios() as server:
        yield server


def test_the_http_routes_answer(server):
    assert server.get("/plaintext") == b"Hello, World!"
    for path in dependencies.ROUTES.values():
        assert json.loads(server.get(path)) == {"id": 7, "q": "x"}
    assert json.loads(server.get("/heavy")) == {"sum": 59_999}
    assert server.get("/interpreter").startswith(b"3.")


def test_wrk_counts_error_responses(server):
    require("wrk")
    with pytest.raises(BenchmarkError, match="requests failed"):
        http_load(server, 1, "/missing")


@pytest.mark.parametrize(("mode", "path"), [("echo", "/echo"), ("fanout", "/room"), ("chat", "/room")])
def test_wsload_gets_its_messages_back(server, mode, path):
    require("cc")
    assert websocket_load(server, 1, mode, path, sockets=2).per_second > 0


def test_wsload_reports_a_refused_handshake(server):
    require("cc")
    with pytest.raises(BenchmarkError, match="handshake refused"):
        websocket_load(server, 1, "echo", "/missing")


def test_the_gateways_loads_get_their_answers():
    with serving(framework_command("benchmarks.gateway_app:app")) as server:
        assert min(gateway.calls(server, 0.01), gateway.deliveries(server, 0.01, count=3)) >= 0
        with closing(gateway.peer(server)) as client, pytest.raises(BenchmarkError, match="404"):
            client.call("missing")
            client.expect(gateway.TEXT)


def test_the_member_who_never_reads_has_a_backlog_in_the_server():
    with (
        serving_scenarios("--ws-max-backlog", 2**22) as server,
        pytest.raises(BenchmarkError, match="did not stay"),
        rooms.stalled_member(server),
    ):
        pass


def test_a_small_crowd_joins_and_is_counted():
    _, wait = crowds.crowd("standard", "built in", 20, "member")  # which raises if any is missing
    assert wait > 0


def test_every_kind_of_client_in_the_soak_is_served(server):
    kinds = {"messages echoed", "HTTP requests", "messages read slowly"}

    async def visit():
        crowd = Crowd(server)
        async with crowd.visiting(10):
            assert await until(lambda: kinds <= crowd.events.keys(), timeout=30)
        return crowd.errors

    assert not asyncio.run(visit())


@pytest.mark.parametrize(
    ("change", "failures"),
    [
        ({}, 0),
        ({"errors": 1}, 1),
        ({"after": IDLE._replace(descriptors=31)}, 1),
        ({"after": IDLE._replace(boss_mib=23.0)}, 1),
        ({"end": LOADED._replace(workers_mib=230.0)}, 1),
        ({"refilled": LOADED._replace(workers_mib=230.0)}, 1),
        ({"many_kib": 9.0}, 1),
        ({"compressed_kib": 65.0}, 1),
    ],
)
def test_each_fault_fails_one_criterion_of_the_soak(change, failures):
    assert sum(value > most for _, value, most in HEALTHY._replace(**change).criteria()) == failures


@pytest.mark.parametrize("routes", routing.SIZES)
def test_the_routing_cases_match_as_they_are_named(routes):
    table = routing.build(routes)
    found = {case: table.match("GET", routing.path_of(case, routes)) for case in routing.CASES}
    parameters = {case: match and len(match[1]) for case, match in found.items()}
    assert parameters == {"no parameter": 0, "two parameters": 2, "no such route": None}
