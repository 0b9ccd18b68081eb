"""A gateway as plain JSON. `/docs` shows it, and the AsyncAPI and TypeScript files are made from it."""

from collections.abc import Iterable
from typing import Any

from framework.gateway.handlers import Handler
from framework.gateway.registry import HandlerRegistry
from framework.typed.schemas import Schema, Schemas
from framework.web.binding.signatures import REQUIRED, Parameter
from framework.web.openapi.description import documentation
from framework.web.openapi.inputs import Inputs, parameter_schema


def describe(handlers: HandlerRegistry, schemas: Schemas) -> dict[str, Any]:
    """`offers` describes each handler, whose `kind` is connect, call, stream or room.

    Rooms keep their order, since the first one that matches a name is used.
    """
    offers = [_offer("connect", handlers.connect, schemas)]
    for call in handlers.calls.values():
        offer = _offer("stream" if call.handler.is_stream else "call", call.handler, schemas)
        offers.append(
            offer | {"idempotent": call.idempotent, "concurrent": call.concurrent, "rate": call.rate}
        )
    for room in handlers.rooms:
        parts = {name: {"type": "string"} for name in room.pattern.names}
        parts |= {each.key: parameter_schema(each, schemas) for each in room.handler.parts}
        events = schemas.of(room.events, "serialization")
        job = room.job and {"name": room.job.name, "item": schemas.of(room.job.item_type, "serialization")}
        offers.append(_offer("room", room.handler, schemas) | {"parts": parts, "events": events, "job": job})
    return {"path": handlers.path, "offers": offers}


def _offer(kind: str, handler: Handler, schemas: Schemas) -> dict[str, Any]:
    summary, description = documentation(handler.function)
    return {
        "kind": kind,
        "name": handler.name,
        "summary": summary,
        "description": description,
        "arguments": _arguments(handler.arguments.values(), schemas),
        "query": Inputs(handler.query, schemas).parameters({}),
        "result": schemas.of(handler.result, "serialization"),
    }


def _arguments(parameters: Iterable[Parameter], schemas: Schemas) -> Schema:
    return {
        "type": "object",
        "properties": {each.key: parameter_schema(each, schemas) for each in parameters},
        "required": [each.key for each in parameters if each.default is REQUIRED],
        "additionalProperties": False,
    }
