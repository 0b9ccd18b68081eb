"""Connections on their way from the kernel's backlog to a worker."""

from tests.server import specimen
from tests.server.support import connect, read_response, send_get


def test_connections_that_wait_in_the_backlog_at_a_shutdown_are_served(serve, stack):
    server = serve(specimen.app, drain_timeout=20)
    listener = server.listener
    listener.loop.submit(listener.hold_input, "busy workers").result()
    waiting = [send_get(stack.enter_context(connect(listener.address[1]))) for _ in range(40)]
    server.stop()
    assert {read_response(sock) for sock in waiting} == {(200, "one")}
