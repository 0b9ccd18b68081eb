"""What the server needs of whatever it serves: an `App`, a bare ASGI application, or a wrapper of either."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from framework.channel import ChannelPipeline
from framework.http.request import Request
from framework.http.responses import Response
from framework.rooms.backplane import Backplane
from framework.runner import Runner

PipelineHook = Callable[[ChannelPipeline], object]


@runtime_checkable
class Application(Protocol):
    @property
    def pipeline_hooks(self) -> Sequence[PipelineHook]:
        """Each is called with every new connection's pipeline."""

    @property
    def setting_defaults(self) -> Mapping[str, object]:
        """Values for the settings of a connection, such as its limits, that the user has not given."""

    def running(self, runner: Runner, backplane: Backplane) -> AbstractAsyncContextManager[object]:
        """Entered by each worker around its serving. It calls `runner.begin` after its start-up."""

    def respond(self, request: Request) -> Awaitable[Response]: ...
