"""A gateway's handlers and limits, and how a request finds its handler."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from framework.gateway.handlers import Handler
from framework.gateway.patterns import RoomPattern
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.rooms.limits import INTERNAL_PREFIX, check_name
from framework.web.app import App

if TYPE_CHECKING:
    from framework.jobs.function import JobFunction


@dataclass(frozen=True, slots=True, eq=False)
class CallRoute:
    handler: Handler
    idempotent: bool
    concurrent: bool
    rate: tuple[int, float] | None
    resumable: bool = False


@dataclass(frozen=True, slots=True)
class RoomRoute:
    handler: Handler
    pattern: RoomPattern
    events: Any
    job: "JobFunction | None"  # it gives the clients the type of its items


@dataclass(kw_only=True, slots=True)
class HandlerRegistry:
    path: str
    max_calls: int
    max_subscriptions: int
    app: App
    translate: Callable[[Request, Exception], Awaitable[Exception]]  # by the app's exception handlers
    connect: Handler
    follow: CallRoute
    calls: dict[str, CallRoute] = field(default_factory=dict)
    rooms: list[RoomRoute] = field(default_factory=list)  # the most specific first

    def find_call(self, name: str) -> CallRoute:
        if route := self.calls.get(name):
            return route
        if name == self.follow.handler.name:
            return self.follow
        raise HTTPException(404, f"There is no call {name!r:.80}.")

    def find_room(self, name: str) -> tuple[RoomRoute, dict[str, str]]:
        for route in self.rooms if not check_name(name).startswith(INTERNAL_PREFIX) else ():
            if (parts := route.pattern.match(name)) is not None:
                return route, parts
        raise HTTPException(404, f"There is no room {name!r:.80}.")

    def inbox_name(self, user: object) -> str:
        """The room that carries what is sent to one user."""
        return check_name(f"{INTERNAL_PREFIX}{self.path} {user}", "A user's id")
