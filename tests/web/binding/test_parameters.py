import enum
import json
import random
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Final, Literal, TypedDict
from uuid import UUID

import msgspec
import pytest

from framework import App, Body, Cookie, Form, Header, Path, Query, Request, UploadFile, WebSocket
from framework.testing import TestClient, WebSocketRefused
from tests.support.app_fixtures import http1_only
from tests.support.input import MULTIPART, URLENCODED, multipart, refusal

JSON = {"content-type": "application/json"}
AN_ID = "12345678-1234-5678-1234-567812345678"


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


@dataclass
class Note:
    text: str
    stars: int = 0


class NoteStruct(msgspec.Struct):
    text: str
    stars: int = 0


class Patch(msgspec.Struct, rename="camel"):
    star_count: int | msgspec.UnsetType = msgspec.UNSET


class NoteDict(TypedDict):
    text: str
    stars: int


def showing(kind):
    async def show(value: kind) -> str:
        return repr(value)

    return show


@pytest.mark.parametrize(
    ("kind", "query", "expected"),
    [
        (str, "value=a+%C3%A9", "a é"),
        (str, "value=", ""),
        (int, "value=-007", -7),
        (int, "value=1&value=2", 2),
        (float, "value=.5", 0.5),
        (bool, "value=on", True),
        (bool, "value=False", False),
        (Decimal, "value=1.10", Decimal("1.10")),
        (UUID, f"value={AN_ID}", UUID(AN_ID)),
        (date, "value=2024-02-29", date(2024, 2, 29)),
        (datetime, "value=2024-02-29T10:30", datetime(2024, 2, 29, 10, 30)),
        (datetime, "value=2024-02-29T10:30:00+00:00", datetime(2024, 2, 29, 10, 30, tzinfo=UTC)),
        (bool | Literal["auto"], "value=on", True),
        (float | Literal["auto"], "value=auto", "auto"),
        (time, "value=10:30", time(10, 30)),
        (Colour, "value=red", Colour.RED),
        (Level, "value=2", Level.HIGH),
        (int | Literal["all"], "value=all", "all"),
        (int | Literal["all"], "value=3", 3),
        (int | None, "value=", None),
        (str | None, "value=null", "null"),
        (list[int], "value=1&value=&value=3", [1, 3]),
        (list[str] | None, "value=a,b", ["a,b"]),
        (set[Colour], "value=red&value=red", {Colour.RED}),
        (Annotated[int | None, Query(ge=1)], "value=1", 1),
        (Annotated[int, Query(alias="per-page")] | None, "per-page=5", 5),
        (Literal["a", None], "value=", None),
        (Final[int], "value=1", 1),
        (Annotated[Patch, Query()], "starCount=1", Patch(1)),
        (Annotated[Note, Query()], "text=hi&stars=", Note("hi")),
    ],
)
@http1_only
def test_a_query_value_becomes_its_annotation(client_for, kind, query, expected):
    assert client_for(showing(kind)).get(f"/?{query}").text == repr(expected)


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (int, "", "required"),
        (int, "9" * 5000, "whole number"),
        (int | None, "null", "whole number"),
        (float, "nan", "number"),
        (float, "1e999", "too large"),
        (float, "1,5", "1234.5"),
        (Decimal, "NaN", "number"),
        (bool, "maybe", "true or false"),
        (date, "01/02/2024", "date"),
        (datetime, "123", "datetime"),
        (Colour, "blue", "blue"),
        (list[int], "x", "whole number"),
        (Annotated[int, msgspec.Meta(le=5)], "6", "<= 5"),
        (Annotated[str | None, Query(max_length=2)], "abc", "length <= 2"),
    ],
    ids=lambda value: str(value)[:20],
)
@http1_only
def test_a_bad_value_is_refused_with_its_name_and_the_cause(client_for, kind, text, cause):
    detail = refusal(client_for(showing(kind)).get("/", params={"value": text}))
    assert "query parameter 'value'" in detail
    assert cause in detail


def test_a_whole_number_in_a_path_is_only_ascii_digits(client_for):
    client = client_for(showing(int), "/{value}")
    assert client.get("/42").text == "42"
    for text in ("1e3", "1.0", "1_000", "²", "٣", "0x10"):
        assert "path parameter 'value'" in refusal(client.get(f"/{text}"))


def test_a_path_parameter_takes_an_alias_and_constraints(client_for):
    client = client_for(showing(Annotated[int, Path(alias="id", gt=0)]), "/{id}")
    assert client.get("/1").text == "1"
    assert "'id'" in refusal(client.get("/0"))


def test_a_handler_need_not_take_every_path_parameter(client_for):
    async def show(request: Request, b: int):
        return [request.path_params["a"], b]

    assert client_for(show, "/{a}/{b}").get("/x/2").json() == ["x", 2]


def test_absent_and_blank_values_take_their_defaults(client_for):
    async def show(page: int = 1, size: int = 10, tags: list[str] | None = None, plain="x"):
        return [page, size, tags, plain]

    assert client_for(show).get("/?page=").json() == [1, 10, None, "x"]


def test_headers_and_cookies_are_converted(client_for):
    async def show(
        x_count: Annotated[int, Header()],
        accept: Annotated[list[str], Header()],
        theme: Annotated[Colour, Cookie()],
        x_absent: Annotated[list[str] | None, Header] = None,
    ):
        return [x_count, accept, theme, x_absent]

    client = client_for(show)
    headers = [("X-COUNT", "3"), ("accept", "a, b"), ("accept", "c"), ("cookie", "x={; theme=red")]
    assert client.get("/", headers=headers).json() == [3, ["a", "b", "c"], "red", None]
    assert refusal(client.get("/")) == "The header 'x-count' is required."


def test_a_websocket_with_a_bad_parameter_is_refused_before_the_handshake(protocol):
    app = App()

    @app.websocket("/{number}")
    async def double(ws: WebSocket, number: int):
        await ws.send(str(number * 2))

    with TestClient(app) as client:
        with client.websocket_connect("/4") as ws:
            assert ws.receive() == "8"
        with pytest.raises(WebSocketRefused, match="422"), client.websocket_connect("/four"):
            pass


@pytest.mark.parametrize("kind", [Note, NoteStruct, NoteDict])
@http1_only
def test_a_class_is_read_from_the_json_body(client_for, kind):
    client = client_for(showing(kind))
    assert client.post("/", json={"text": "é", "stars": 2, "x": 0}).text == repr(kind(text="é", stars=2))
    assert "$.stars" in refusal(client.post("/", json={"text": "", "stars": "2"}))


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        (list[Note], b'[{"text": "a"}]', [Note("a")]),
        (dict[str, object], b'{"a": [1]}', {"a": [1]}),
        (dict, b'{"a": 1}', {"a": 1}),
        (Annotated[list[int], Body(max_length=2)], b"[1, 2]", [1, 2]),
        (bytes, b"\xff raw", b"\xff raw"),
    ],
)
@http1_only
def test_other_kinds_of_body(client_for, kind, body, expected):
    assert client_for(showing(kind)).post("/", content=body, headers=JSON).text == repr(expected)


def test_a_body_with_a_default_may_be_left_out(client_for):
    async def show(note: Note | None = None) -> str:
        return repr(note)

    assert client_for(show).post("/").text == "None"
    assert "needs a JSON body" in refusal(client_for(showing(Note)).post("/"))


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ('\ufeff{"text": "é"}\r\n'.encode(), "application/json"),
        ('{"text": "é"}'.encode(), 'Application/JSON;charset="UTF-8"'),
        ('{"text": "é"}'.encode("latin-1"), "application/json; charset=ISO-8859-1"),
        ('{"text": "é"}'.encode("utf-16"), "application/json; charset=utf-16"),
        ('{"text": "é"}'.encode(), "application/merge-patch+json"),
        ('{"text": "é"}'.encode(), URLENCODED["content-type"]),
        ('{"text": "é"}'.encode(), None),
    ],
)
def test_json_is_read_as_tools_send_it(client_for, body, content_type):
    headers = {"content-type": content_type} if content_type else {}
    assert client_for(showing(Note)).post("/", content=body, headers=headers).text == repr(Note("é"))


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"text": 1, ', JSON, 400, "truncated"),
        (b"{'text': 'a'}", URLENCODED, 400, "byte 1"),
        ('{"text": "é"}'.encode("utf-16"), JSON, 400, "UTF-8"),
        ('{"text": "é"}'.encode("latin-1"), JSON, 400, "UTF-8"),
        (b'{"x":' + b"[" * 200_000, JSON, 400, "JSON"),
        (b"text=a", URLENCODED, 415, "application/json"),
        (b"{}", {"content-type": "application/json; charset=punycode"}, 415, "punycode"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_cannot_be_read_is_refused_with_the_cause(client_for, body, headers, status, cause):
    assert cause in refusal(client_for(showing(Note)).post("/", content=body, headers=headers), status)


def test_a_page_of_another_site_must_label_its_json(client_for):
    client, body = client_for(showing(Note)), json.dumps({"text": "a"})
    headers = {"origin": "http://other.example", "content-type": "text/plain"}
    assert "text/plain" in refusal(client.post("/", content=body, headers=headers), 415)
    assert client.post("/", content=body, headers=headers | JSON).is_success
    assert client.post("/", content=body, headers=headers | {"sec-fetch-site": "same-origin"}).is_success


@dataclass
class Signup:
    name: str
    age: int | None = None
    news: bool = False
    topics: list[str] = field(default_factory=list)
    photo: UploadFile | None = None


def test_a_class_is_read_from_a_form_as_a_browser_sends_it(client_for):
    client = client_for(showing(Annotated[Signup, Form()]))
    expected = repr(Signup("Zoë", None, True, ["a"]))
    assert (
        client.post("/", content="name=Zo%C3%AB&age=&news=on&topics=a&photo=", headers=URLENCODED).text
        == expected
    )
    body = multipart(
        ('name="name"', "Zoë".encode()),
        ('name="age"', b""),
        ('name="news"', b"on"),
        ('name="topics"', b"a"),
        ('name="photo"; filename=""', b""),
    )
    assert client.post("/", content=body, headers=MULTIPART).text == expected
    assert refusal(client.post("/", data={"age": "1"})) == "The form field 'name' is required."


def test_files_and_fields_reach_a_plain_def(client_for):
    def upload(title: Annotated[str, Form()], cover: UploadFile, pages: list[UploadFile]):
        return [title, *((each.filename, each.file.read().decode()) for each in [cover, *pages])]

    files = [("cover", ("c", b"1")), ("pages", ("p", b"2")), ("pages", ("q", b""))]
    response = client_for(upload).post("/", data={"title": "T"}, files=files)
    assert response.json() == ["T", ["c", "1"], ["p", "2"], ["q", ""]]


def test_a_file_and_text_are_not_taken_for_each_other(client_for):
    assert "got text" in refusal(client_for(showing(UploadFile)).post("/", data={"value": "a.png"}))
    text = client_for(showing(Annotated[str, Form()]))
    assert "got a file" in refusal(text.post("/", files={"value": ("a", b"")}))


@http1_only
def test_no_text_in_a_query_is_a_server_error(client_for):
    async def show(
        a: int = 0,
        b: float = 0,
        c: Decimal | None = None,
        d: datetime | None = None,
        e: list[Level] | None = None,
        f: UUID | None = None,
    ):
        return [a, b, c, d, e, f]

    client, rng = client_for(show), random.Random(1)
    pieces = [
        "1",
        "2",
        "-",
        "+",
        ".",
        "e",
        "9" * 30,
        "%",
        "%ff",
        "%00",
        "%20",
        "2024-01-01T",
        "23:59",
        "Z",
        "²",
    ]
    statuses = {
        client.get(
            f"/?{rng.choice('abcdef')}={''.join(rng.choices(pieces, k=rng.randint(0, 4)))}"
        ).status_code
        for _ in range(100)
    }
    assert statuses == {200, 422}


def test_each_request_gets_its_own_copy_of_a_default(client_for):
    async def collect(word: str, words: list[str] = [], seen: dict[str, list[str]] = {"words": []}):  # noqa: B006
        words.append(word)
        seen["words"].append(word)
        return [words, seen]

    client = client_for(collect)
    for word in "ab":
        assert client.post("/", params={"word": word}).json() == [[word], {"words": [word]}]
    assert client.post("/?word=c&words=b", json={"words": ["a"]}).json() == [
        ["b", "c"],
        {"words": ["a", "c"]},
    ]


def test_an_upload_can_be_closed_early(client_for):
    async def upload(file: UploadFile):
        await file.close()
        return [file.file.closed]

    assert client_for(upload).post("/", files={"file": b"a"}).json() == [True]


def test_a_marker_on_the_request_is_refused():
    async def handler(request: Annotated[Request, Header()]): ...

    with pytest.raises(TypeError, match="'request': a Request is handed over as it is"):
        App().get("/")(handler)


def test_constraints_mean_what_they_do_in_json_schema(client_for):
    price = client_for(showing(Annotated[float, Query(multiple_of=0.01)]))
    assert price.get("/?value=19.99").text == "19.99"
    assert "multiple of 0.01" in refusal(price.get("/?value=19.995"))
    word = client_for(showing(Annotated[str, Query(pattern="^[a-z$]+$")]))
    assert word.get("/?value=ab$").text == "'ab$'"
    assert "regex" in refusal(word.get("/?value=abc%0A"))


def test_a_badly_encoded_field_that_a_class_does_not_take_is_harmless(client_for):
    client = client_for(showing(Annotated[Note, Form()]))
    assert client.post("/", content="text=a&other=caf%E9", headers=URLENCODED).text == repr(Note("a"))
    assert "'text'" in refusal(client.post("/", content="text=caf%E9", headers=URLENCODED), 400)
