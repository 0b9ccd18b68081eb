"""Publishing from a job or a script, with no app and no event loop."""

from typing import Any, Self

from framework.rooms.events import encode_data
from framework.rooms.limits import check_public_name, digest_key


class Publisher:
    """Publishes to the rooms of the servers that have `--backplane url`, and keeps what they ask to be kept.

    It connects when it is first used. Threads may share one, and it survives a fork.
    """

    def __init__(self, url: str) -> None:
        from framework.rooms.backplanes.redis.blocking import BlockingRedis  # an extra

        self._redis = BlockingRedis(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, room: str, data: Any, *, key: str | None = None) -> str:
        """As `Room.publish`, but it blocks. After `BackplaneUnavailable`, try again with the same `key`."""
        digest = digest_key(check_public_name(room), key)
        return str(self._redis.publish(room, *encode_data(data), digest))

    def close(self) -> None:
        self._redis.close()
