"""A gateway's description as TypeScript declarations for `client.js`.

Every class is declared under `schemas`. One that a client sends is also declared under `inputs`, where a
field with a default may be left out. An "offer" is a handler, as `description.py` describes it.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from framework.typed.schemas import Schema
from framework.web.route import PLACEHOLDER

_OUTPUT_SCALARS = {
    **{kind: kind for kind in ("string", "number", "boolean", "null")},
    "integer": "number",
    "base64": "string",
}
_INPUT_SCALARS = _OUTPUT_SCALARS | {
    "integer": "number | bigint",
    "base64": "Uint8Array | ArrayBuffer | string",
}


def typescript(
    gateway: dict[str, Any], components: dict[str, Schema], omitting_defaults: Collection[str]
) -> str:
    """`omitting_defaults` has the names of the classes that are sent without their defaults."""

    def of_kind(kind: str) -> list[dict[str, Any]]:
        return [offer for offer in gateway["offers"] if offer["kind"] == kind]

    def call(offer: dict[str, Any]) -> str:
        return _entry(offer, args=inputs.of(offer["arguments"]), result=outputs.of(offer["result"]))

    def room(offer: dict[str, Any]) -> str:
        def placeholder(match: re.Match[str]) -> str:
            part = inputs.of(offer["parts"][match[1]])
            return f"${{{part if part in ('number', 'number | bigint') else 'string'}}}"

        name = PLACEHOLDER.sub(placeholder, re.sub(r"[`$\\]", r"\\\g<0>", offer["name"]))
        kinds = offer["events"].get("anyOf", [offer["events"]])
        events = " | ".join("Uint8Array" if "contentEncoding" in each else outputs.of(each) for each in kinds)
        args, state = inputs.of(offer["arguments"]), outputs.of(offer["result"])
        return _entry(offer, name=f"`{name}`", args=args, state=state, event=events)

    def job(offer: dict[str, Any]) -> str:
        name = f'Rooms[{json.dumps(offer["name"])}]["name"]'
        return _entry(offer, name=name, item=outputs.of(offer["job"]["item"]))

    jobs = [offer for offer in of_kind("room") if offer["job"]]
    inputs = _Types("inputs", components, _INPUT_SCALARS, has_defaults=lambda _: False)
    outputs = _Types(
        "schemas", components, _OUTPUT_SCALARS, lambda title: title.partition("[")[0] not in omitting_defaults
    )
    [connect] = of_kind("connect")
    handlers = [
        f"export type Auth = {inputs.of(connect['arguments'])};",
        f"export type Welcome = {outputs.of(connect['result'])};",
        f"export interface Calls {_block(map(call, of_kind('call')))}",
        f"export interface Streams {_block(map(call, of_kind('stream')))}",
        f"export interface Rooms {_block(map(room, of_kind('room')))}",
        _first_match("RoomOf", "Rooms", of_kind("room")),
        f"export interface Jobs {_block(map(job, jobs))}",
        _first_match("JobOf", "Jobs", jobs),
    ]
    return "\n\n".join(
        [
            "// Written by `framework schema`. Run that again when the app changes.",
            outputs.declarations(components),
            inputs.declarations(inputs.referenced),
            *handlers,
            Path(__file__).with_name("client.d.ts.in").read_text("utf-8"),
        ]
    )


class _Types:
    """Types for one direction. `has_defaults` says whether a class's fields with defaults are all there."""

    def __init__(
        self,
        namespace: str,
        components: dict[str, Schema],
        scalars: dict[str, str],
        has_defaults: Callable[[str], bool],
    ):
        self._namespace = namespace
        self._components = components
        self._scalars = scalars
        self._has_defaults = has_defaults
        self._identifiers = _identifiers(components)
        self.referenced: list[str] = []  # the components that `of` has met so far

    def declarations(self, names: Iterable[str]) -> str:
        """Given `referenced`, which grows meanwhile, this also declares the classes within those."""
        lines = []
        for name in names:
            schema = self._components[name]
            lines.append(f"{_comment(schema)}type {self._identifiers[name]} = {self.of(schema)};")
        return f"export declare namespace {self._namespace} {_block(lines)}"

    def of(self, schema: Schema | bool) -> str:
        if isinstance(schema, bool):
            return "unknown" if schema else "never"
        if "$ref" in schema:
            if (name := schema["$ref"].rpartition("/")[2]) not in self.referenced:
                self.referenced.append(name)
            return f"{self._namespace}.{self._identifiers[name]}"
        if "const" in schema or "enum" in schema:
            return " | ".join(map(json.dumps, schema.get("enum") or [schema.get("const")]))
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(dict.fromkeys(map(self.of, options)))
        if isinstance(kind := schema.get("type"), list):
            return " | ".join(self.of(schema | {"type": each}) for each in kind)
        if kind == "array":
            if "prefixItems" in schema:
                return f"[{', '.join(map(self.of, schema['prefixItems']))}]"
            item = self.of(schema.get("items", True))
            return f"({item})[]" if "|" in item else f"{item}[]"
        if kind == "string" and "base64" in (schema.get("contentEncoding"), schema.get("format")):
            kind = "base64"
        return self._object(schema) if kind == "object" else self._scalars.get(str(kind), "unknown")

    def _object(self, schema: Schema) -> str:
        if not (properties := schema.get("properties")):
            return f"{{ [key: string]: {self.of(schema.get('additionalProperties', True))} }}"
        present = set(schema.get("required", ()))
        if self._has_defaults(schema.get("title", "")):
            present |= {name for name, each in properties.items() if "default" in each}
        return _block(
            f"{_comment(each)}{json.dumps(name)}{'' if name in present else '?'}: {self.of(each)};"
            for name, each in properties.items()
        )


def _identifiers(components: dict[str, Schema]) -> dict[str, str]:
    """A component's name has only ASCII, so a class with other letters is called by its title."""
    identifiers: dict[str, str] = {}
    for name, schema in components.items():
        words = name if (title := schema.get("title", "")).isascii() else title
        identifier = re.sub(r"\W|^(?=[\da-z])", "_", words)  # what begins in lower case might be a keyword
        while identifier in identifiers.values():
            identifier += "_"
        identifiers[name] = identifier
    return identifiers


def _entry(offer: dict[str, Any], **types: str) -> str:
    """An offer's entry in a map of types, such as `Calls`."""
    fields = _block(f"{field}: {type};" for field, type in types.items())
    return f"{_comment(offer)}{json.dumps(offer['name'])}: {fields};"


def _first_match(alias: str, map_name: str, rooms: list[dict[str, Any]]) -> str:
    """A type that finds a room's entry by its name. As on the server, the first matching pattern counts."""
    entries = (f"{map_name}[{json.dumps(room['name'])}]" for room in rooms)
    cases = "".join(f'  Name extends {entry}["name"] ? {entry} :\n' for entry in entries)
    return f"export type {alias}<Name> =\n{cases}  never;"


def _block(members: Iterable[str]) -> str:
    lines = [f"  {line}\n" for member in members for line in member.split("\n")]
    return f"{{\n{''.join(lines)}}}" if lines else "{}"


def _comment(described: dict[str, Any]) -> str:
    words = " ".join(f"{described.get('summary', '')} {described.get('description', '')}".split())
    return f"/** {words.replace('*/', '* /')} */\n" if words else ""
