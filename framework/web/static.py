"""Serving a directory, and nothing outside it."""

import asyncio
import os

from framework.http.errors import HTTPException
from framework.http.files import FileResponse, guess_type
from framework.http.mappings import encode_field
from framework.http.request import Request
from framework.http.responses import RedirectResponse, Response


class StaticFiles:
    def __init__(self, directory: str | os.PathLike[str], cache_control: str, fallback: str | None) -> None:
        self._directory = os.path.abspath(directory)
        if not os.path.isdir(self._directory):
            raise ValueError(f"There is no directory {self._directory} to serve files from.")
        encode_field("cache-control", cache_control)
        self._headers = {"cache-control": cache_control, "x-content-type-options": "nosniff"}
        self._fallback = fallback
        if fallback is not None and not self._holds(fallback):
            raise ValueError(f"The fallback {fallback!r} must be a file in {self._directory}, and is not.")

    def __repr__(self) -> str:
        return f"static({self._directory!r})"

    async def __call__(self, request: Request) -> Response:
        *folders, name = request.path_params["path"].split("/")
        parts = [*folders, name or "index.html"]
        if not all(map(_is_public, parts)):
            raise HTTPException(404)
        try:
            return await self._serve(request, "/".join(parts), bool(name))
        except HTTPException as error:
            if error.status_code != 404 or not (self._fallback and _wants_page(request, name)):
                raise
        # It answers for paths that may later be files, so it is never kept as long as files are.
        headers = self._headers | {"cache-control": "no-cache", "vary": "accept"}
        path, _ = await asyncio.to_thread(self._locate, self._fallback)
        return await FileResponse(path, 200, headers, guess_type(self._fallback)).prepare(request)

    async def _serve(self, request: Request, relative: str, lacks_slash: bool) -> Response:
        path, has_index = await asyncio.to_thread(self._locate, relative)
        if has_index and lacks_slash:  # the page's relative links need the slash
            _, mark, query = request.head.target.partition("?")
            return RedirectResponse(f"./{request.path.rpartition('/')[2]}/{mark}{query}", 308)
        return await FileResponse(path, 200, self._headers, guess_type(relative)).prepare(request)

    def _holds(self, relative: str) -> bool:
        try:
            return os.path.isfile(self._locate(relative)[0])
        except HTTPException:
            return False

    def _locate(self, relative: str) -> tuple[str, bool]:
        """Where the links lead, and whether that is a directory with an index."""
        try:
            root = os.path.realpath(self._directory)  # each time, as a deploy may point a link elsewhere
            path = os.path.realpath(os.path.join(root, relative), strict=True)
        except (OSError, ValueError):
            raise HTTPException(404) from None
        if os.path.commonpath((root, path)) != root:
            raise HTTPException(404)
        return path, os.path.isfile(os.path.join(path, "index.html"))


def _wants_page(request: Request, name: str) -> bool:
    """A missing script or image stays a 404, but a browser may be sent to a page like `/users/ann.lee`."""
    return "." not in name or "text/html" in request.headers.get("accept", "").lower()


def _is_public(name: str) -> bool:
    """Not `..`, nor `.git` or `.env`."""
    return name == ".well-known" or (bool(name) and not name.startswith("."))
