"""The routes of an app's description: `/openapi.json`, and the `/docs` page that shows it."""

import asyncio
import threading
from base64 import b64encode
from functools import cache

from framework.http.request import Request
from framework.http.responses import HTMLResponse, JSONResponse, Response
from framework.javascript import gateway_client
from framework.web.endpoints import http_endpoint
from framework.web.route import ANY, Endpoint, Route
from framework.web.router import Router

_lock = threading.Lock()  # thread workers share an app


def add_docs(app: Router, docs: bool | None, guarded: bool = True) -> None:
    """With `True`, add both routes, and with `None` only the first. A path that the app serves stays its.

    The dev server adds them unguarded, because the page has to load before a token can be typed into it.
    """

    async def openapi(request: Request) -> Response:
        servers = {"servers": [{"url": request.root_path}]} if request.root_path else {}
        return await asyncio.to_thread(lambda: JSONResponse(servers | request.app.openapi()))

    async def page(request: Request) -> Response:
        return (await asyncio.to_thread(_page)).copy()

    def add(path: str, name: str, endpoint: Endpoint) -> None:
        make_endpoint = http_endpoint if guarded else lambda *_: endpoint
        try:
            app.add_route(Route(path, ("GET",), endpoint, make_endpoint, name, include_in_schema=False))
        except TypeError:  # a guard that needs a socket cannot admit a request, so the path is not served
            if docs:
                raise

    with _lock:
        taken = {route.path for route in app.routes if "GET" in route.methods}
        if (docs or (docs is None and not has_root_mount(app))) and "/openapi.json" not in taken:
            add("/openapi.json", "framework.openapi", openapi)
        if docs and "/docs" not in taken:
            add("/docs", "framework.docs", page)


def has_root_mount(app: Router) -> bool:
    """An application that is mounted at the root may have docs of its own, which ours must not hide."""
    return any(route.path == "/{path:path}" and ANY in route.methods for route in app.routes)


@cache
def _page() -> Response:
    """One document, under a policy that lets it run its own script and talk to its own server alone."""
    from hashlib import sha256
    from importlib.resources import files

    folder = files("framework.web.openapi") / "page"
    html, style = ((folder / name).read_text("utf-8") for name in ("page.html", "page.css"))
    scripts = "elements schemas examples inputs responses consoles gateway inspector page"
    names = "Client, parseJSON, stringifyJSON"  # what the page takes from the gateway's client
    client = gateway_client().replace("\nexport ", "\n")
    script = f"const {{ {names} }} = (() => {{\n{client}\nreturn {{ {names} }};\n}})();\n"
    script += "\n".join((folder / f"{name}.js").read_text("utf-8") for name in scripts.split())
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data: blob:; frame-ancestors 'none'"
    )
    content = html.replace("/* style */", style).replace("/* script */", script)
    return HTMLResponse(content, headers={"content-security-policy": policy})
