"""A socket's membership of a room. `framework.gateway.subscriptions` has the kind for a gateway's peer."""

from abc import ABC, abstractmethod
from contextvars import ContextVar

from framework.http.request import Request
from framework.rooms.admission import NOW, START, find_start, forget_admission, since_for
from framework.rooms.events import Announcements, RoomEvent
from framework.rooms.feed import Feed
from framework.rooms.subscriber import Departure, Subscriber
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import RESTARTING, TRY_AGAIN_LATER
from framework.websocket.websocket import WebSocket, open_connection

# A client that a reload sends away is expected back within this many seconds, whatever `leave_grace` is. In a
# crowd, its requests may also wait on the new worker for up to --queue-timeout, which is 10 by default.
_RELOAD_GRACE = 15.0
_MAX_HELD_SIZE = 64 * 1024  # bytes of messages without history

# The membership that the running room handler decides on. That handler's `room.join(peer)` admits it.
deciding: ContextVar["Membership | None"] = ContextVar("deciding", default=None)


class SocketOwner:
    """Stands for a socket in `room.join`, `leave`, `update` and `publish(exclude=)`, as a `Peer` does."""

    __slots__ = ()

    request: Request  # that socket's handshake


class HeldEvents(list[RoomEvent | Announcements]):
    """Events that a socket cannot be sent yet, and that it could not get from history later."""

    size = 0

    def add(self, event: RoomEvent) -> None:
        if event.position or self.size < _MAX_HELD_SIZE:
            self.append(event)
            self.size += event.size


class Membership(Subscriber, ABC):
    """`holder` is what the app passes to `room.join`.

    A membership's backlog is the connection's own write queue, so a broadcast never waits for anyone.
    """

    __slots__ = (
        "holder", "feed", "member", "meta", "user", "tag", "envelope", "connection", "_since", "_is_updated",
    )  # fmt: skip

    def __init__(self, feed: Feed, holder: object, since: str | None, envelope: bool = True) -> None:
        self.holder, self.feed, self.envelope = holder, feed, envelope
        self.member = self.user = self.connection = None
        self.meta = self.tag = ""
        self._since = since_for(feed.name, since)
        self._is_updated = False  # whether its meta is from `update`, and not from `join`
        feed.attach(self)

    @abstractmethod
    async def join(self, member: str | None, meta: str) -> None:
        """The app has called `room.join`."""

    def watch(self, connection: WebSocketConnection) -> None:
        """Send events to this connection, and leave when it closes."""
        self.connection = connection
        if connection.outcome:
            self._closed(connection)
        elif self in self.feed:
            connection.on_close.append(self._closed)

    def disconnect(self, returning: bool) -> None:
        """The socket is going. A member who is `returning` on another connection stays present."""
        self.feed.remove(self, "closed", min_grace=_RELOAD_GRACE if returning else 0.0)

    def _closed(self, connection: WebSocketConnection) -> None:
        self.disconnect(returning=connection.outcome is not None and connection.outcome.code == RESTARTING)

    # Meta

    async def update(self, meta: str) -> None:
        if self.member is None:
            raise RuntimeError(
                "Meta belongs to a member, and this socket joined as none. Pass member= to join."
            )
        self.meta, self._is_updated = meta, True
        self.feed.meta_changed(self)
        self.store_meta()
        if self.feed.backplane.available:
            await self.feed.backplane.sync()  # the round trip paces a client that sends nothing but updates

    def store_meta(self) -> None:
        if self._is_updated and (key := self._meta_key()):
            self.feed.backplane.store(self.feed.name, key, self.meta or "null")

    async def _restore_meta(self) -> None:
        """A client that resumes gets back what `update` last set. One that begins afresh forgets that."""
        if not (key := self._meta_key()):
            return
        if self._since not in (None, "", START, NOW):
            if stored := await self.feed.backplane.remember(self.feed.name, key, "", False):
                self.meta, self._is_updated = "" if stored == "null" else stored, True
        # A member's plain sockets share one key. A new tab that sets no meta leaves that of the others alone.
        elif self.meta or not (isinstance(self.holder, WebSocket) and self.member in self.feed.roster):
            self.feed.backplane.store(self.feed.name, key, "")

    @abstractmethod
    def _meta_key(self) -> str | None:
        """The key under which the backplane keeps its updated meta between connections, if it does."""

    # As a subscriber

    def departed(self, why: Departure) -> None:
        self.feed.memberships.pop(self.holder, None)
        if self.connection:
            self.connection.forget_on_close(self._closed)

    async def wait_until_ready(self) -> None:
        if self.connection:
            await self.connection.channel.wait_writable()

    def _send(self, event: RoomEvent) -> None:
        if not (connection := self.connection) or not (event.position or connection.channel.writable):
            pass
        elif self.envelope:
            connection.push(event.envelope)
        elif event.type == "message":
            connection.push(event.bare)
        elif event.type == "gap":  # without envelopes, closing is the only way to say so
            connection.send_close(TRY_AGAIN_LATER, "messages were missed")

    def _send_held(self, held: HeldEvents | None) -> None:
        for each in held or ():
            if isinstance(each, RoomEvent):
                self._send(each)
            else:  # a client resumes from an event's cursor, so that must not be older than its last message
                self._send_announcements(each.at(self.feed.cursor_of(self)))

    @abstractmethod
    def _send_announcements(self, announcements: Announcements) -> None: ...


class SocketMembership(Membership):
    """A plain WebSocket's.

    Its handler checks the user only once, at a moment that is unknown here. So if a removal may have come
    after that check, the socket is closed with 1013, and the handler decides anew when its client returns.
    """

    __slots__ = ("_held", "_takes_updates", "_is_in_doubt")

    holder: WebSocket

    async def join(self, member: str | None, meta: str) -> None:
        """Put the socket in the room, and then accept it, so that an open socket is a member."""
        feed, ws = self.feed, self.holder
        self.member, self.meta = member, meta
        self._held: HeldEvents | None = HeldEvents()  # until the handshake is done
        self._takes_updates = False  # it is sent `update` events only once it has had meta of its own
        self._is_in_doubt = False
        feed.memberships[ws] = self
        try:
            await feed.wait_in_sync(self)
            now = feed.position
            await self._restore_meta()
            cursor, first_event = await find_start(feed, member, self._since, now)
            if self._may_have_been_removed():
                forget_admission(feed, member)
                self.removals_lost()
            if not feed.place(self, cursor):
                first_event = None
            self.watch(await open_connection(ws))
        except BaseException:
            feed.remove(self)
            raise
        if self._is_in_doubt:
            self.removals_lost()  # again, now that there is a connection to close
        held, self._held = self._held, None
        if first_event:
            self._send(first_event)
        self._send_held(held)
        feed.start(self)

    def _may_have_been_removed(self) -> bool:
        """Any removal since the handshake counts, except one that has already taken this socket out."""
        removals, room = self.feed.removals, self.feed.name
        since = max(self.holder.request.started, removals.time_of(room, self._own_name))
        return bool(self.member and max(removals.time_of(room, self.member), removals.complete_since) > since)

    @property
    def _own_name(self) -> str:
        """A name that no member can have. `departed` uses it to note when a removal took the socket out."""
        return f"socket {id(self.holder)}"

    def removals_lost(self) -> None:
        if self.member is not None:
            self._is_in_doubt = True
            self.disconnect(returning=True)
            if self.connection:
                self.connection.send_close(TRY_AGAIN_LATER, "access to the room has to be checked again")

    def departed(self, why: Departure) -> None:
        super().departed(why)
        if why == "removed":  # that removal has had its effect, so the handler may choose to join again
            self.feed.removals.add(self.feed.name, self._own_name)
            forget_admission(self.feed, self.member)

    def deliver(self, event: RoomEvent) -> None:
        if self._held is None:
            self._send(event)
        else:
            self._held.add(event)

    def announce(self, announcements: Announcements) -> None:
        if self._held is None:
            self._send_announcements(announcements)
        else:
            self._held.append(announcements)

    def _meta_key(self) -> str | None:
        """A socket whose handler passes no `since` cannot resume, so nothing is stored for it."""
        return None if self._since is None else self.member and f"meta {self.member}"

    def _send_announcements(self, announcements: Announcements) -> None:
        self._takes_updates |= bool(self.meta)
        if self.connection and self.envelope:
            burst = announcements.with_updates if self._takes_updates else announcements.without_updates
            burst.push_to(self.connection)
