"""What can be a dependency, in which order they run, and the mistakes that registration finds."""

from __future__ import annotations

import asyncio
import functools
import random
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Annotated
from uuid import UUID

import msgspec
import pytest

from framework import App, Bearer, Depends, Form, Header, HTTPException, Request, Router, WebSocket
from framework.testing import WebSocketRefused
from tests.support.app_fixtures import one_protocol  # noqa: F401
from tests.support.input import refusal


def plain(n: int):
    return [n]


async def coroutine(n: int):
    return [n]


def generator(n: int):
    yield [n]


async def async_generator(n: int):
    yield [n]


@functools.wraps(coroutine)
def decorated(**values):
    return coroutine(**values)


class Written(list):
    def __init__(self, n: int):
        self.append(n)


class Struct(msgspec.Struct, array_like=True):
    n: int


@dataclass
class Unhashable:
    seen: list = field(default_factory=list)

    async def __call__(self, n: int):
        yield [n]

    def method(self, n: int):
        return [n]


def taking(dependency):
    async def handler(value=Depends(dependency)):
        return value

    return handler


@pytest.mark.parametrize(
    "dependency",
    [
        *[plain, coroutine, generator, async_generator, decorated, Written, Struct],
        *[Unhashable(), Unhashable().method, functools.partial(async_generator), functools.cache(plain)],
        *[contextmanager(generator), asynccontextmanager(async_generator)],
    ],
)
def test_any_callable_is_a_dependency_with_parameters_of_its_own(client_for, dependency):
    client = client_for(taking(dependency))
    assert client.get("/?n=1").json() == [1]
    assert "query parameter 'n'" in refusal(client.get("/?n=x&value=forged"))


@dataclass
class Paging:
    team: str
    x_size: Annotated[int, Header()] = 10
    tags: list[str] = field(default_factory=list)


def test_a_class_needs_naming_only_once(client_for):
    async def show(paging: Annotated[Paging, Depends()], same: Paging = Depends()):
        return [paging, paging is same]

    response = client_for(show, "/{team}").get("/red", headers={"x-size": "5"})
    assert response.json() == [{"team": "red", "x_size": 5, "tags": []}, True]


def test_a_plain_def_runs_off_the_loop(client_for):
    with pytest.raises(RuntimeError, match="no running event loop"):
        client_for(taking(lambda: asyncio.get_running_loop())).get("/")


def test_in_any_graph_each_dependency_runs_once_a_request_and_after_what_it_needs(app, start):
    rng, calls = random.Random(0), []

    def node(name, first, second):
        async def dependency(a=Depends(first), b=Depends(second)):
            assert {a, b} <= {None, *calls}
            calls.append(name)
            yield name
            calls.append(-name)

        return dependency

    nodes = [lambda: None]
    for name in range(1, 60):  # there are far too many paths through this to follow each
        nodes.append(node(name, rng.choice(nodes[-3:]), nodes[-1]))
    app.get("/")(taking(nodes[-1]))
    client = start(app)
    assert [client.get("/").json() for _ in range(2)] == [59, 59]
    assert calls == [*range(1, 60), *range(-59, 0)] * 2


def test_the_cache_can_be_declined(client_for):
    count = iter(range(9))

    async def fresh():
        return next(count)

    async def show(a=Depends(fresh), b=Depends(fresh, use_cache=False), c=Depends(fresh)):
        return [a, b, c]

    assert client_for(show).get("/").json() == [0, 1, 0]


def test_lists_of_dependencies_run_from_the_outside_in(start, tmp_path):
    calls = []

    def noting(name):
        return [Depends(lambda: calls.append(name))]

    app, router = App(docs=True, dependencies=noting("app")), Router(dependencies=noting("router"))
    app.include_router(router, dependencies=noting("inclusion"))
    router.get("/", dependencies=noting("route"))(taking(lambda: calls.append("parameter")))
    router.static("/files", tmp_path)
    client = start(app)
    for path in ("/", "/files/a", "/docs", "/openapi.json", "/missing"):
        client.get(path)
    route, files = ["app", "inclusion", "router", "route", "parameter"], ["app", "inclusion", "router"]
    assert calls == [*route, *files, "app", "app"]


async def user(token: Annotated[str, Bearer()]):
    if token != "s3cret":
        raise HTTPException(403)
    return "ann"


User = Annotated[str, Depends(user)]


@dataclass
class Note:
    text: str


def test_a_guard_answers_before_input_is_checked_and_cannot_be_forged(client_for):
    async def create(n: int, note: Note, user: User):
        return user

    client = client_for(create)
    for header in ("", "Bearer", "Basic s3cret", "s3cret"):
        response = client.post("/?user=admin&token=s3cret", content="{", headers={"authorization": header})
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert client.post("/", headers={"authorization": "Bearer x"}).status_code == 403
    assert client.post("/?n=1", json={"text": ""}, headers={"authorization": "bEARER  s3cret"}).text == "ann"


def test_a_token_may_be_optional_and_is_never_repeated_in_a_refusal(client_for):
    async def show(token: Annotated[UUID | None, Bearer()] = None):
        return [token]

    client = client_for(show)
    assert client.get("/").json() == [None]
    assert client.get("/", headers={"authorization": f"Bearer {UUID(int=1)}"}).json() == [str(UUID(int=1))]
    assert "s3cret" not in refusal(client.get("/", headers={"authorization": "Bearer s3cret"}), 401)


def test_functions_share_a_body_or_a_form(client_for):
    def size(raw: bytes, request: Request):
        return len(raw)

    def text(note: Note):
        return note.text

    async def create(note: Note, size=Depends(size), text=Depends(text)):
        return [note, size, text]

    def csrf(csrf: Annotated[str, Form()]):
        return csrf

    async def save(name: Annotated[str, Form()], csrf=Depends(csrf)):
        return [name, csrf]

    assert client_for(create).post("/", content='{"text":"a"}').json() == [{"text": "a"}, 12, "a"]
    assert client_for(save).post("/", data={"name": "a", "csrf": "b"}).json() == ["a", "b"]


def test_a_websocket_has_dependencies_that_may_refuse_it(app, start):
    async def greeted(ws: WebSocket, user: User):
        await ws.send(f"hello {user}")

    @app.websocket("/", dependencies=[Depends(greeted)])
    async def talk(ws: WebSocket, n: int = Depends(plain)):
        await ws.send_json(n)

    client = start(app)
    with client.websocket_connect("/?n=1", headers={"authorization": "Bearer s3cret"}) as ws:
        assert [ws.receive(), ws.receive()] == ["hello ann", "[1]"]
    with pytest.raises(WebSocketRefused, match="401"), client.websocket_connect("/?n=1"):
        pass


def test_an_override_holds_at_any_depth_with_its_own_parameters_until_it_is_removed(app, start):
    app.get("/")(taking(taking(user)))
    client = start(app)
    app.dependency_overrides[user] = generator
    assert client.get("/?n=1").json() == [1]
    app.dependency_overrides = {user: lambda: "bo"}
    assert client.get("/").text == "bo"
    app.dependency_overrides.clear()
    assert client.get("/").status_code == 401


def test_an_override_that_cannot_work_says_why(app, start):
    app.get("/")(taking(user))
    app.dependency_overrides[user] = taking(user)
    with pytest.raises(TypeError, match=r"dependency_overrides .*circle"):
        start(app, raise_server_exceptions=True).get("/")


def hen(value: Annotated[str, Depends(egg)]): ...
def egg(value: Annotated[str, Depends(hen)]): ...
def variadic(*values): ...
def nested(value: Annotated[list[Note], Header()]): ...
def socket(ws: WebSocket): ...
def nameless(value: Annotated[int, Depends()]): ...
def one_body(first: Note): ...
def another_body(second: Note, _=Depends(one_body)): ...
def form_too(second: Annotated[str, Form()], _=Depends(one_body)): ...


@pytest.mark.parametrize(
    ("dependency", "cause"),
    [
        (hen, r"circle: hen\(\) needs egg\(\) needs hen\(\)"),
        (variadic, r"dependency variadic\(\).*\*values"),
        (nested, r"dependency nested\(\), parameter 'value'"),
        (socket, r"dependency socket\(\).*app.websocket"),
        (nameless, "needs a function"),
        (another_body, "'first' and 'second'"),
        (form_too, "'first' and 'second'"),
        (dict, "no signature"),
    ],
)
def test_a_graph_that_cannot_work_fails_at_registration(dependency, cause):
    with pytest.raises(TypeError, match=f"cannot serve /here: .*{cause}"):
        App().post("/here")(taking(dependency))


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: Depends(plain(1)), "without calling it"),
        (lambda: Depends(Bearer()), r"Annotated\[str, Bearer\(\)\]"),
        (lambda: Depends(plain, scope="request"), "BackgroundTasks"),
        (lambda: App(dependencies=[plain]), r"\[Depends\(guard\)\]"),
    ],
)
def test_a_slip_is_explained(slip, advice):
    with pytest.raises(TypeError, match=advice):
        slip()


def test_an_app_without_dependencies_does_not_load_them(spawn):
    program = """
import sys, framework
framework.App().get("/")(lambda q="": q)
sys.exit("framework.web.dependencies.graph" in sys.modules)
"""
    assert spawn(sys.executable, "-c", program).wait() == 0


def test_the_type_of_a_dependencys_result_may_be_known_to_type_checkers_alone(app, start):
    def session(name: str) -> Iterator[Session]:  # noqa: F821
        yield name

    def handler(a, b: Session = Depends(session)):  # noqa: F821
        return [a, b]

    handler.__annotations__["a"] = Annotated["Session", Depends(session)]  # noqa: F821
    app.get("/")(handler)
    assert start(app).get("/?name=x").json() == ["x", "x"]

    def guarded(user: CurrentUser): ...  # noqa: F821

    with pytest.raises(TypeError, match="'user': name 'CurrentUser' is not defined"):
        app.get("/guarded")(guarded)
