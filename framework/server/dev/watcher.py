"""Noticing that a project's files have changed.

Events from the file system only prompt a scan. What has changed is found by comparing that scan with the one
before, so a file that appears in a new directory is found even though nothing was watching that directory.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Self

import watchfiles

from framework.server.errors import StartupError
from framework.server.logs import logger, valid_text

_USUAL_SUFFIXES = (".py", ".html", ".jinja", ".jinja2", ".j2", ".toml", ".yaml", ".yml", ".ini", ".env")
_SKIPPED_DIRECTORIES = {*watchfiles.DefaultFilter.ignore_dirs, "site-packages"}
_VIRTUALENV_MARKERS = {"pyvenv.cfg", "conda-meta"}
# Rejects hidden files, and the backups and temporary files that editors write as you type.
_ordinary_file = watchfiles.DefaultFilter(
    ignore_dirs=(), ignore_entity_patterns=["^[.#]", *watchfiles.DefaultFilter.ignore_entity_patterns]
)
# One save or checkout causes several events. They are handled together after a short quiet time.
_QUIET_MS, _LONGEST_WAIT_MS = 20, 200


class Pattern:
    """A pattern as in .gitignore: a bare name matches at any depth, and one with a slash starts at `root`."""

    def __init__(self, text: str, root: str) -> None:
        is_path = "/" in text.rstrip("/") or text.rstrip("/") in (".", "..")
        glob = Path(os.path.normpath(os.path.join(root, text if is_path else f"**/{text}")))
        # Wildcards count only in what the user wrote, as the root may have brackets in its name.
        shared = Path(os.path.commonpath([root, glob]))
        literal = takewhile(lambda part: set(part).isdisjoint("*?["), glob.relative_to(shared).parts)
        self.base = shared.joinpath(*literal)  # the part before any wildcard
        self._globs = glob.relative_to(self.base).parts

    def covers(self, path: str) -> bool:
        """Whether the pattern matches `path`, or a directory that `path` is in."""
        names, base = PurePath(path).parts, self.base.parts
        return names[: len(base)] == base and _starts_with(names[len(base) :], self._globs)


def _starts_with(names: tuple[str, ...], globs: tuple[str, ...]) -> bool:
    if not globs:
        return True
    if globs[0] == "**":
        return any(_starts_with(names[skipped:], globs[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], globs[0]) and _starts_with(names[1:], globs[1:])


class ProjectFiles:
    """The files whose changes cause a reload.

    They are the usual kinds of file under `root`, plus those that `watch` matches, minus those that `ignore`
    matches.
    """

    def __init__(self, root: str, watch: Sequence[str] = (), ignore: Sequence[str] = ()) -> None:
        self._root = root
        # A name that exists in the root means only that entry. So --watch can name a hidden directory or a
        # symbolic link, which a scan would otherwise skip.
        self._watch = [Pattern(os.path.join(".", t) if Path(root, t).exists() else t, root) for t in watch]
        self._ignore = [Pattern(text, root) for text in ignore]
        for pattern in self._watch:
            if not pattern.base.exists():
                missing = os.path.relpath(pattern.base, root)
                raise StartupError(f"--watch names {missing}, which does not exist.")
        self.directories: set[str] = set()  # those that the last scan looked in
        self._versions: dict[str, tuple[int, object]] = {}  # the result of `_version` for each path
        found = self.scan()
        for text, pattern in zip(watch, self._watch, strict=True):
            if not any(map(pattern.covers, found)):
                logger.warning("--watch %s matches no file yet.", text)

    def includes(self, path: str) -> bool:
        if self.ignores(path):
            return False
        if path.endswith(_USUAL_SUFFIXES) and path.startswith(os.path.join(self._root, "")):
            return True
        is_ordinary = _ordinary_file(watchfiles.Change.modified, path)
        return any(path == str(each.base) or (is_ordinary and each.covers(path)) for each in self._watch)

    def ignores(self, path: str) -> bool:
        return any(pattern.covers(path) for pattern in self._ignore)

    def scan(self) -> list[str]:
        """Return the files that have appeared, changed or gone since the last scan."""
        before, now, self.directories = self._versions, {}, set()
        for directory, names in self._listings():
            self.directories.add(directory)
            for path in filter(self.includes, (os.path.join(directory, name) for name in names)):
                with suppress(OSError):
                    now[path] = _version(path, before.get(path))
        self._versions = now
        old, new = ({(path, version) for path, (_, version) in each.items()} for each in (before, now))
        return sorted({path for path, _ in old ^ new})

    def _listings(self) -> Iterator[tuple[str, list[str]]]:
        """Each directory to scan, with the names of the files in it."""
        for top in {self._root, *(str(pattern.base) for pattern in self._watch)}:
            if top != self._root and os.path.isdir(parent := os.path.dirname(top)):
                yield parent, [os.path.basename(top)]  # `top` may be a file, or be deleted and made again
            for directory, children, names in os.walk(top):
                is_virtualenv = not _VIRTUALENV_MARKERS.isdisjoint([*children, *names])
                if directory != top and (is_virtualenv or self.ignores(directory)):
                    children.clear()
                    continue
                children[:] = [
                    name for name in children if name not in _SKIPPED_DIRECTORIES and name[0] != "."
                ]
                yield directory, names


def _version(path: str, before: tuple[int, object] | None) -> tuple[int, object]:
    """The file's change time, and a value that differs after each edit that should cause a reload.

    Every save of a Python file counts. Other files count only if their content differs, because an app that
    rewrites one as it starts would otherwise reload for ever.
    """
    changed_at = os.stat(path).st_ctime_ns
    if before and before[0] == changed_at:
        return before
    if not os.path.isfile(path):  # it is a directory, or a named pipe that would block a reader
        return changed_at, None
    if path.endswith(".py"):
        return changed_at, changed_at
    with open(path, "rb") as file:
        return changed_at, hashlib.file_digest(file, "sha256").digest()


class Watcher:
    """Within a `with` block, calls `changed` with the paths that have changed, from a thread of its own."""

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
            except (FileNotFoundError, RuntimeError):
                # A directory has gone since the scan, or watchfiles met a name that is not UTF-8.
                self._stop.wait(_LONGEST_WAIT_MS / 1000)
                self._scan()
            except OSError as error:
                logger.error("Cannot watch files (%s). Set WATCHFILES_FORCE_POLLING=1 and restart.", error)
                return

    def _watch(self) -> None:
        """Watch the directories of the last scan, and return when that set of directories is out of date.

        A recursive watch would be simpler, but it would also cover virtualenvs and node_modules, whose many
        directories can exhaust Linux's limit on watches.
        """
        files, watched = self._files, self._files.directories

        def matters(_: watchfiles.Change, path: str) -> bool:
            return (
                files.includes(path) or path in watched or (os.path.isdir(path) and not files.ignores(path))
            )

        events = watchfiles.watch(
            *(path for path in watched if valid_text(path) == path),  # it accepts only UTF-8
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
            if changes or count == 0:  # the first scan finds what changed before the watch began
                self._scan()
                if files.directories != watched or any(path in watched for _, path in changes):
                    return

    def _scan(self) -> None:
        if paths := self._files.scan():
            self._changed(paths)
