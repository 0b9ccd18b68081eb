"""Publishing from a script or a task queue's worker, with no app and no event loop."""

from typing import Any, Self

from framework.rooms.backplane import RETRY_TIME
from framework.rooms.events import encode_data
from framework.rooms.limits import check_public_name, digest_key


class Publisher:
    """Publishes to the rooms of the servers that have `--backplane url`, and keeps what they ask to be kept.

    It connects when it is first used. Threads may share one, and it survives a fork.
    """

    def __init__(self, url: str) -> None:
        from framework.rooms.backplanes.redis.blocking import BlockingRedis  # needs the redis extra

        self._redis = BlockingRedis(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, room: str, data: Any, *, key: str | None = None, repeat: bool = False) -> str:
        """As `Room.publish`, but it blocks.

        After `BackplaneUnavailable`, try again within four minutes, with the same `key` and `repeat=True`. If
        that key may have been forgotten, the repeat raises `OutcomeUnknown` and publishes nothing.
        """
        digest = digest_key(check_public_name(room), key, repeat)
        return str(self._redis.publish(room, *encode_data(data), digest, RETRY_TIME if repeat else None))

    def close(self) -> None:
        self._redis.close()
