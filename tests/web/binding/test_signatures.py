"""Handlers of every shape, under postponed annotations, and the ones that could never be called."""

from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from typing import Annotated

import pytest

from framework import App, Cookie, Form, Header, Path, Query, UploadFile, WebSocket
from tests.support.app_fixtures import one_protocol  # noqa: F401


@dataclass
class Total:
    total: int


class Opaque:
    pass


async def add(a: int, b: int = 1) -> Total:
    return {"total": a + b, "secret": 0}


@functools.wraps(add)
def plain_wrapper(*args, **kwargs):
    return add(*args, **kwargs)


class Adder:
    async def __call__(self, a: int) -> Total:
        return await add(a)

    def method(self, a: int) -> Total:
        return Total(a + 1)


@pytest.mark.parametrize(
    "handler",
    [add, plain_wrapper, Adder(), Adder().method, functools.partial(add, b=1), functools.partial(Adder())],
)
def test_any_callable_is_a_handler(client_for, handler):
    assert client_for(handler).get("/?a=2").json() == {"total": 3}


def test_a_client_cannot_change_what_a_partial_fixed(client_for):
    assert client_for(functools.partial(add, b=10)).get("/?a=2&b=0").json() == {"total": 12}


def test_a_plain_def_runs_off_the_loop(client_for):
    def where(handler: str):
        try:
            return repr(asyncio.get_running_loop())
        except RuntimeError:
            return handler

    assert client_for(where).get("/?handler=thread").text == "thread"


def test_stop_iteration_in_a_plain_def_is_a_crash_and_not_a_hang(client_for):
    with pytest.raises(RuntimeError, match="StopIteration"):
        client_for(lambda: next(iter(()))).get("/")


def variadic(*values): ...
def undefined(value: Missing): ...  # noqa: F821
def opaque(value: Opaque): ...
def two_bodies(first: Total, second: Total): ...
def body_and_form(first: Total, second: UploadFile): ...
def stray_path(value: Annotated[int, Path()]): ...
def marker_as_default(value: str = Query()): ...
def default_in_marker(value: Annotated[str, Query("x")]): ...
def two_markers(value: Annotated[str, Query(), Header()]): ...
def wrong_constraint(value: Annotated[str, Query(gt=1)]): ...
def nested_query(value: Annotated[list[Total], Query()]): ...
def cookie_list(value: Annotated[list[str], Cookie()]): ...
def file_in_query(value: Annotated[UploadFile, Query()]): ...
def bytes_in_form(value: Annotated[bytes, Form()]): ...
def bare_request(request): ...
def socket(ws: WebSocket): ...
async def socket_with_body(ws: WebSocket, value: Total): ...
async def generator():
    yield


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (variadic, r"\*values"),
        (undefined, "Missing"),
        (opaque, "'value'.*dataclass"),
        (two_bodies, "'first' and 'second'"),
        (body_and_form, "'first' and 'second'"),
        (stray_path, "no {value}"),
        (marker_as_default, r"Annotated\[type, Query"),
        (default_in_marker, "no default"),
        (two_markers, "one marker"),
        (wrong_constraint, "'value'.*gt"),
        (nested_query, "'value'.*JSON body"),
        (cookie_list, "'value'.*several"),
        (file_in_query, "'value'.*form"),
        (bytes_in_form, "'value'.*UploadFile"),
        (bare_request, "as Request"),
        (socket, "app.websocket"),
        (generator, "StreamingResponse"),
    ],
)
def test_a_signature_that_cannot_work_fails_at_registration(handler, cause):
    with pytest.raises(TypeError, match=rf"{handler.__name__}\(\) cannot serve /here: .*{cause}"):
        App().post("/here")(handler)


@pytest.mark.parametrize(
    ("handler", "cause"), [(socket, "async def"), (add, "WebSocket"), (socket_with_body, "receive_json")]
)
def test_a_websocket_signature_that_cannot_work_fails_at_registration(handler, cause):
    with pytest.raises(TypeError, match=rf"{handler.__name__}\(\).*{cause}"):
        App().websocket("/")(handler)


def test_a_marker_names_the_keywords_that_it_takes():
    with pytest.raises(TypeError, match=r"no regex=.*pattern"):
        Query(regex="a")
