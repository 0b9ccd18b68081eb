"""Which files the dev server watches, and which of them have changed."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from framework.server.errors import StartupError
from framework.server.logs import logger

_USUAL_SUFFIXES = (".py", ".html", ".jinja", ".jinja2", ".j2", ".toml", ".yaml", ".yml", ".ini", ".env")
_NOT_PROJECT = {"__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


class Pattern:
    """As in .gitignore: a bare name matches at any depth, and one with a slash starts at `root`."""

    def __init__(self, text: str, root: str) -> None:
        is_path = "/" in text.rstrip("/") or text.rstrip("/") in (".", "..")
        glob = os.path.normpath(os.path.join(root, text if is_path else f"**/{text}"))
        parts = PurePath(glob).parts
        # Wildcards count only in what the user wrote, as the root may have brackets in its name.
        fixed = len(PurePath(os.path.commonpath([root, glob])).parts)
        fixed += len(list(takewhile(lambda part: set(part).isdisjoint("*?["), parts[fixed:])))
        self.base = os.path.join(*parts[:fixed])  # the part before any wildcard
        self._parts = parts[fixed:]

    def covers(self, path: str) -> bool:
        """Whether it matches this path, or a directory that the path is in."""
        if not (path + os.sep).startswith(self.base.rstrip(os.sep) + os.sep):
            return False
        return _starts_with(PurePath(path[len(self.base) :].lstrip(os.sep)).parts, self._parts)


def _starts_with(names: tuple[str, ...], globs: tuple[str, ...]) -> bool:
    if not globs:
        return True
    if globs[0] == "**":
        return any(_starts_with(names[skipped:], globs[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], globs[0]) and _starts_with(names[1:], globs[1:])


class _Stamp(NamedTuple):
    changed_at: int
    version: object  # an edit is a change in this


class ProjectFiles:
    """The usual kinds of file under `root`, and those that `watch` matches, less those that `ignore` does."""

    def __init__(self, root: str, watch: Sequence[str] = (), ignore: Sequence[str] = ()) -> None:
        self._root = root
        self._watch = [Pattern(_anchored(text, root), root) for text in watch]
        self._ignore = [Pattern(text, root) for text in ignore]
        for pattern in self._watch:
            if not os.path.exists(pattern.base):
                missing = os.path.relpath(pattern.base, root)
                raise StartupError(f"--watch names {missing}, which does not exist.")
        self.directories: set[str] = set()
        self._stamps: dict[str, _Stamp] = {}
        found = self.scan()
        for text, pattern in zip(watch, self._watch, strict=True):
            if not any(map(pattern.covers, found)):
                logger.warning("--watch %s matches no file yet.", text)

    def counts(self, path: str) -> bool:
        if self.ignores(path):
            return False
        if path.endswith(_USUAL_SUFFIXES) and path.startswith(self._root.rstrip(os.sep) + os.sep):
            return True
        name = os.path.basename(path)
        is_draft = name.startswith((".", "#")) or name.endswith("~")  # editors write these as you type
        return any(path == each.base or (not is_draft and each.covers(path)) for each in self._watch)

    def ignores(self, path: str) -> bool:
        return any(pattern.covers(path) for pattern in self._ignore)

    def scan(self) -> list[str]:
        """The files that have appeared, changed or gone since the last scan. Updates `directories`."""
        before, stamps, directories = self._stamps, {}, set()
        for directory, names in self._listings():
            directories.add(directory)
            for path in filter(self.counts, (os.path.join(directory, name) for name in names)):
                with suppress(OSError):
                    stamps[path] = _stamp(path, before.get(path))
        self.directories, self._stamps = directories, stamps
        old, new = ({(path, stamp.version) for path, stamp in each.items()} for each in (before, stamps))
        return sorted({path for path, _ in old ^ new})

    def _listings(self) -> Iterator[tuple[str, list[str]]]:
        for top in {self._root, *(pattern.base for pattern in self._watch)}:
            if top != self._root and os.path.isdir(parent := os.path.dirname(top)):
                yield parent, [os.path.basename(top)]  # to see it made again, if it is deleted
            for directory, children, names in os.walk(top):
                is_environment = not _ENVIRONMENT_MARKS.isdisjoint([*children, *names])
                if directory != top and (is_environment or self.ignores(directory)):
                    children.clear()
                    continue
                children[:] = [name for name in children if name not in _NOT_PROJECT and name[0] != "."]
                yield directory, names


def _anchored(text: str, root: str) -> str:
    """A name that is in the root means that one, even if it is hidden or a link, which a scan passes over."""
    return os.path.join(".", text) if os.path.exists(os.path.join(root, text)) else text


def _stamp(path: str, before: _Stamp | None) -> _Stamp:
    """Saving code always counts. Other files count by content, as an app may write one when it starts."""
    status = os.stat(path)
    if before and before.changed_at == status.st_ctime_ns:
        return before
    if not stat.S_ISREG(status.st_mode):  # reading a named pipe would wait for a writer
        return _Stamp(status.st_ctime_ns, None)
    if path.endswith(".py"):
        return _Stamp(status.st_ctime_ns, status.st_ctime_ns)
    with open(path, "rb") as file:
        return _Stamp(status.st_ctime_ns, hashlib.file_digest(file, "sha256").digest())
