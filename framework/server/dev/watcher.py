"""Noticing that a project's files have changed.

The kernel's events only say when to look. What has changed is found by comparing two scans, so nothing
is missed while a new directory is being added to the watch.
"""

import functools
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import watchfiles

from framework.server.logs import logger

SUFFIXES = (".py", ".html", ".jinja", ".jinja2", ".j2", ".toml", ".yaml", ".yml", ".ini", ".env")
_IGNORED = {"__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_QUIET_MS, _LONGEST_WAIT_MS = 20, 200  # an editor's save, or a checkout, is several events


class Watcher:
    """In a `with` block, calls `changed` with the paths, from a thread of its own."""

    def __init__(self, root: str, changed: Callable[[list[str]], None]) -> None:
        self._root = root
        self._changed = changed
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self._directories, self._stamps = scan(root)
        logging.getLogger("watchfiles").setLevel(logging.WARNING)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._watch()
            except FileNotFoundError:  # a directory has gone since the scan
                self._stop.wait(_LONGEST_WAIT_MS / 1000)
                self._compare()
            except (OSError, RuntimeError) as error:
                logger.error("Cannot watch files (%s). Set WATCHFILES_FORCE_POLLING=1 and restart.", error)
                return

    def _watch(self) -> None:
        """Until there is a new directory. A recursive watch would cover the virtualenv too."""
        watched = self._directories
        events = watchfiles.watch(
            *watched,
            watch_filter=lambda _, path: path.endswith(SUFFIXES) or path in watched or os.path.isdir(path),
            recursive=False,
            step=_QUIET_MS,
            debounce=_LONGEST_WAIT_MS,
            rust_timeout=_LONGEST_WAIT_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
            ignore_permission_denied=True,
        )
        for count, changes in enumerate(events):
            if changes or not count:
                self._compare()
                if self._directories != watched or any(path in watched for _, path in changes):
                    return

    def _compare(self) -> None:
        before = self._stamps
        self._directories, self._stamps = scan(self._root)
        if paths := sorted({path for path, _ in before.items() ^ self._stamps.items()}):
            self._changed(paths)


def scan(root: str) -> tuple[set[str], dict[str, object]]:
    """The project's directories, and for each of its files a value that an edit changes."""
    directories, stamps = {root}, {}
    for directory, children, files in os.walk(root):
        if directory != root and not _ENVIRONMENT_MARKS.isdisjoint([*children, *files]):
            children.clear()
            continue
        directories.add(directory)
        children[:] = [name for name in children if name not in _IGNORED and not name.startswith(".")]
        for path in (os.path.join(directory, name) for name in files if name.endswith(SUFFIXES)):
            with suppress(OSError):
                stamps[path] = _stamp(path, os.stat(path).st_ctime_ns)
    return directories, stamps


@functools.cache
def _stamp(path: str, changed_at: int) -> object:
    """Saving code always counts. Other files count by content, as an app may write one when it starts."""
    return changed_at if path.endswith(".py") else hash(Path(path).read_bytes())
