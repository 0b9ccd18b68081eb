"""The files that `framework schema` writes."""

import json
from pathlib import Path

from framework.gateway.registry import HandlerRegistry
from framework.gateway.schema.asyncapi import asyncapi
from framework.gateway.schema.description import describe
from framework.gateway.schema.typescript import typescript
from framework.javascript import DIRECTORY, gateway_client
from framework.typed.schemas import Schemas


def schema_files(handlers: HandlerRegistry, title: str, version: str) -> dict[str, str]:
    schemas = Schemas()
    gateway = describe(handlers, schemas)
    document = asyncapi(gateway, schemas.components, title, version)
    return {
        "asyncapi.json": json.dumps(document, indent=2, ensure_ascii=False) + "\n",
        "client.js": gateway_client(),
        "client.d.ts": typescript(gateway, schemas.components, schemas.omitting_defaults),
        "react.js": (DIRECTORY / "react.js").read_text("utf-8"),
        "react.d.ts": Path(__file__).with_name("react.d.ts").read_text("utf-8"),
    }
