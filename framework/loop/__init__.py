"""Event loops, their pollers, and groups of them."""

from framework.loop.asyncio_base import RejectedExecutionError
from framework.loop.event_loop import EventLoop
from framework.loop.group import EventLoopGroup, FewestConnections, RoundRobin

__all__ = ["EventLoop", "EventLoopGroup", "FewestConnections", "RejectedExecutionError", "RoundRobin"]
