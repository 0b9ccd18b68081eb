"""Publishing through Redis without an event loop, for `Publisher`."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha1
from typing import Any

from redis import ConnectionPool, RedisError, Sentinel
from redis import connection as blocking
from redis.exceptions import NoScriptError

from framework.rooms.backplane import HISTORY_SIZE, BackplaneUnavailable, Cursor
from framework.rooms.backplanes.redis import script
from framework.rooms.backplanes.redis.address import TIMEOUT, Master, describe, parse_address
from framework.rooms.backplanes.redis.retention import Retention
from framework.rooms.options import RoomOptions, RoomRules


class BlockingRedis:
    def __init__(self, url: str) -> None:
        self._address = address = parse_address(url)
        self._sentinel = Sentinel(address.sentinels, sentinel_kwargs=address.sentinel_options)
        self._pools: dict[Master | None, ConnectionPool] = {}  # one for each master that Sentinel has named

    def publish(self, room: str, kind: str, data: bytes, key: bytes, retry_age: float | None) -> Cursor:
        retention = Retention(HISTORY_SIZE, RoomRules(), serving=False)
        try:
            with self._connection(master := self._find_master()) as connection:
                script.check_server(info := _ask(connection, "INFO"))
                while not script.is_upgraded(self._run(connection, "upgrade")):
                    pass
                retention.learn(self._run(connection, "policies", *script.lineage_arguments(info)))
                limits = *retention.batch_limits(), room, *retention.room_limits(room, RoomOptions())
                message = script.publish_arguments((kind, data, ""), key, b"", retry_age)
                [reply] = self._run(connection, "publish", *limits, *message)
            if self._find_master() != master:  # a former master takes messages for a while, and loses them
                raise BackplaneUnavailable("Redis failed over as the message was published.")
        except (RedisError, ConnectionError) as error:
            raise BackplaneUnavailable(f"Cannot publish through Redis: {describe(error)}") from error
        return script.published_cursor(reply)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.disconnect()
        for client in self._sentinel.sentinels:
            client.close()

    def _find_master(self) -> Master | None:
        return self._sentinel.discover_master(self._address.service) if self._address.sentinels else None

    @contextmanager
    def _connection(self, master: Master | None) -> Iterator[Any]:
        """One connection for a whole publish, so that the Redis that was checked is the one that takes it."""
        if master not in self._pools:
            options: dict[str, Any] = {"socket_connect_timeout": TIMEOUT} | self._address.options_for(master)
            connection_class = getattr(blocking, self._address.connection_class.__name__)
            self._pools.setdefault(
                master, ConnectionPool(connection_class, **options, socket_timeout=TIMEOUT)
            )
        connection: Any = self._pools[master].get_connection()
        try:
            yield connection
        except BaseException:
            connection.disconnect()  # it may lead to a demoted master, while the address leads to the new one
            raise
        finally:
            self._pools[master].release(connection)

    def _run(self, connection: Any, operation: str, *arguments: Any) -> Any:
        source = script.source(self._address.database, for_publishing=operation == "publish")
        digest = sha1(source.encode(), usedforsecurity=False).hexdigest()
        try:
            return _ask(connection, "EVALSHA", digest, 0, operation, *arguments)
        except NoScriptError:
            return _ask(connection, "EVAL", source, 0, operation, *arguments)


def _ask(connection: Any, *command: Any) -> Any:
    connection.send_command(*command)
    return connection.read_response()
