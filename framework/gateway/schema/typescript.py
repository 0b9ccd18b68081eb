"""A gateway's description as TypeScript declarations for `client.js`."""

import json
import re
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from framework.web.openapi.schemas import Schema
from framework.web.route import PLACEHOLDER

_SIMPLE = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def typescript(gateway: dict[str, Any], components: dict[str, Schema]) -> str:
    def of_kind(kind: str) -> list[dict[str, Any]]:
        return [offer for offer in gateway["offers"] if offer["kind"] == kind]

    [connect] = of_kind("connect")
    named = (
        f"{_comment(each)}type {_identifier(name)} = {_type(each)};" for name, each in components.items()
    )
    return "\n\n".join(
        [
            "// Written by `framework schema`. Run that again when the app changes.",
            f"export declare namespace schemas {_block(named)}",
            f"export type Auth = {_type(connect['arguments'])};",
            f"export type Welcome = {_type(connect['result'])};",
            f"export interface Calls {_block(map(_call, of_kind('call')))}",
            f"export interface Streams {_block(map(_call, of_kind('stream')))}",
            f"export interface Client {_block(map(_room, of_kind('room')))}",
            (files("framework") / "client" / "client.d.ts.in").read_text("utf-8"),
        ]
    )


def _call(offer: dict[str, Any]) -> str:
    sides = _block([f"args: {_type(offer['arguments'])};", f"result: {_type(offer['result'])};"])
    return f"{_comment(offer)}{json.dumps(offer['name'])}: {sides};"


def _room(offer: dict[str, Any]) -> str:
    def placeholder(match: re.Match[str]) -> str:
        return "${number}" if _type(offer["parts"][match[1]]) == "number" else "${string}"

    name = PLACEHOLDER.sub(placeholder, re.sub(r"[`$\\]", r"\\\g<0>", offer["name"]))
    mark = "" if offer["arguments"]["required"] else "?"
    options = _block(["since?: string;", f"args{mark}: {_type(offer['arguments'])};"])
    kinds = offer["events"].get("anyOf", [offer["events"]])
    events = " | ".join("Uint8Array" if "contentEncoding" in each else _type(each) for each in kinds)
    subscription = f"Subscription<{_type(offer['result'])}, {events}>"
    return f"{_comment(offer)}subscribe(name: `{name}`, options{mark}: {options}): {subscription};"


def _type(schema: Schema | bool) -> str:
    if isinstance(schema, bool):
        return "unknown" if schema else "never"
    if "$ref" in schema:
        return f"schemas.{_identifier(schema['$ref'].rpartition('/')[2])}"
    if "const" in schema or "enum" in schema:
        return " | ".join(map(json.dumps, schema.get("enum") or [schema.get("const")]))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_type, options)))
    if isinstance(kind := schema.get("type"), list):
        return " | ".join(_type(schema | {"type": each}) for each in kind)
    if kind == "array":
        if "prefixItems" in schema:
            return f"[{', '.join(map(_type, schema['prefixItems']))}]"
        item = _type(schema.get("items", True))
        return f"({item})[]" if "|" in item else f"{item}[]"
    return _object(schema) if kind == "object" else _SIMPLE.get(str(kind), "unknown")


def _object(schema: Schema) -> str:
    if not (properties := schema.get("properties")):
        return f"{{ [key: string]: {_type(schema.get('additionalProperties', True))} }}"
    required = schema.get("required", ())
    return _block(
        f"{_comment(each)}{json.dumps(name)}{'' if name in required else '?'}: {_type(each)};"
        for name, each in properties.items()
    )


def _block(members: Iterable[str]) -> str:
    lines = [f"  {line}\n" for member in members for line in member.split("\n")]
    return f"{{\n{''.join(lines)}}}" if lines else "{}"


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=[\da-z])", "_", name)  # what begins in lower case might be a keyword


def _comment(described: dict[str, Any]) -> str:
    words = " ".join(f"{described.get('summary', '')} {described.get('description', '')}".split())
    return f"/** {words.replace('*/', '* /')} */\n" if words else ""
