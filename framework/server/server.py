"""A running server: the boss loop, its listening channel, and the workers behind it."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import Self

from framework.application import Application
from framework.asgi.types import AsgiApp
from framework.channel import ListeningChannel, ServerBootstrap
from framework.loop import EventLoop, EventLoopGroup
from framework.runner import Runner
from framework.server.backplanes import check_backplane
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

_CLOSE_TIME = 1.0
_BIND_ADVICE = {
    errno.EADDRINUSE: "it is in use. Stop the other server, or choose another with {flag}.",
    errno.EACCES: "permission denied. Choose another with {flag}.",
    errno.EADDRNOTAVAIL: "this machine has no such address. Check --host.",
}


class Server:
    """Serves on threads of its own from `start` until `stop`. Any thread may call its methods.

    The future `started` completes when it is serving, and `stopped` when every worker has exited. If it
    cannot start, both fail with a `StartupError`. If it is stopped while starting, `started` is cancelled.
    Entering a `with` block waits for `started`. Leaving it stops the server and waits for `stopped`.
    """

    supervisor_class = Supervisor

    listener: ListeningChannel
    supervisor: Supervisor
    metrics_listener: ListeningChannel | None = None

    def __init__(
        self, app: str | Application | AsgiApp, settings: Settings, hooks: Hooks | None = None
    ) -> None:
        """`hooks` apply only to thread workers.

        A worker process runs the `main()` of the module that its `Program` names, and that function supplies
        its hooks.
        """
        self.settings = settings
        self.started: Future[None] = Future()
        self._app = app
        self._hooks = hooks or Hooks()
        self._stop_asked = asyncio.Event()
        self._delay_over = asyncio.Event()
        self._groups = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        try:
            self.started.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.stopped.exception()
        self.close()

    @property
    def url(self) -> str:
        return _url(self.listener, "https" if self.settings.certfile else "http")

    @property
    def metrics_url(self) -> str | None:
        return _url(self.metrics_listener, "http") + "/metrics" if self.metrics_listener else None

    def start(self) -> None:
        try:
            new_handle = self._handle_factory()
            self._boss = self._group(1, "boss").next()
        except BaseException:
            self.close()
            raise
        close_in_forks(self._boss)  # with thread workers, the app can fork the boss's process
        self.stopped = self._boss.submit(self._serve, new_handle)

    @property
    def failed(self) -> bool:
        """Whether the app's shutdown failed. Read it after `stopped` has completed."""
        return self.supervisor.failed

    def stop(self, delayed: bool = False) -> None:
        """Stop accepting, and drain the workers. With `delayed`, serve for --drain-delay first."""
        if not delayed:
            self._on_boss(self._delay_over.set)
        self._on_boss(self._stop_asked.set)

    def kill(self) -> None:
        """End the workers without waiting for them."""
        self.stop()
        self._on_boss(lambda: self.supervisor.kill())

    def reload(self) -> None:
        """Replace the workers. During the first start, this waits for that start to finish."""
        self.started.add_done_callback(lambda _: self._on_boss(self.supervisor.reload))

    def replace_thread_workers(self) -> Future[None]:
        """Do for threads what `reload` does for processes, but with the same app. The test clients use it.

        The future completes once the new workers are serving and the old ones have been told to drain.
        """
        self._loops = list(self._group(self.settings.workers, "worker"))
        return self._boss.submit(self.supervisor.start)

    def close(self) -> None:
        """End the loops' threads, once the server has `stopped`."""
        self._groups.close()

    def _on_boss(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # it has closed
            self._boss.call_soon_threadsafe(function)

    def _group(self, size: int, name: str) -> EventLoopGroup:
        try:
            group = EventLoopGroup(size, name=name, poller=self.settings.poller)
        except ValueError as error:
            raise StartupError(str(error)) from None
        self._groups.callback(_end_threads, group)
        return group

    def _handle_factory(self) -> Callable[[int], WorkerHandle]:
        """A function that makes the handle for the worker with a given number."""
        target = self._app
        if self.settings.worker_type == "process":
            if not isinstance(target, str):
                raise StartupError("Worker processes import the app, so pass its name, such as 'main:app'.")
            program = Program(target, self.settings)
            return lambda number: ProcessHandle(number, program)
        try:
            make_app = import_app(target, self.settings)
        except Exception as error:
            raise StartupError(describe_failure(error)) from None
        self._loops = list(self._group(self.settings.workers, "worker"))
        return lambda number: self._thread_handle(number, self._loops[number - 1], make_app, self._hooks)

    def _thread_handle(
        self, number: int, loop: EventLoop, make_app: Callable[[], Application], hooks: Hooks
    ) -> ThreadHandle:
        # `links` are the worker's two sockets: one to the boss for control messages, and one to the hub.
        return ThreadHandle(number, loop, lambda *links: Worker(make_app, self.settings, hooks, *links).run())

    async def _serve(self, new_handle: Callable[[int], WorkerHandle]) -> None:
        self.supervisor = supervisor = self.supervisor_class(self.settings, new_handle)
        stop = asyncio.ensure_future(self._stop_asked.wait())
        try:
            self._listen()
            await check_backplane(self.settings)
            start = asyncio.ensure_future(supervisor.start())
            await asyncio.wait([start, stop], return_when=asyncio.FIRST_COMPLETED)
            if start.cancel():
                self.started.cancel()
                return
            start.result()
            # The app may have its own default for --uds-mode. The boss does not import the app, so it learns
            # that value from a worker.
            if supervisor.dispatcher.workers:
                self._set_uds_mode(supervisor.dispatcher.workers[0].ready.uds_mode)
            self.started.set_result(None)
            await stop
            await self._wait_drain_delay()
            logger.info(
                "Draining, for up to %gs. A second signal exits at once.", self.settings.drain_timeout
            )
        except Exception as error:
            self.started.set_exception(error)
            raise
        finally:
            stop.cancel()
            supervisor.dispatcher.stop_accepting()
            await supervisor.drain()

    async def _wait_drain_delay(self) -> None:
        """Keep serving for --drain-delay. A balancer sends connections until it has seen `/ready` fail."""
        if (delay := self.settings.drain_delay) and not self._delay_over.is_set():
            logger.info("Leaving: /ready fails, and serving goes on for %gs.", delay)
            self.supervisor.announce_leaving()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._delay_over.wait(), delay)

    def _listen(self) -> None:
        settings, dispatcher = self.settings, self.supervisor.dispatcher
        bootstrap = ServerBootstrap().group(self._boss, dispatcher).child_handler(initialize_child)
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
            pipelines = PipelineFactory(app, Settings(access_log=False), Runner(self._boss), Hooks())
            bootstrap = ServerBootstrap().group(self._boss, self._boss).child_handler(pipelines.build)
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


def _end_threads(group: EventLoopGroup) -> None:
    """Shut a group down. If a handler has blocked a loop, it is left running: a thread cannot be killed."""
    if wait([group.shutdown_gracefully(timeout=_CLOSE_TIME)], 3 * _CLOSE_TIME).done:
        group.__exit__()


def _url(listener: ListeningChannel, scheme: str) -> str:
    if not isinstance(listener.address, tuple):
        return f"unix:{listener.address}"
    host, port = listener.address[:2]
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
