"""A gateway's description as AsyncAPI 3. Payloads are whole messages, as `docs/wire.md` specifies them."""

import re
from itertools import chain, count
from typing import Any

from framework.gateway.wire import SUBPROTOCOL
from framework.typed.schemas import Schema
from framework.web.route import PLACEHOLDER

_TEXT, _ID = {"type": "string"}, {"type": "integer", "minimum": 1}
_DATA_KEYWORDS = ("default", "const", "enum", "examples")  # which hold values, not schemas


def asyncapi(gateway: dict[str, Any], components: dict[str, Schema], title: str, version: str) -> Schema:
    messages = {"error": _message("error", {"id": _ID, "status": {"type": "integer"}, "detail": {}})}
    operations: dict[str, Any] = {}

    def refer(name: str, message: Schema) -> Schema:
        messages[name] = message
        return {"$ref": f"#/channels/gateway/messages/{name}"}

    channel = {"channel": {"$ref": "#/channels/gateway"}}
    for offer in gateway["offers"]:
        stem = re.sub(r"[^\w-]+", "_", f"{offer['kind']}_{offer['name']}", flags=re.ASCII).strip("_")
        name = next(
            each for each in chain([stem], (f"{stem}_{n}" for n in count(2))) if each not in operations
        )
        request, replies = _exchange(offer)
        replies["error"] = messages["error"]
        answers = [refer(key if key == "error" else f"{name}.{key}", each) for key, each in replies.items()]
        words = {"title": offer["name"]} | {
            key: offer[key] for key in ("summary", "description") if offer[key]
        }
        flags = {f"x-{key}": offer[key] for key in ("idempotent", "concurrent", "rate") if offer.get(key)}
        asking = {"messages": [refer(name, request)], "reply": channel | {"messages": answers}}
        operations[name] = {"action": "receive"} | channel | words | flags | asking
        if offer["kind"] == "room":
            fields = {"room": _room(offer), "cursor": {"type": ["string", "null"]}, "data": offer["events"]}
            sending = {"messages": [refer(f"{name}.message", _message("message", fields))]}
            operations[f"{name}.events"] = {"action": "send", "title": offer["name"]} | channel | sending
    subprotocol = {"type": "object", "properties": {"Sec-WebSocket-Protocol": {"const": SUBPROTOCOL}}}
    socket = {"address": gateway["path"], "messages": messages, "bindings": {"ws": {"headers": subprotocol}}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": title, "version": version},
        "defaultContentType": "application/json",
        "channels": {"gateway": socket},
        "operations": operations,
        "components": {"schemas": {name: _as_draft_7(each) for name, each in components.items()}},
    }


def _exchange(offer: dict[str, Any]) -> tuple[Schema, dict[str, Schema]]:
    """The message that asks for an offer, and those that answer it."""
    kind, arguments, result = offer["kind"], offer["arguments"], offer["result"]
    done = _message("result", {"id": _ID, "data": {"type": "null"}})
    if kind == "connect":
        welcome = {"type": "object", "properties": {"data": result, "max_calls": _ID, "max_size": _ID}}
        hello = _message("hello", {"id": _ID}, auth=arguments, user=_TEXT, since=_TEXT)
        return hello, {"result": _message("result", {"id": _ID, "data": welcome})}
    if kind == "room":
        state = {"room": _room(offer), "at": _TEXT, "data": result, "presence": {"type": "array"}}
        subscribe = _message("subscribe", {"id": _ID, "room": _room(offer)}, args=arguments, since=_TEXT)
        return subscribe, {"result": done, "state": _message("state", state)}
    fields = {"id": _ID, "name": {"const": offer["name"]}, "key": _TEXT}
    if kind == "stream":
        fields["credit"] = _ID
    call = _message("call", fields, args=arguments, repeat={"type": "boolean"})
    if kind == "stream":
        return call, {"item": _message("item", {"id": _ID, "data": result}), "result": done}
    return call, {"result": _message("result", {"id": _ID, "data": result})}


def _room(offer: dict[str, Any]) -> Schema:
    literals = PLACEHOLDER.sub("\0", offer["name"]).split("\0")
    escaped = (re.sub(r"[\\^$.*+?()[\]|/]", r"\\\g<0>", each) for each in literals)
    return _TEXT | {"pattern": f"^{'.+'.join(escaped)}$", "description": offer["name"]}


def _message(kind: str, required: dict[str, Any], **optional: Any) -> Schema:
    properties = {"type": {"const": kind}} | required | optional
    return {
        "payload": _as_draft_7({"type": "object", "properties": properties, "required": ["type", *required]})
    }


def _as_draft_7(schema: Any) -> Any:
    """AsyncAPI's dialect writes tuples in the older way, and has its own idea of a discriminator."""
    if isinstance(schema, list):
        return list(map(_as_draft_7, schema))
    if not isinstance(schema, dict):
        return schema
    converted: Schema = {}
    for key, value in schema.items():
        if key == "properties":
            converted[key] = {name: _as_draft_7(each) for name, each in value.items()}
        elif key != "discriminator":
            converted[key] = value if key in _DATA_KEYWORDS else _as_draft_7(value)
    if "prefixItems" in converted:
        converted["additionalItems"] = converted.get("items", True)
        converted["items"] = converted.pop("prefixItems")
    return converted
