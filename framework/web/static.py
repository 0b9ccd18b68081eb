"""Serving a directory, and nothing outside it."""

import os

from framework.http.errors import HTTPException
from framework.http.files import FileResponse, resolve_inside
from framework.http.mappings import encode_field
from framework.http.request import Request
from framework.http.responses import RedirectResponse, Response
from framework.threads import FILES, run_in_thread


class StaticFiles:
    def __init__(
        self, directory: str | os.PathLike[str], cache_control: str, fallback: str | None, check: bool = True
    ) -> None:
        self._directory = os.path.abspath(directory)
        encode_field("cache-control", cache_control)
        self._headers = {"cache-control": cache_control, "x-content-type-options": "nosniff"}
        self._fallback = fallback
        if check and not os.path.isdir(self._directory):
            raise ValueError(
                f"There is no directory {self._directory} to serve files from. "
                "If a build makes it later, pass check_dir=False."
            )
        if check and fallback is not None and not self._is_file(fallback):
            raise ValueError(f"The fallback {fallback!r} is not a file in {self._directory}.")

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
        # The fallback answers for paths that may later be files, so browsers must not cache it as long.
        headers = self._headers | {"cache-control": "no-cache", "vary": "accept"}
        return await FileResponse(self._fallback, 200, headers, directory=self._directory).prepare(request)

    async def _serve(self, request: Request, relative: str, lacks_slash: bool) -> Response:
        try:
            return await FileResponse(relative, 200, self._headers, directory=self._directory).prepare(
                request
            )
        except HTTPException:
            index = f"{relative}/index.html"
            if not (lacks_slash and await run_in_thread(self._is_file, index, limit=FILES)):
                raise
        # It is a directory with an index page, whose relative links need the trailing slash.
        raw_path, mark, query = request.head.target.partition("?")
        return RedirectResponse(f"./{raw_path.rpartition('/')[2]}/{mark}{query}", 308)

    def _is_file(self, relative: str) -> bool:
        try:
            return os.path.isfile(resolve_inside(self._directory, relative))
        except HTTPException:
            return False


def _wants_page(request: Request, name: str) -> bool:
    """A missing script or image stays a 404, but a browser may be sent to a page like `/users/ann.lee`."""
    return "." not in name or "text/html" in request.headers.get("accept", "").lower()


def _is_public(name: str) -> bool:
    """Names that start with a dot, such as `.git` and `.env`, are never served."""
    return name == ".well-known" or (bool(name) and not name.startswith("."))
