"""What would be ignored is refused at registration: FastAPI's markers first of all."""

from dataclasses import dataclass, field
from typing import Annotated

import pytest

from framework import App, Bearer, Depends, Header, Query, Router, WebSocket
from tests.support.app_fixtures import one_protocol  # noqa: F401

annotated_types = pytest.importorskip("annotated_types")
fastapi = pytest.importorskip("fastapi")
pydantic = pytest.importorskip("pydantic")
security = pytest.importorskip("fastapi.security")


def guard():
    return "nobody"


def handler_of(annotation, *default):
    def handler(user): ...

    handler.__annotations__["user"], handler.__defaults__ = annotation, default
    return handler


MARKERS = [
    *[(getattr(fastapi, name)(), name) for name in ("Query", "Path", "Header", "Cookie", "Form", "Body")],
    (fastapi.Depends(guard), "Depends"),
    (fastapi.Security(guard), "Depends"),
    (fastapi.File(), "UploadFile"),
    (fastapi.Header, "Header"),
    (type("Mine", (fastapi.params.Header,), {})(), "Header"),
]


@pytest.mark.parametrize(("marker", "ours"), MARKERS, ids=[ours for _, ours in MARKERS])
def test_a_marker_of_fastapis_is_refused_wherever_it_stands(marker, ours):
    @dataclass
    class Holder:
        user: Annotated[str, marker]

    handlers = [
        handler_of(Annotated[str, marker]),
        handler_of(str, marker),
        handler_of(Annotated[str, marker] | None, None),
        handler_of(Annotated[str, marker] | int),
        handler_of(Annotated[str, Query(), marker]),
        handler_of(list[Annotated[str, marker]]),
        handler_of(Holder),
        handler_of(Annotated[Holder, Depends()]),
        handler_of(str, Depends(handler_of(str, marker))),
    ]
    for handler in handlers:
        with pytest.raises(TypeError, match=f"'user'.* is FastAPI's.*from framework import {ours}"):
            App().post("/")(handler)


def test_so_it_is_on_a_websocket_and_in_a_list_of_dependencies():
    async def socket(ws: WebSocket, user: Annotated[str, fastapi.Depends(guard)]): ...

    theirs = [fastapi.Depends(guard)]
    for register in (
        lambda: App().websocket("/")(socket),
        lambda: App(dependencies=theirs),
        lambda: Router(dependencies=theirs),
        lambda: App().include_router(Router(), dependencies=theirs),
        lambda: App().get("/", dependencies=theirs)(guard),
    ):
        with pytest.raises(TypeError, match="from framework import Depends"):
            register()


@pytest.mark.parametrize(
    ("annotation", "ours"),
    [
        *[(getattr(fastapi, name), name) for name in ("Request", "WebSocket", "BackgroundTasks", "Response")],
        (list[fastapi.UploadFile], "UploadFile"),
        (Annotated[str, Depends(security.OAuth2PasswordBearer("/token"))], "Bearer"),
        (Annotated[str, Depends(security.HTTPBearer())], "Bearer"),
        (Annotated[security.OAuth2PasswordRequestForm, Depends()], "Form"),
    ],
)
def test_a_class_of_fastapis_names_ours(annotation, ours):
    with pytest.raises(TypeError, match=f"from framework import {ours}"):
        App().post("/")(handler_of(annotation))


def test_other_libraries_notes_are_harmless(client_for):
    @dataclass
    class Unit:  # which has no hash
        name: str

    async def show(
        n: Annotated[int, "a note", Unit("cm"), {"a": []}, annotated_types.Unit("cm"), Query(ge=0)],
        m: list[Annotated[int, Unit("m")]],
    ):
        return [n, m]

    assert client_for(show).get("/?n=1&m=2").json() == [1, [2]]


@dataclass
class WithHeader:
    user: Annotated[str, Header()]


@dataclass
class WithDependency:
    user: str = field(default=Depends(guard))


@dataclass
class WithLimit:
    limit: Annotated[int, Query(le=5)]


class ModelWithToken(pydantic.BaseModel):
    token: Annotated[str, Bearer()]


class ModelWithGuard(pydantic.BaseModel):
    user: Annotated[str, fastapi.Depends(guard)]


@pytest.mark.parametrize(
    ("handler", "advice"),
    [
        (handler_of(WithHeader), "inside its type"),
        (handler_of(WithDependency), "inside its type"),
        (handler_of(Annotated[WithLimit, Query()]), "inside its type"),
        (handler_of(list[ModelWithToken]), "inside its type"),
        (handler_of(ModelWithGuard), "FastAPI's"),
        (handler_of(int, pydantic.Field(gt=0)), "Annotated"),
        (handler_of(Annotated[int, pydantic.Field(alias="id")]), "Query.alias="),
        (handler_of(Annotated[int, pydantic.Field(default=1)]), "equals sign"),
        (handler_of(Annotated[str, Depends(guard)], Depends(guard)), "only one marker"),
        (handler_of(str, Depends), r"Depends\(\)"),
    ],
)
def test_a_declaration_that_would_have_no_effect_is_refused(handler, advice):
    with pytest.raises(TypeError, match=advice):
        App().post("/")(handler)


def test_a_response_of_fastapis_is_refused_as_a_result_type():
    def handler() -> fastapi.responses.JSONResponse | None: ...

    with pytest.raises(TypeError, match=r"JSONResponse is FastAPI's.*from framework import Response"):
        App().get("/")(handler)
