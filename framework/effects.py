"""Holding a handler's effects, such as a publish, until its transaction has committed.

A dependency that yields is taken to be a transaction, whichever database library it uses. While one is
open, effects are held in order. They happen once all such dependencies have closed without an error, and
otherwise never. `framework.sql` goes further: it takes the held effects and stores them in the transaction.
"""

from abc import ABC, abstractmethod
from contextvars import ContextVar

MAX_HELD, MAX_HELD_SIZE = 100_000, 64 * 1024**2  # effects, and their bytes, for one request or call


class Effect(ABC):
    """Something that others would see at once, and that a rollback could not take back."""

    __slots__ = ()

    revokes: bool  # whether it takes someone's access away

    @property
    @abstractmethod
    def size(self) -> int:
        """The bytes of data that it keeps in memory while it is held."""

    @abstractmethod
    async def release(self) -> None:
        """Make it happen after the commit. It is too late to undo the request, so this waits or logs.

        It raises only if the caller must learn that the effect may be missing.
        """


class Invocation:
    """One run of a handler and its dependencies, as the code inside it sees that run.

    `call_id` and `repeat` are those of a gateway's call. `idempotency_key` is set if that call is idempotent,
    and is the same for each repeat of it. `result` is the call's JSON, once its handler has returned.
    """

    __slots__ = (
        "holding", "call_id", "repeat", "idempotency_key", "result", "key_uses", "failed_keys", "held",
        "_size",
    )  # fmt: skip

    def __init__(self, call_id: str = "", repeat: bool = False, idempotency_key: str = "") -> None:
        self.holding = False
        self.call_id, self.repeat, self.idempotency_key = call_id, repeat, idempotency_key
        self.result: bytes | None = None
        self.key_uses: dict[str, int] = {}  # by room, how many publishes had `call_id` as key
        self.failed_keys: dict[str, list[bytes]] = {}  # by room, the keys of those that have failed
        self.held: list[Effect] = []
        self._size = 0

    def hold(self, effect: Effect) -> None:
        if len(self.held) >= MAX_HELD or self._size + effect.size > MAX_HELD_SIZE:
            raise RuntimeError(
                f"A request or call may hold {MAX_HELD:,} effects, of {MAX_HELD_SIZE // 1024**2} MiB in all, "
                "until its dependencies close. Use smaller transactions, or pass now=True."
            )
        self.held.append(effect)
        self._size += effect.size

    def drop_held(self, keep: int) -> None:
        """Forget all but the first `keep` effects, as when a savepoint is rolled back."""
        self._size -= sum(effect.size for effect in self.held[keep:])
        del self.held[keep:]

    def take_held(self) -> list[Effect]:
        """The effects that are held so far, in order. The caller becomes responsible for them."""
        held, self.held, self._size = self.held, [], 0
        return held

    async def settle(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """The exit callback that runs after those of the dependencies."""
        self.holding = False  # a task that the handler has left running has nothing more to wait for
        held, failures = self.take_held(), []
        for effect in held if error is None else ():
            try:
                await effect.release()
            except Exception as failure:  # the others were committed too, so they still happen
                failures.append(failure)
        if failures:
            raise failures[0]


# Set only for handlers that need it: those with a dependency that yields, and those that take their `Call`.
current_invocation: ContextVar[Invocation | None] = ContextVar("current_invocation", default=None)


def hold(effect: Effect) -> bool:
    """Hold `effect` if the running handler has a transaction open, and return whether it was held."""
    if (invocation := current_invocation.get()) and invocation.holding:
        invocation.hold(effect)
        return True
    return False


class AlreadyAnswered(Exception):
    """A dependency raises this to answer a repeated call with the JSON `result` of its first run."""

    def __init__(self, result: bytes) -> None:
        super().__init__("This call has been answered before.")
        self.result = result
