"""A running server: the boss loop, its listening channel, and the workers behind it."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Self

from framework.application import Application
from framework.asgi.types import AsgiApp
from framework.channel import ListeningChannel, ServerBootstrap
from framework.loop import EventLoop, EventLoopGroup
from framework.rooms.registry import RoomRegistry, redis_backplane
from framework.runner import Runner
from framework.server.boss.handle import ThreadHandle, WorkerHandle
from framework.server.boss.process_handle import ProcessHandle, Program
from framework.server.boss.supervisor import Supervisor
from framework.server.descriptors import close_in_forks
from framework.server.errors import StartupError, describe_failure
from framework.server.hooks import Hooks
from framework.server.loader import import_app
from framework.server.logs import logger
from framework.server.settings import Settings
from framework.server.worker.pipelines import PipelineFactory
from framework.server.worker.worker import Worker, initialize_child

_KILL_WAIT = 0.5  # seconds
_BIND_ADVICE = {
    errno.EADDRINUSE: "it is in use. Stop the other server, or choose another with {flag}.",
    errno.EACCES: "permission denied. Choose another with {flag}.",
    errno.EADDRNOTAVAIL: "this machine has no such address. Check --host.",
}


class Server:
    """Serves on threads of its own from `start` until `stop`. Any thread may call its methods.

    The future `started` completes when it is serving, and `stopped` when every worker has exited. If a
    worker cannot start, both fail with a `StartupError`. A stop that comes first cancels `started`.
    Entering a `with` block waits for `started`, and leaving it calls `close`.

    `hooks` apply only to thread workers. A worker process gets its own from the `main()` that it runs.
    """

    supervisor_class = Supervisor

    listener: ListeningChannel
    supervisor: Supervisor
    metrics_listener: ListeningChannel | None = None

    def __init__(
        self, app: str | Application | AsgiApp, settings: Settings, hooks: Hooks | None = None
    ) -> None:
        self.settings = settings
        self.codecs: str = self.settings.codecs  # once it has started, the pair that its workers chose
        self.started: Future[None] = Future()
        self._app = app
        self._hooks = hooks or Hooks()
        self._stop_asked = asyncio.Event()
        self._delay_over = asyncio.Event()
        self._boss: Future[EventLoop] = Future()

    def __enter__(self) -> Self:
        self.start()
        try:
            self.started.result()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return _url(self.listener, "https" if self.settings.certfile else "http")

    @property
    def metrics_url(self) -> str | None:
        return _url(self.metrics_listener, "http") + "/metrics" if self.metrics_listener else None

    def start(self) -> None:
        """Bind the port, or raise `StartupError`, and begin to start the workers."""
        new_handle = self._handle_factory()
        try:
            self._group = EventLoopGroup(1, name="boss", poller=self.settings.poller)
        except ValueError as error:
            raise StartupError(str(error)) from None
        close_in_forks(boss := self._group.next())  # with thread workers, the app can fork the boss's process
        try:
            boss.submit(self._listen, new_handle).result()
        except BaseException:
            self._group.__exit__()
            raise
        self.stopped = boss.submit(self._serve)
        self._boss.set_result(boss)

    def stop(self, delayed: bool = False) -> None:
        """Stop accepting, and drain the workers. With `delayed`, serve for --drain-delay first."""
        if not delayed:
            self._on_boss(self._delay_over.set)
        self._on_boss(self._stop_asked.set)

    def kill(self) -> None:
        """End the workers without a drain, and wait a moment for them to go."""
        self.stop()
        self._on_boss(lambda: self.supervisor.kill())
        if self._boss.done():
            wait([self.stopped], _KILL_WAIT)

    def reload(self) -> None:
        """Replace the workers. During the first start, this waits for that start to finish."""
        self.started.add_done_callback(lambda _: self._on_boss(self.supervisor.reload))

    def replace_thread_workers(self) -> Future[None]:
        """Do for threads what `reload` does for processes, but with the same app. The test clients use it.

        The future completes once the new workers are serving and the old ones have been told to drain.
        """
        return self._group.submit(self.supervisor.start)

    def close(self) -> None:
        """Stop, wait for `stopped`, and end the boss's thread."""
        self.stop()
        if self._boss.done():
            with self._group:
                wait([self.stopped])

    def _on_boss(self, function: Callable[[], object]) -> None:
        """A call from before `start` waits for it, and one from after `close` is dropped."""

        def call(boss: Future[EventLoop]) -> None:
            with suppress(RuntimeError):
                boss.result().call_soon_threadsafe(function)

        self._boss.add_done_callback(call)

    def _handle_factory(self) -> Callable[[int], WorkerHandle]:
        """A function that makes the handle for the worker with a given number."""
        if self.settings.worker_type == "process":
            if not isinstance(self._app, str):
                raise StartupError("Worker processes import the app, so pass its name, such as 'main:app'.")
            program = Program(self._app, self.settings)
            return lambda number: ProcessHandle(number, program)
        try:
            make_app = import_app(self._app, self.settings)
        except Exception as error:
            raise StartupError(describe_failure(error)) from None
        return lambda number: self._thread_handle(number, make_app, self._hooks)

    def _thread_handle(self, number: int, make_app: Callable[[], Application], hooks: Hooks) -> ThreadHandle:
        worker = partial(Worker, make_app, self.settings, hooks)
        return ThreadHandle(number, self.settings.poller, lambda control, hub: worker(control, hub).run())

    async def _serve(self) -> None:
        starting = asyncio.create_task(self._start())
        stopping = asyncio.create_task(self._stop_asked.wait())
        try:
            await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
            if starting.cancel():
                self.started.cancel()
            elif error := starting.exception():
                self.started.set_exception(error)
                raise error
            else:
                self.started.set_result(None)
                await stopping
                await self._wait_drain_delay()
                timeout = self.settings.drain_timeout
                logger.info("Draining, for up to %gs. A second signal exits at once.", timeout)
        finally:
            stopping.cancel()
            await self.supervisor.drain()

    async def _start(self) -> None:
        if url := self.settings.backplane:  # connect once, so that a wrong URL stops the server with an error
            try:
                async with RoomRegistry({}).connected(redis_backplane(url, 0)):
                    pass
            except (ImportError, ValueError, ConnectionError) as error:
                raise StartupError(f"--backplane: {error}") from None
        await self.supervisor.start()
        # The app may have its own default for --uds-mode. The boss does not import the app, so it learns that
        # value from a worker.
        for worker in self.supervisor.dispatcher.workers:
            self._set_uds_mode(worker.ready.uds_mode)
            self.codecs = worker.ready.codecs

    async def _wait_drain_delay(self) -> None:
        """Keep serving for --drain-delay. A balancer sends connections until it has seen `/ready` fail."""
        if (delay := self.settings.drain_delay) and not self._delay_over.is_set():
            logger.info("Leaving: /ready fails, and serving goes on for %gs.", delay)
            self.supervisor.announce_leaving()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._delay_over.wait(), delay)

    def _listen(self, new_handle: Callable[[int], WorkerHandle]) -> None:
        self.supervisor = self.supervisor_class(self.settings, new_handle)
        settings, boss, dispatcher = self.settings, self.supervisor.loop, self.supervisor.dispatcher
        bootstrap = ServerBootstrap().group(boss, dispatcher).child_handler(initialize_child)
        self.listener = dispatcher.listener = self._bind(bootstrap, settings.port, "--port", settings.uds)
        self._set_uds_mode(settings.uds_mode)
        if settings.metrics_port is not None:
            try:
                from framework.server.metrics.endpoint import metrics_app
            except ImportError:
                raise StartupError(
                    "--metrics-port needs the 'metrics' extra: pip install prometheus-client"
                ) from None
            app = metrics_app(self.supervisor)
            pipelines = PipelineFactory(app, Settings(access_log=False), Runner(boss), Hooks())
            bootstrap = ServerBootstrap().group(boss, boss).child_handler(pipelines.build)
            self.metrics_listener = self._bind(bootstrap, settings.metrics_port, "--metrics-port", None)

    def _set_uds_mode(self, mode: str | None) -> None:
        if self.settings.uds and mode:
            os.chmod(self.settings.uds, int(mode, 8))

    def _bind(self, bootstrap: ServerBootstrap, port: int, flag: str, path: str | None) -> ListeningChannel:
        host = self.settings.host.strip("[]")
        try:
            return bootstrap.bind_unix(path) if path else bootstrap.bind(host, port)
        except (socket.gaierror, UnicodeError):
            raise StartupError(f"Cannot find the address of {host!r}. Check --host.") from None
        except OSError as error:
            advice = _BIND_ADVICE.get(error.errno or 0, "").format(flag="--uds" if path else flag)
            raise StartupError(f"Cannot listen on {path or f'{host}:{port}'}: {advice or error}") from None


def _url(listener: ListeningChannel, scheme: str) -> str:
    if not isinstance(listener.address, tuple):
        return f"unix:{listener.address}"
    host, port = listener.address[:2]
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
