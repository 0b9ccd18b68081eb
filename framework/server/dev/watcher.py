"""Noticing that a project's files have changed.

The kernel's events only say when to look. What has changed is found by comparing two scans, so nothing
is missed while a new directory is being added to the watch.
"""

import logging
import os
import threading
from collections.abc import Callable
from typing import Self

import watchfiles

from framework.server.dev.files import ProjectFiles
from framework.server.logs import logger, valid_text

_QUIET_MS, _LONGEST_WAIT_MS = 20, 200  # an editor's save, or a checkout, is several events


class Watcher:
    """In a `with` block, calls `changed` with the paths, from a thread of its own."""

    def __init__(self, files: ProjectFiles, changed: Callable[[list[str]], None]) -> None:
        self._files = files
        self._changed = changed
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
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
            except (OSError, RuntimeError) as error:
                # It is no lasting trouble that a directory has gone since the scan, or that watchfiles
                # gives up on an event for a name that is not UTF-8.
                if not (isinstance(error, FileNotFoundError) or "Unable to decode path" in str(error)):
                    logger.error(
                        "Cannot watch files (%s). Set WATCHFILES_FORCE_POLLING=1 and restart.", error
                    )
                    return
                self._stop.wait(_LONGEST_WAIT_MS / 1000)
                self._compare()

    def _watch(self) -> None:
        """Until there is a new directory. A recursive watch would cover the virtualenv too."""
        files, watched = self._files, self._files.directories
        # watchfiles takes no name that is not UTF-8. While there is such a directory, we scan unprompted.
        nameable = {path for path in watched if valid_text(path) == path}

        def matters(_: watchfiles.Change, path: str) -> bool:
            return files.counts(path) or path in watched or (os.path.isdir(path) and not files.ignores(path))

        events = watchfiles.watch(
            *nameable,
            watch_filter=matters,
            recursive=False,
            step=_QUIET_MS,
            debounce=_LONGEST_WAIT_MS,
            rust_timeout=_LONGEST_WAIT_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
            ignore_permission_denied=True,
        )
        for count, changes in enumerate(events):
            if changes or not count or nameable != watched:
                self._compare()
                if files.directories != watched or any(path in watched for _, path in changes):
                    return

    def _compare(self) -> None:
        if paths := self._files.scan():
            self._changed(paths)
