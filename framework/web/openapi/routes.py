"""The routes of an app's description: `/openapi.json`, and the `/docs` page that shows it."""

import asyncio
import threading
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from framework.http.responses import HTMLResponse, JSONResponse, Response
from framework.web.route import ANY, Route

_lock = threading.Lock()  # thread workers share an app


class Documented(Protocol):
    """What the description needs of an app."""

    title: str
    version: str
    routes: list[Route]

    def route(self, path: str, *, name: str, include_in_schema: bool) -> Callable[[Any], Any]: ...


def add_docs(app: Documented, docs: bool | None) -> None:
    """With `True`, add both routes, and with `None` only the first. A path that the app serves stays its."""

    @cache
    def description() -> Response:
        from framework.web.openapi.description import describe

        return JSONResponse(describe(app.routes, app.title, app.version))

    async def openapi() -> Response:
        return (await asyncio.to_thread(description)).copy()

    async def page() -> Response:
        return (await asyncio.to_thread(_page)).copy()

    with _lock:
        taken = {route.path for route in app.routes if "GET" in route.methods}
        mounted = any(route.path == "/{path:path}" and ANY in route.methods for route in app.routes)
        # An application mounted at the root may have a description of its own.
        if (docs or (docs is None and not mounted)) and "/openapi.json" not in taken:
            app.route("/openapi.json", name="framework.openapi", include_in_schema=False)(openapi)
        if docs and "/docs" not in taken:
            app.route("/docs", name="framework.docs", include_in_schema=False)(page)


@cache
def _page() -> Response:
    """One document, under a policy that lets it run its own script and talk to its own server alone."""
    from hashlib import sha256
    from importlib.resources import files

    folder = files("framework.web.openapi") / "page"
    html, style, *scripts = (
        (folder / name).read_text("utf-8") for name in ("page.html", "page.css", "schemas.js", "page.js")
    )
    script = "\n".join(scripts)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data: blob:; frame-ancestors 'none'"
    )
    content = html.replace("/* style */", style).replace("/* script */", script)
    return HTMLResponse(content, headers={"content-security-policy": policy})
