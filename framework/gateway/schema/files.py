"""The files that `framework schema` writes."""

import json

from msgspec import Struct

from framework.gateway.registry import HandlerRegistry
from framework.gateway.schema.asyncapi import asyncapi
from framework.gateway.schema.description import describe
from framework.gateway.schema.typescript import typescript
from framework.javascript import DIRECTORY, gateway_client
from framework.typed.annotations import Contents
from framework.web.openapi.schemas import Schemas


def schema_files(handlers: HandlerRegistry, title: str, version: str) -> dict[str, str]:
    schemas = Schemas()
    gateway = describe(handlers, schemas)
    document = asyncapi(gateway, schemas.components, title, version)
    return {
        "asyncapi.json": json.dumps(document, indent=2, ensure_ascii=False) + "\n",
        "client.js": gateway_client(),
        "client.d.ts": typescript(gateway, schemas.components, _omitting_defaults(handlers)),
        "react.js": (DIRECTORY / "react.js").read_text("utf-8"),
        "react.d.ts": (DIRECTORY.parent / "react.d.ts").read_text("utf-8"),
    }


def _omitting_defaults(handlers: HandlerRegistry) -> set[str]:
    """The names of the structs with `omit_defaults`, of which their schemas say nothing."""
    sent = [handlers.connect.result, *(call.handler.result for call in handlers.calls.values())]
    for room in handlers.rooms:
        sent += room.handler.result, room.events
    structs = [cls for kind in sent for cls in Contents(kind).classes if issubclass(cls, Struct)]
    return {cls.__name__ for cls in structs if cls.__struct_config__.omit_defaults}
