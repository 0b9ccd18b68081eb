"""Event loops, their pollers, and groups of them."""

from framework.loop.choosers import FewestConnections, RoundRobin
from framework.loop.event_loop import EventLoop, RejectedExecutionError
from framework.loop.group import EventLoopGroup

__all__ = ["EventLoop", "EventLoopGroup", "FewestConnections", "RejectedExecutionError", "RoundRobin"]
