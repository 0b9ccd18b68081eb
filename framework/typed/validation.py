"""Pydantic's validators, changed for input that cannot be trusted, and their errors as msgspec's.

A validator is built from a *core schema*, which is a tree of dicts. Ours are built from a changed copy, so
the user's classes stay as they are.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec

from framework.typed.models import ModelError, Problem, is_root_model, type_adapter
from framework.typed.shapes import Shape
from framework.typed.unions import Member, members_for_input

Schema = dict[str, Any]

_MOST_PROBLEMS_NAMED = 10
_MOST_PROBLEMS_LISTED = 1000  # Pydantic can only list all of its problems, at about 1 KB each
_WITH_FIELDS = ("model-fields", "dataclass-args", "typed-dict")
_UNKNOWN = object()  # it stands for the value of a key that a class forbids


def validator(shape: Shape, method: str, **options: Any) -> Callable[[Any], Any]:
    """Pydantic's `validate_json` or `validate_python` for a shape, raising msgspec's errors."""
    adapter = type_adapter(shape.annotation)
    for each in shape.walk():
        _check_supported(each)
    change = partial(_for_input, adapter.core_schema.get("definitions", []), method == "validate_json")
    validate = cache(lambda: getattr(changed_validator(adapter, change), method))  # it is slow to build
    from pydantic import ValidationError

    def checked(value: Any) -> Any:
        try:
            return validate()(value, **options)
        except ValidationError as error:
            raise _translated(error) from None

    return checked


def _check_supported(shape: Shape) -> None:
    if any(isinstance(note, msgspec.Meta) for note in shape.notes):
        raise TypeError("Pydantic would ignore these constraints. Give them in a pydantic.Field()")
    if hasattr(shape.cls, "model_fields") and any(field.default.init is False for field in shape.fields):
        raise TypeError(f"a client could set the init=False field of {shape.name}. Make it a PrivateAttr")
    nested = [
        each.kind for each in shape.options if each.parts and each is not shape and shape in each.walk()
    ]
    if len(nested) > len(set(nested)):
        raise TypeError(
            f"Pydantic would try each member of {shape.bare} at every level of nesting. "
            "Put the union inside one container, as in list[A | B]"
        )


def changed_validator(adapter: Any, change: Callable[[Schema, Schema], Schema]) -> Any:
    """A validator like the adapter's own. `change` gets each core schema, and its class's configuration."""
    from pydantic_core import SchemaValidator

    def changed(schema: Any, config: Schema) -> Any:
        if type(schema) in (list, tuple):
            return type(schema)(changed(each, config) for each in schema)
        if type(schema) is not dict:
            return schema
        if not isinstance(schema.get("type"), str):
            return {key: changed(each, config) for key, each in schema.items()}
        config = schema.get("config", config)
        # A default is the user's value and not a schema. Other schemas find this one by its `ref`.
        kept = {key: schema[key] for key in ("default", "ref") if key in schema}
        return change({key: changed(schema[key], config) for key in schema.keys() - kept}, config) | kept

    # By default a model brings along the validator that it was built with, which lacks the changes.
    return SchemaValidator(changed(adapter.core_schema, {}), _use_prebuilt=False)


def _for_input(definitions: list[Schema], is_json: bool, schema: Schema, config: Schema) -> Schema:
    """Pydantic records an error for every bad item and unknown key, each with its own copy of the path.

    That would take far more memory than the body does, so these stop at the first.
    """
    if schema["type"] in ("list", "tuple", "set", "frozenset", "dict"):
        return schema | {"fail_fast": True}
    extra = schema.get("extra_behavior") or config.get("extra_fields_behavior")
    if is_json and extra == "forbid" and schema["type"] in _WITH_FIELDS:
        return _forbidding(schema)
    return _choosing(schema, definitions) if schema["type"] == "union" else schema


def _forbidding(schema: Schema) -> Schema:
    """Unknown keys are let in and marked, so that the first can be refused afterwards."""
    fields = _fields(schema)
    is_hidden = (each.get("validation_alias") or each.get("init") is False for each in fields.values())
    if schema["type"] == "model-fields" or not any(is_hidden):
        marking = schema | {"extra_behavior": "allow", "extras_schema": _call("plain", lambda _: _UNKNOWN)}
        return _call("after", _refuse_unknown) | {"schema": marking}
    # Here an unknown key may be the name of a field, which would hide the mark. So the keys are counted.
    most = len(fields) + _MOST_PROBLEMS_NAMED
    counting = _switch(lambda value: None if type(value) is dict and len(value) > most else "", {"": schema})
    return counting | {"custom_error_type": "extra_forbidden"}


def _fields(schema: Schema) -> dict[str, Schema]:
    fields = schema["fields"]
    return fields if type(fields) is dict else {each["name"]: each for each in fields}


def _call(when: str, function: Callable[[Any], Any]) -> Schema:
    return {"type": f"function-{when}", "function": {"type": "no-info", "function": function}}


def _refuse_unknown(result: Any) -> Any:
    """Takes a TypedDict, a dataclass's `(fields, init_vars)` or a model's `(fields, extra, names_set)`."""
    is_model = type(result) is tuple and len(result) == 3
    for key, value in (result[is_model] if type(result) is tuple else result).items():
        if value is _UNKNOWN:
            from pydantic import ValidationError

            problem: Any = {"type": "extra_forbidden", "loc": (key,), "input": None}
            raise ValidationError.from_exception_data("", [problem])
    return (result[0], None, result[2]) if is_model else result


def _choosing(union: Schema, definitions: list[Schema]) -> Schema:
    """A union that tries only the classes which `members_for_input` names.

    Pydantic would try every member. It would take a bad `Refund` for a good `Cancel`, and in a class that
    contains itself it would double the work at every level.
    """
    choices = [each[0] if type(each) is tuple else each for each in union["choices"]]
    found = [_member(each, definitions) for each in choices]
    others = [each for each, member in zip(choices, found, strict=True) if not member]
    members = list(filter(None, found))
    if len(members) < 2 and not any(each.is_recursive for each in members):
        return union
    if not others and (by_tag := _by_tag(dict(zip(members, choices, strict=True)))):
        return by_tag
    # Each class is needed in two places. It is referred to, so that it is built only once.
    named = [each | {"ref": str(id(member))} for each, member in zip(choices, found, strict=True) if member]
    classes = {each: {"type": "definition-ref", "schema_ref": str(id(each))} for each in members}

    def chosen(value: Any) -> list[Member]:
        return members_for_input(members, value) if type(value) is dict else members

    def choose(value: Any) -> Member | str:
        first, *rest = chosen(value)
        return "" if rest or type(value) is not dict or (others and not first.claims(value)) else first

    def if_chosen(member: Member) -> tuple[Schema, str]:
        schema = _switch(lambda value: member if member in chosen(value) else None, {member: classes[member]})
        return schema | {"custom_error_type": "not_chosen", "custom_error_message": ""}, ""

    several = union | {"choices": [*map(if_chosen, members), *others]}
    return {"type": "definitions", "definitions": named, "schema": _switch(choose, {**classes, "": several})}


def _by_tag(classes: dict[Member, Schema]) -> Schema | None:
    """Pydantic reads a tag itself if it can. It copies the object for a function of ours, at every level."""
    for key in sorted(set.intersection(*(each.plain_tags for each in classes))):
        choices = {tag: schema for each, schema in classes.items() for tag in each.tags[key]}
        if len(choices) == sum(len(each.tags[key]) for each in classes):
            message = f"`{key}` should be one of {list(choices)}"  # Pydantic's own would quote the input
            return _switch(key, choices) | {"custom_error_type": "tag", "custom_error_message": message}
    return None


def _switch(choose: Any, choices: dict[Any, Schema]) -> Schema:
    return {"type": "tagged-union", "discriminator": choose, "choices": choices}


def _member(schema: Schema, definitions: list[Schema]) -> Member | None:
    """The class with fields that a core schema stands for, behind any references and validators."""
    cls, is_plain = None, True
    while schema["type"].startswith(("definition", "function", "model", "dataclass", "typed-dict")):
        cls = cls or schema.get("cls")
        is_plain &= schema["type"] not in ("function-before", "function-wrap")
        if cls and is_root_model(Shape(cls)):
            break
        if cls and schema["type"] in _WITH_FIELDS:
            fields = _fields(schema)
            aliases = {name: each.get("validation_alias") for name, each in fields.items()}
            member = Member(Shape(cls), {name: key for name, key in aliases.items() if type(key) is str})
            for name in fields.keys() & member.tags.keys():
                if (
                    is_plain
                    and not aliases[name]
                    and fields[name]["schema"].get("expected") == member.tags[name]
                ):
                    member.plain_tags.add(name)
            return member
        referred = (each for each in definitions if each["ref"] == schema.get("schema_ref"))
        schema = schema.get("schema") or next(referred, {"type": "any"})
    return None


def _translated(error: Any) -> msgspec.DecodeError:
    """The input is left out of the message, since it may be a secret."""
    if error.error_count() > _MOST_PROBLEMS_LISTED:
        return ModelError([Problem((), f"{error.error_count()} values are missing, unknown or wrong")])
    found = error.errors(include_url=False, include_input=False, include_context=False)
    if found[0]["type"] == "json_invalid" and not found[0]["loc"]:
        return msgspec.DecodeError(found[0]["msg"])
    found = [each for each in found if each["type"] != "not_chosen"][:_MOST_PROBLEMS_NAMED]
    return ModelError([Problem(each["loc"], each["msg"], each["type"] == "missing") for each in found])
