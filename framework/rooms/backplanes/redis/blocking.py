"""Publishing through Redis without an event loop, for `Publisher`."""

from typing import Any

from redis import ConnectionPool, Redis, RedisError, Sentinel
from redis import connection as blocking

from framework.rooms.backplane import HISTORY_SIZE, BackplaneUnavailable, Cursor, RoomOptions
from framework.rooms.backplanes.redis import script
from framework.rooms.backplanes.redis.address import TIMEOUT, Master, describe, parse_address
from framework.rooms.backplanes.redis.retention import Retention


class BlockingRedis:
    def __init__(self, url: str) -> None:
        self._address = address = parse_address(url)
        self._sentinel = Sentinel(address.sentinels, sentinel_kwargs=address.sentinel_options)
        self._clients: dict[Master | None, Redis] = {}  # one for each master that Sentinel has named

    def publish(self, room: str, kind: str, data: bytes, key: bytes) -> Cursor:
        retention = Retention(HISTORY_SIZE, {}, serving=False)
        try:
            redis, master = self._follow_master()
            retention.learn(self._run(redis, "policies"))
            limits = retention.limits(room, RoomOptions())
            reply = self._run(redis, "publish", room, *limits, key, "", kind, data)
            if self._follow_master()[1] != master:  # the former master takes messages, and loses them
                raise BackplaneUnavailable("Redis failed over as the message was published.")
        except RedisError as error:
            raise BackplaneUnavailable(f"Cannot publish through Redis: {describe(error)}") from error
        return script.published_cursor(reply)

    def close(self) -> None:
        for client in (*self._clients.values(), *self._sentinel.sentinels):
            client.close()

    def _run(self, redis: Redis, operation: str, *arguments: Any) -> Any:
        source = script.source(self._address.database, when_full=operation != "publish")
        return redis.register_script(source)(args=[operation, *arguments])

    def _follow_master(self) -> tuple[Redis, Master | None]:
        master = self._sentinel.discover_master(self._address.service) if self._address.sentinels else None
        if master not in self._clients:
            self._clients.setdefault(master, self._connect(master))
        return self._clients[master], master

    def _connect(self, master: Master | None) -> Redis:
        """The pool's connections retry nothing, since a publish that is repeated may be doubled."""
        address = self._address
        options: dict[str, Any] = {"socket_connect_timeout": TIMEOUT} | address.options_for(master)
        connection_class = getattr(blocking, address.connection_class.__name__)
        return Redis.from_pool(ConnectionPool(connection_class, **options, socket_timeout=TIMEOUT))
