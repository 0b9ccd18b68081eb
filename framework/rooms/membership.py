"""A socket's membership of a room, be it a plain WebSocket or a gateway's peer.

A membership is *paused* whenever it is not known that the socket may hear what comes next. It begins paused,
until a plain socket's handshake is done or a gateway's room handler has returned. A gateway's is paused again
by each refresh and each gap, until the handler has run once more. Messages wait in the feed meanwhile.
"""

import time
from abc import abstractmethod
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

from framework.http.errors import HTTPException
from framework.rooms.backplane import NOWHERE, BackplaneUnavailable, Cursor
from framework.rooms.events import Announcements, RoomEvent, cursor_event
from framework.rooms.feed import NOW, START
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.options import RoomOptions
from framework.rooms.subscriber import Departure, Subscriber
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import RESTARTING, TRY_AGAIN_LATER
from framework.websocket.websocket import WebSocket, deciding_since, open_connection

REMOVED = "You have been removed from the room."

_RELOAD_GRACE = 5.0  # a client that a reload sends away is expected back, whatever `leave_grace` is
# One pause keeps this many bytes of messages without history, and this many events in all.
_MAX_HELD_SIZE, _MAX_HELD = 64 * 1024, 512

# The membership that the running room handler decides on. That handler's `room.join(peer)` admits it.
deciding: ContextVar["PeerMembership | None"] = ContextVar("deciding", default=None)


class SocketOwner:
    """Stands for its `socket` in `room.join`, `leave`, `update` and `publish(exclude=)`, as a `Peer` does."""

    __slots__ = ()

    socket: WebSocket


@dataclass(slots=True)
class _Pause:
    """No message after `cursor` is sent until a check that began after this pause has passed.

    `held` has the events that history does not keep. It is `None` if they are not being kept, in which case
    the client needs the whole state and the list of who is present.
    """

    cursor: Cursor
    held: list[RoomEvent | Announcements] | None
    held_size: int = 0
    is_checking: bool = False


class Membership(Subscriber):
    """What both kinds of membership share. `holder` is what the app passes to `room.join`.

    Its backlog is the connection's own write queue, so a broadcast never waits for anyone.
    """

    __slots__ = (
        "holder", "feed", "member", "meta", "user", "tag", "envelope", "connection", "_removals", "_since",
        "_client", "_pauses", "_opening", "_check_began", "_is_updated",
    )  # fmt: skip

    def __init__(
        self,
        rooms: LoopRooms,
        name: str,
        options: RoomOptions,
        holder: WebSocket | SocketOwner,
        since: str | None,
    ) -> None:
        self.holder, self.feed = holder, rooms.open_feed(name, options)
        self.member = self.user = self.connection = None
        self.meta = self.tag = self._client = ""
        self.envelope = True
        self._removals, self._since = rooms.removals, self.feed.since_for(since)
        # There are at most two: one that is being checked, and one for whatever has happened since.
        self._pauses: tuple[_Pause, ...] = (_Pause(NOWHERE, []),)
        self._opening: list[RoomEvent] | None = []  # events to send first, until the first `resume`
        self._check_began = 0.0
        self._is_updated = False  # whether its meta is from `update`, and not from `join`
        self.feed.attach(self)

    @property
    def is_active(self) -> bool:
        return self in self.feed

    # Joining

    def watch(self, connection: WebSocketConnection) -> None:
        """Send events to this connection, and leave when it closes."""
        self.connection = connection
        if connection.outcome:
            self._closed(connection)
        elif self.is_active:
            connection.on_close.append(self._closed)

    async def _enter(self, member: str | None, meta: str, now: Cursor) -> Cursor | None:
        """Take a place in the room and return it, unless the member has been removed meanwhile."""
        feed, since = self.feed, self._since
        self.member, self.meta = member, meta
        await self._restore_meta()
        cursor, is_gap = await feed.locate(since, now), False
        if feed.options.private_history:
            cursor, is_gap = await self._limit_to_own_history(cursor, now)
        if self._removals.include(feed.name, (member, self.user), since=self._check_began):
            feed.expel(self)
        if not feed.place(self, cursor):
            return None
        if is_gap:
            self.deliver(RoomEvent("gap", feed.name, cursor))
        elif since in (START, NOW):
            self.deliver(cursor_event(feed.name, cursor))
        return cursor

    # What the backplane remembers of a member between connections

    async def _limit_to_own_history(self, cursor: Cursor, now: Cursor) -> tuple[Cursor, bool]:
        """Where to begin, which is never before the first admission, and whether that leaves a gap."""
        feed, earliest = self.feed, await self._first_admission(now)
        if self._since in (None, "", NOW):
            return cursor, False
        if cursor.epoch == feed.position.epoch and cursor > feed.position:
            await feed.backplane.sync()  # the cursor is either made up, or from a worker that is ahead
        is_real = self._since != START and cursor.epoch == earliest.epoch == feed.position.epoch
        if is_real and cursor <= feed.position and (cursor >= earliest or await self._was_just_upgraded()):
            return cursor, False
        return earliest, self._since != START

    async def _was_just_upgraded(self) -> bool:
        """Version 0.1 stored no admissions, so upgrade.lua stores a time until which cursors are trusted."""
        until = await self.feed.backplane.remember(
            self.feed.name, "upgraded", "", replace=False
        )  # only reads
        return time.time() * 1000 < int(until or 0)

    async def _first_admission(self, now: Cursor) -> Cursor:
        """Where the room stood when this user was first admitted. That is `now`, if it is the first time."""
        if not (who := self._admitted_as()):
            return now
        stored = Cursor.parse(await self.feed.backplane.remember(self.feed.name, who, str(now), False))
        return stored if stored.epoch == now.epoch else now

    def forget_admission(self) -> None:
        """The user has lost access. If they regain it, they get nothing from the time in between."""
        if self.feed.options.private_history and (who := self._admitted_as()):
            self.feed.backplane.forget(self.feed.name, who)

    def _admitted_as(self) -> str | None:
        return self.member

    async def _restore_meta(self) -> None:
        """A client that resumes gets back what `update` last set. One that begins afresh forgets that."""
        if key := self._meta_key():
            is_afresh = self._since in (None, "", START, NOW)
            if stored := await self.feed.backplane.remember(self.feed.name, key, "", is_afresh):
                self.meta, self._is_updated = "" if stored == "null" else stored, True

    async def _store_meta(self) -> None:
        if key := self._meta_key():
            await self.feed.backplane.remember(self.feed.name, key, self.meta or "null", True)
        else:
            await self.feed.backplane.sync()

    def _meta_key(self) -> str | None:
        return self.member and f"meta {self._client} {self.user} {self.member}"

    # While it is in the room

    def exclusion_tag(self) -> str:
        self.tag = self.tag or self.feed.add_tag(self)
        return self.tag

    async def update(self, meta: str) -> None:
        if self.member is None:
            raise RuntimeError(
                "Meta belongs to a member, and this socket joined as none. Pass member= to join."
            )
        self.meta, self._is_updated = meta, True
        self.feed.meta_changed(self)
        if self.feed.backplane.available:
            await self._store_meta()  # the round trip also paces a client that sends nothing but updates

    def leave(self) -> None:
        self.feed.remove(self)

    def disconnect(self, returning: bool) -> None:
        """The socket is going. A member who is `returning` on another connection stays present."""
        self.feed.remove(self, "closed", min_grace=_RELOAD_GRACE if returning else 0.0)

    def _closed(self, connection: WebSocketConnection) -> None:
        self.disconnect(returning=connection.outcome is not None and connection.outcome.code == RESTARTING)

    # Pauses

    @property
    def paused_at(self) -> Cursor | None:
        return self._pauses[0].cursor if self._pauses else None

    def send_held(self) -> None:
        """The check has passed. Send the events that the pause has kept."""
        pause = self._pauses[0]
        held, pause.held = pause.held, []
        for each in held or ():
            if isinstance(each, RoomEvent):
                self._send(each)
            else:  # a client resumes from an event's cursor, so that must not be older than its last message
                self._send_announcements(each.at(self.feed.cursor_of(self)))

    def resume(self) -> None:
        """The check has passed. Let messages flow, as far as the next pause if there is one."""
        opening, self._opening = self._opening, None
        for event in opening or ():
            self.deliver(event)
        self.send_held()
        self._pauses = self._pauses[1:]
        self.feed.start(self)

    # As a subscriber

    def deliver(self, event: RoomEvent) -> None:
        if event.position and self._opening is not None:
            self._opening.append(event)
        elif event.position or not self._pauses:
            self._send(event)
        elif (pause := self._pauses[-1]).held is not None and pause.held_size < _MAX_HELD_SIZE:
            pause.held.append(event)
            pause.held_size += event.size

    def announce(self, announcements: Announcements) -> None:
        if not self._pauses:
            self._send_announcements(announcements)
        elif (held := self._pauses[-1].held) is not None:
            held.append(announcements)

    def departed(self, why: Departure) -> None:
        self.feed.memberships.pop(self.holder, None)
        if why == "removed":  # a join that raced with the removal may have stored the admission again
            self.forget_admission()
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

    @abstractmethod
    def _send_announcements(self, announcements: Announcements) -> None: ...


class SocketMembership(Membership):
    """A plain WebSocket's. Its only pause lasts until its handshake is done."""

    __slots__ = ("_takes_updates",)

    async def join(self, ws: WebSocket, member: str | None, meta: str, envelope: bool) -> None:
        """Put the socket in the room, and then accept it, so that an open socket is a member."""
        self.envelope = envelope
        self._takes_updates = False  # it is sent `update` events only once it has had meta of its own
        # A removal bars this join if it came after the handler began to decide, unless it has already taken
        # this socket out. `departed` notes that among the removals, under a name that no member can have.
        taken_out = self._removals.time_of(self.feed.name, f"socket {id(ws)}")
        self._check_began = max(deciding_since(ws), taken_out)
        self.feed.memberships[ws] = self
        try:
            await self.feed.wait_in_sync(self)
            await self._enter(member, meta, self.feed.position)
            self.watch(await open_connection(ws))
        except BaseException:
            self.leave()
            raise
        self.resume()

    def departed(self, why: Departure) -> None:
        super().departed(why)
        if why == "removed":  # that removal has had its effect, so the handler may choose to join again
            self._removals.add(self.feed.name, f"socket {id(self.holder)}")

    def removals_lost(self, cursor: Cursor) -> None:
        """The handler has to decide again, which it does only on a new connection."""
        if self.member is not None and self.connection:
            self.connection.send_close(TRY_AGAIN_LATER, "the room could not be followed")

    def _meta_key(self) -> str | None:
        """A socket whose handler passes no `since` cannot resume, so nothing is stored for it."""
        return None if self._since is None else super()._meta_key()

    def _send_announcements(self, announcements: Announcements) -> None:
        self._takes_updates |= bool(self.meta)
        if self.connection and self.envelope:
            burst = announcements.with_updates if self._takes_updates else announcements.without_updates
            burst.push_to(self.connection)


class PeerMembership(Membership):
    """A gateway's peer's. `user` and `client` identify the peer and its tab across connections."""

    __slots__ = ("has_joined", "is_admitted", "was_dismissed", "checked_at")

    def __init__(
        self,
        rooms: LoopRooms,
        name: str,
        options: RoomOptions,
        peer: SocketOwner,
        since: str | None,
        user: str | None,
        client: str,
    ) -> None:
        super().__init__(rooms, name, options, peer, since)
        self.user, self._client, self._pauses[0].held = user, client, None
        self.has_joined = False
        self.is_admitted = False  # whether the latest check has called `join`
        self.was_dismissed = False  # whether the app has ended it, by `remove` or `leave`
        self.checked_at = NOWHERE  # where the room stood when the latest check began

    @abstractmethod
    def check_again(self) -> None:
        """Arrange to call `begin_check`, run the room's handler, and then call `resume` or `leave`."""

    @property
    def needs_state(self) -> bool:
        """Whether the client must be sent the state after this check, even if it has not changed."""
        return self._pauses[0].held is None

    async def begin_check(self) -> None:
        """Call this before the handler runs. From then on, no removal or refresh can be missed."""
        await self.feed.wait_in_sync(self)
        self._pauses[0].is_checking, self.is_admitted = True, False
        self._check_began, self.checked_at = time.monotonic(), self.feed.newest_for(self)

    async def admit(self, member: str | None, meta: str) -> None:
        """The room's handler has called `room.join(peer)`.

        The peer begins where the room stood as that handler began, since it may already have read the state.
        """
        feed = self.feed
        if self.is_active and not self.has_joined:
            feed.memberships[self.holder] = self
            now = self.checked_at if self.checked_at.epoch == feed.position.epoch else feed.position
            if cursor := await self._enter(member, meta, now):
                self.has_joined = True
                self.checked_at = max(cursor, now) if cursor.epoch == now.epoch else now
        elif self.is_active and self.needs_state:
            # After a gap the backplane may have lost the first admission and the meta, so store them again.
            with suppress(BackplaneUnavailable):
                if feed.options.private_history:
                    await self._first_admission(feed.cursor_of(self))
                if self._is_updated:
                    await self._store_meta()
        if self.was_dismissed:
            raise HTTPException(403, REMOVED)
        self.is_admitted = True

    def resume(self) -> None:
        super().resume()
        if self._pauses and self.is_active:
            self.check_again()

    def refresh(self, cursor: Cursor) -> None:
        """Refreshes are merged: a check that has yet to begin covers them all."""
        if not self._pauses or self._pauses[-1].is_checking:
            self._pauses += (_Pause(cursor, []),)
            self.feed.pause(self)
            if len(self._pauses) == 1:
                self.check_again()

    def removals_lost(self, cursor: Cursor) -> None:
        self.refresh(cursor)

    def announce(self, announcements: Announcements) -> None:
        if self._pauses and len(self._pauses[-1].held or ()) >= _MAX_HELD:
            self._pauses[-1].held = None
        super().announce(announcements)

    def departed(self, why: Departure) -> None:
        super().departed(why)
        self.was_dismissed = why in ("left", "removed")

    def _admitted_as(self) -> str | None:
        """Peers may share a member, so an anonymous one is known by its client's secret."""
        return self.user or (self._client and f"client {self._client}")

    def _send(self, event: RoomEvent) -> None:
        super()._send(event)
        if event.type == "gap" and event.position:
            self.refresh(event.position)
            for pause in self._pauses:
                pause.cursor = event.position
            self._pauses[-1].held = None

    def _send_announcements(self, announcements: Announcements) -> None:
        if announcements.events[0].type == "gap":
            self.deliver(announcements.events[0])
        elif self.connection:
            announcements.with_updates.push_to(self.connection)
