"""Fixtures for the tests of loops and of channels."""

import socket

import pytest

from framework.loop import EventLoop, EventLoopGroup
from framework.loop.group import dispose


@pytest.fixture
def make_loop(stack, poller):
    """Loops that the test itself turns."""

    def make(**options):
        loop = EventLoop(poller=poller, **options)
        stack.callback(dispose, loop)
        return loop

    return make


@pytest.fixture
def loop(make_loop):
    return make_loop()


@pytest.fixture
def make_group(stack, poller):
    return lambda size=1, **options: stack.enter_context(EventLoopGroup(size, poller=poller, **options))


@pytest.fixture
def pair(stack):
    return [stack.enter_context(end) for end in socket.socketpair()]
