"""One source served by FastAPI and by this framework, and what each of them answers."""

import asyncio
import json

import httpx
import pytest

import framework
from framework.testing import TestClient

fastapi = pytest.importorskip("fastapi")


def answers(declare, requests):
    """`declare(api)` gives a handler, written with the names of `api`. Gives a pair for each request.

    `declare` may also be a dict of such functions by their paths, which saves starting a server for each.
    A pair is FastAPI's answer and ours. An answer is the JSON of a success, or the status of a refusal.
    """
    theirs, ours = fastapi.FastAPI(), framework.App()
    for path, each in (declare if isinstance(declare, dict) else {"/": declare}).items():
        theirs.post(path)(each(fastapi))
        ours.post(path)(each(framework))

    async def ask_theirs(requests):
        send = httpx.ASGITransport(theirs, raise_app_exceptions=False).handle_async_request
        responses = [await send(each) for each in requests]
        for each in responses:
            await each.aread()
        return responses

    with TestClient(ours, raise_server_exceptions=False) as client:
        built = [client.build_request("POST", **{"url": "/"} | each) for each in requests]
        for each in built:
            each.read()  # so that it can be sent twice
        pairs = zip(asyncio.run(ask_theirs(built)), map(client.send, built), strict=True)
        return [(_answer(one), _answer(other)) for one, other in pairs]


def differences(declare, requests):
    pairs = answers(declare, requests)
    accepted = sum(theirs[0] == 200 for theirs, _ in pairs)
    assert accepted >= (len(declare) if isinstance(declare, dict) else 1), (
        "too little was accepted to compare"
    )
    return [
        (request, *pair)
        for request, pair in zip(requests, pairs, strict=True)
        if repr(pair[0]) != repr(pair[1])
    ]


def showing(annotate):
    """A source whose handler takes a `value` annotated as `annotate(api)`, and answers with its repr."""

    def declare(api):
        async def show(value: annotate(api)):
            return [describe(value)]

        return show

    return declare


def describe(value):
    """The same for equal values, whichever library made their time zones."""
    if hasattr(value, "isoformat"):
        return f"{type(value).__name__} {value.isoformat()}"
    if hasattr(value, "filename"):
        return f"file {value.filename} {value.file.read()}"
    if hasattr(value, "model_fields_set") or hasattr(value, "__dataclass_fields__"):
        fields = dict(value) if hasattr(value, "model_fields_set") else vars(value)
        return f"{type(value).__name__} {describe(fields)}"
    if isinstance(value, dict):
        return repr({key: describe(each) for key, each in value.items()})
    return repr([describe(each) for each in value]) if isinstance(value, list) else repr(value)


def _answer(response):
    if not response.is_success:
        return response.status_code, None
    is_json = response.headers.get("content-type") == "application/json"
    return response.status_code, json.loads(response.content) if is_json else response.text
