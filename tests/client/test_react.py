"""The React hooks, with React's development build in Chromium, and on a server in Node."""

import asyncio
import json
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from framework import App, HTMLResponse, HTTPException, Peer, Response, Room
from tests.client.node import Project, write_react_example
from tests.client.tabs import using
from tests.support.waiting import until, wait_for

PAGE = '<link rel="icon" href="data:,"><div id="root"></div><script src="/page.js"></script>'
SOURCE = Path(__file__).with_name("page.jsx").read_text()

# Fast Refresh must be installed before React DOM is loaded.
REFRESH = 'import Refresh from "react-refresh/runtime"; Refresh.injectIntoGlobalHook(globalThis);'


def make_app():
    app = App(allow_origins=["*"])
    live = app.gateway("/live")
    seen = app.seen = SimpleNamespace(logins=[], checks=[], title="one", refusal=None, words=0)

    @app.job
    async def write(words: list[str]) -> AsyncIterator[str]:
        for index, word in enumerate(words):
            await until(lambda index=index: index < seen.words)
            yield word

    @live.connect
    async def connect(peer: Peer, user: str) -> str:
        if user == "eve":
            raise HTTPException(401)
        seen.logins.append(user)
        seen.connection = peer.protocol.connection
        peer.identify(user)
        return f"Hello, {user}"

    @live.room("r:{name}", history=10, job=write)
    async def room(peer: Peer, room: Room, name: str, page: int = 0) -> str:
        seen.checks.append((name, page))
        if seen.refusal:
            raise HTTPException(seen.refusal)
        await room.join(peer, member=peer.id, meta="here")
        return f"{name} {page} {seen.title}"

    app.write = write
    return app


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("react"), make_app())
    (project.folder / "refresh.js").write_text(REFRESH)
    project.script = project.bundle("page.jsx", SOURCE)
    return project


@pytest.fixture
def app():
    return make_app()


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url

    def render(self, **props):
        self.page.evaluate("props => render(props)", {"url": self.url} | props)

    def shows(self, id, /, **fields):
        script = """([id, fields]) => {
          const view = JSON.parse(document.getElementById(id)?.textContent ?? "{}");
          const isSame = (key) => JSON.stringify(view[key] ?? null) === JSON.stringify(fields[key]);
          return Object.keys(fields).every(isSame);
        }"""
        self.page.wait_for_function(script, arg=[id, fields], timeout=15_000)

    def heard(self, count):
        self.page.wait_for_function(f"heard.length >= {count}", timeout=15_000)
        return self.page.evaluate("heard")


@pytest.fixture(scope="module")
def loaded_page(project, shared_browser):
    """The tests share it, since loading React costs more than most of them."""
    browser, loop = shared_browser
    with using(loop):
        page = browser.new_page()
        page.set_content('<div id="root"></div>')
        page.add_script_tag(content=project.script)
    yield page
    with using(loop):
        page.close()


@pytest.fixture
def tab(loaded_page, shared_browser, app, serve):
    """Any warning of React's, and any uncaught error, fails the test."""
    page, errors = loaded_page, []
    listeners = {
        "console": lambda line: line.type in ("error", "warning") and errors.append(line.text),
        "pageerror": lambda error: errors.append(error),
    }
    with using(shared_browser[1]):
        for event, listener in listeners.items():
            page.on(event, listener)
        yield Tab(page, f"{serve(app).url}/live")
        page.evaluate("clear()")
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
    # Chromium itself warns of a socket that is closed before it has opened, as any unmounting may do.
    assert [each for each in errors if "closed before the connection is established" not in str(each)] == []


@pytest.fixture
def run():
    """Runs a coroutine on another thread, since Playwright's loop has this one."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda coroutine: pool.submit(asyncio.run, coroutine).result(20)


def test_components_share_one_subscription_through_strict_mode_and_hot_reloading(tab, app, run):
    room = app.room("r:a")
    run(room.publish("old"))
    first = {"name": "r:a", "since": "start"}
    tab.render(rooms={"a": first})
    tab.shows("status", state="open", welcome="Hello, ann")
    tab.shows("a", status="ready", state="a 0 one", members=["ann"], presence=[["ann", "here"]])
    assert tab.heard(1) == ["a old"]
    tab.render(rooms={"a": first | {"label": "latest"}, "b": {"name": "r:a"}})
    tab.shows("b", status="ready", state="a 0 one", members=["ann"])
    tab.page.evaluate("hotReload()")
    tab.shows("a", version=2, status="ready")
    run(room.publish("new"))
    assert tab.heard(3) == ["a old", "latest new", "b new"]

    tab.render(rooms={"c": {"name": "r:a"}})  # which takes over from the two that go
    tab.shows("c", status="ready")
    assert (app.seen.logins, app.seen.checks) == (["ann"], [("a", 0)])
    tab.render()
    wait_for(lambda: run(room.members()) == [])


def test_a_new_name_or_new_args_subscribe_again_and_never_show_the_old_state(tab, app, run):
    for name, page in ("a", 1), ("b", 1), ("b", 1), ("b", 2):
        tab.render(rooms={id: {"name": f"r:{name}", "args": {"page": page}} for id in "xy"})
        for id in "xy":
            tab.shows(id, state=f"{name} {page} one")
    assert app.seen.checks == [("a", 1), ("b", 1), ("b", 2)]
    assert not [each for each in tab.page.evaluate("renders") if each[1:] == ["r:b", "a 1 one"]]
    run(app.room("r:b").publish("old"))
    tab.heard(2)
    tab.render(rooms={"z": {"name": "r:b", "args": {"page": 2}, "since": "start"}, "x": {"name": None}})
    assert tab.heard(3)[2:] == ["z old"]
    tab.shows("x", status="loading", state=None)


def test_a_refresh_is_shown_and_a_refusal_takes_the_state_off_the_page(tab, app, run):
    app.seen.refusal = 503
    tab.render(rooms={"a": {"name": "r:a", "argsFunction": {"page": 1}}})
    tab.shows("a", status="loading", error=503)
    tab.render(rooms={"a": {"name": "r:a", "argsFunction": {"page": 2}}})
    wait_for(lambda: ("a", 2) in app.seen.checks)
    app.seen.refusal = None
    tab.shows("a", status="ready", state="a 2 one", error=None)
    app.seen.title = "two"
    run(app.room("r:a").refresh())
    tab.shows("a", state="a 2 two")
    app.seen.refusal = 403
    run(app.room("r:a").refresh())
    tab.shows("a", status="ended", state=None, members=[], error=403)


def test_a_hidden_component_leaves_its_room_and_then_hears_what_it_missed(tab, app, run):
    room, rooms = app.room("r:a"), {"a": {"name": "r:a", "since": "start"}}
    run(room.publish(1))
    tab.render(rooms=rooms)
    tab.heard(1)
    tab.render(rooms=rooms, mode="hidden")
    wait_for(lambda: run(room.members()) == [])
    run(room.publish(2))
    tab.render(rooms=rooms)
    assert tab.heard(2) == ["a 1", "a 2"]


def test_the_client_follows_its_credentials_and_closes_with_its_component(tab, app, run):
    rooms = {"a": {"name": "r:a"}}
    tab.render(rooms=rooms, url=None)
    tab.shows("status", state="connecting")
    for user in "ann", "bob":
        tab.render(rooms=rooms, user=user)
        tab.shows("a", members=[user])
    tab.render(rooms=rooms, user="eve")
    tab.shows("status", state="closed", error=401)
    tab.render(rooms=rooms | {"late": {"name": "r:b"}}, jobs={"job": "r:b"}, user="eve")
    for id in "a", "late", "job":
        tab.shows(id, status="ended", state=None, error=401)
    tab.render(rooms=rooms)
    tab.shows("a", members=["ann"])
    tab.page.evaluate("render(null)")
    wait_for(lambda: run(app.room("r:a").members()) == [])
    assert app.seen.logins == ["ann", "bob", "ann"]


def test_taking_the_auth_function_away_logs_out_and_giving_it_logs_in(tab):
    for _ in range(2):
        tab.render(rooms={"a": {"name": "r:a"}}, hasAuthFunction=True)
        tab.shows("a", state="a 0 one")
        tab.render(rooms={"a": {"name": "r:a"}}, user=None)
        tab.shows("a", status="ended", state=None, error=422)


def test_after_a_reconnect_as_another_user_nothing_of_the_last_one_is_shown(tab, app, run):
    shown = {"rooms": {"a": {"name": "r:a"}}, "jobs": {"job": "r:a"}, "hasAuthFunction": True}
    app.seen.words = 1
    tab.render(**shown)
    tab.shows("a", state="a 0 one")
    run(app.write.start("r:a", {"words": ["one", "two"]}))
    tab.shows("job", items=["one"])
    tab.render(**shown, user="bob")
    app.seen.refusal = 503
    app.seen.connection.channel.loop.call_soon_threadsafe(app.seen.connection.send_close, 1012, "")
    tab.shows("status", welcome="Hello, bob")
    tab.shows("a", status="loading", state=None, members=[])
    tab.shows("job", status="loading", id=None, items=[])
    assert tab.heard(1) == ["a reset"]
    app.seen.refusal, app.seen.words = None, 2
    tab.shows("a", status="ready", state="a 0 one")
    tab.shows("job", status="done", items=["one", "two"])


def test_closing_the_client_takes_the_state_off_the_page(tab):
    tab.render(rooms={"a": {"name": "r:a"}})
    tab.shows("a", state="a 0 one")
    tab.page.evaluate("live.close()")
    tab.shows("a", status="ended", state=None, members=[], error=None)


def test_a_room_and_its_job_may_change_their_args_together(tab):
    for page in 1, 2:
        args = {"page": page}
        tab.render(rooms={"a": {"name": "r:a", "args": args}}, jobs={"job": "r:a"}, jobArgs=args)
        tab.shows("a", state=f"a {page} one")
        tab.shows("job", status="idle")


def test_a_server_renders_the_hooks_as_loading_and_a_browser_goes_on_from_there(tab, app, project):
    props = {"rooms": {"a": {"name": "r:a"}}, "jobs": {"job": "r:a"}, "url": tab.url}
    project.bundle("page.jsx", SOURCE, platform="node")
    html = project.node("bundle.cjs", json.dumps(props)).strip()  # Node exits, so nothing was left open
    assert (html.count("loading"), html.count("connecting")) == (2, 1), html
    tab.page.evaluate("given => hydrate(...given)", [html, props])
    tab.shows("a", status="ready", state="a 0 one")


def test_components_show_the_latest_job_of_a_room(tab, app, run):
    tab.render(jobs={"a": "r:a"})
    tab.shows("a", status="idle", id=None, items=[])
    app.seen.words = 1
    run(app.write.start("r:a", {"words": ["one", "two"]}))
    tab.shows("a", status="running", items=["one"])
    tab.render(jobs={"a": "r:a", "late": "r:a", "wrong": "nowhere"})
    tab.page.evaluate("hotReload()")
    app.seen.words = 2
    for id in "a", "late":
        tab.shows(id, status="done", items=["one", "two"], error=None)
    first = tab.page.evaluate("JSON.parse(late.textContent).id")
    tab.shows("wrong", status="ended", error=404)

    run(app.write.start("r:a", {"words": ["x", "y", "z"]}))
    tab.shows("a", status="running", items=["x", "y"])
    assert tab.page.evaluate("JSON.parse(a.textContent).id") not in (first, None)
    run(app.write.cancel("r:a"))
    tab.shows("a", status="cancelled", items=["x", "y"], error=410)
    assert app.seen.checks == [("a", 0)]
    run(app.room("r:a").remove("ann"))
    tab.shows("a", status="ended", items=[], error=403)


def test_the_example_in_the_docs_runs(tmp_path, serve, shared_browser, stack):
    """Its types are checked in test_support_desk.py, whose run of `tsc` has loaded React's already."""
    project, app = Project(tmp_path), write_react_example(tmp_path)
    source = """
        import { createRoot } from "react-dom/client";
        import { Counter } from "./Counter.tsx";
        createRoot(document.getElementById("root")).render(<Counter id={7} />);
    """
    script = project.bundle("main.jsx", source)
    app.get("/")(lambda: HTMLResponse(PAGE))
    app.get("/page.js")(lambda: Response(script, media_type="text/javascript; charset=utf-8"))
    url, (browser, loop) = serve(app).url, shared_browser
    stack.enter_context(using(loop))
    tab = stack.enter_context(browser.new_page())
    tab.goto(url)
    for text in "Count: 0", "Count: 1", "Launch", "2 1 0":
        tab.get_by_text(text).click()
