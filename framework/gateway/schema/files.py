"""The files that `framework schema` writes."""

import json
from importlib.resources import files

from framework.gateway.directory import Directory
from framework.gateway.schema.asyncapi import asyncapi
from framework.gateway.schema.description import describe
from framework.gateway.schema.typescript import typescript
from framework.web.openapi.schemas import Schemas


def schema_files(directory: Directory, title: str, version: str) -> dict[str, str]:
    schemas = Schemas()
    gateway = describe(directory, schemas)
    document = asyncapi(gateway, schemas.components, title, version)
    return {
        "asyncapi.json": json.dumps(document, indent=2, ensure_ascii=False) + "\n",
        "client.js": (files("framework") / "client" / "client.js").read_text("utf-8"),
        "client.d.ts": typescript(gateway, schemas.components),
    }
