"""Pydantic's validators and serializers, changed so that no input costs too much and no field leaks.

Both are built from a *core schema*, which is a tree of dicts. Ours are built from a changed copy, so the
user's classes stay as they are. They are slow to build, so each is built when it is first used.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec

from framework.typed.models import config_of, is_root_model, type_adapter
from framework.typed.shapes import Shape
from framework.typed.unions import Member, members_for_input

Schema = dict[str, Any]
# It is given one schema, the configuration of the class that it is in, and the named schemas by their `ref`.
Change = Callable[[Schema, Schema, dict[str, Schema]], Schema]

_MOST_PROBLEMS_NAMED = 10
_MOST_PROBLEMS_LISTED = 1000  # Pydantic can only list all of its problems, at about 1 KB each
_WITH_FIELDS = ("model-fields", "dataclass-args", "typed-dict")
_UNKNOWN = object()  # it stands for the value of a key that a class forbids


class Problem(NamedTuple):
    path: tuple[int | str, ...]
    message: str
    is_missing: bool = False

    def __str__(self) -> str:
        steps = [step for step in self.path if step != ""]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.80}" for step in steps)
        return f"{self.message} - at `${path}`" if path else self.message


class ModelError(msgspec.ValidationError):
    """What Pydantic found wrong, worded as msgspec words its own errors."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


class Rebuilt:
    """The validator and the serializer of a shape, after `change` has been applied to every schema in it."""

    def __init__(self, shape: Shape, change: Change) -> None:
        self._adapter, self._change, self._differs = type_adapter(shape.annotation), change, False
        self._config = {key: each for key, each in config_of(shape.cls).items() if key.startswith("ser_json")}

    @cached_property
    def validator(self) -> Any:
        return self._model.__pydantic_validator__ if self._model else self._adapter.validator

    @cached_property
    def serializer(self) -> Any:
        return self._model.__pydantic_serializer__ if self._model else self._adapter.serializer

    @property
    def classes(self) -> Iterator[type]:
        """The classes that Pydantic has found. Unlike a shape, it resolves a function's local names."""
        pending = [self._adapter.core_schema]
        for each in pending:
            if type(each) in (list, tuple):
                pending += each
            elif type(each) is dict:
                is_schema = isinstance(each.get("type"), str)
                pending += (each[key] for key in each if not (is_schema and key in ("default", "metadata")))
                if isinstance(each.get("cls"), type):
                    yield each["cls"]

    @cached_property
    def _model(self) -> Any:
        """A model whose core schema is the changed one, or `None` if nothing had to change."""
        from pydantic import BaseModel

        original = self._adapter.core_schema
        named = {each["ref"]: each for each in original.get("definitions", [])}
        root = self._changed(original["schema"] if named else original, {}, named)
        named |= {each["ref"]: self._changed(each, {}, named) for each in original.get("definitions", [])}
        if not self._differs:
            return None

        class Changed(BaseModel, defer_build=True, **self._config):
            @classmethod
            def __get_pydantic_core_schema__(cls, *_: object) -> Any:
                return {"type": "definitions", "definitions": list(named.values()), "schema": root}

        # Unless the build is forced, each model inside brings its own validator, which lacks the changes.
        Changed.model_rebuild(force=True)
        return Changed

    def _changed(self, schema: Any, config: Schema, named: dict[str, Schema]) -> Any:
        if type(schema) in (list, tuple):
            return type(schema)(self._changed(each, config, named) for each in schema)
        if type(schema) is not dict:
            return schema
        if not isinstance(schema.get("type"), str):
            return {key: self._changed(each, config, named) for key, each in schema.items()}
        config = schema.get("config", config)
        # A default is the user's value and not a schema. Other schemas find this one by its `ref`.
        kept = {key: schema[key] for key in ("default", "ref") if key in schema}
        parts = {
            key: self._changed(schema[key], config, named) for key in schema.keys() - kept - {"metadata"}
        }
        if (changed := self._change(parts, config, named)) != parts:
            self._differs = True
        return changed | kept


def validator(shape: Shape, is_json: bool, **options: Any) -> Callable[[Any], Any]:
    """Has Pydantic validate a client's JSON, or Python values that a client gave. Raises msgspec's errors."""
    rebuilt = Rebuilt(shape, partial(_for_input, is_json))
    for each in shape.walk():
        _check_supported(each)
    from pydantic import ValidationError

    def checked(value: Any) -> Any:
        try:
            if is_json:
                return rebuilt.validator.validate_json(value)
            # A strict type is not held to its strictness, because text is the only way to send it a number.
            return rebuilt.validator.validate_python(value, strict=False, **options)
        except ValidationError as error:
            raise _translated(error) from None

    return checked


def for_results(prepare: Callable[[Any], Any], schema: Schema, config: Schema, named: object) -> Schema:
    """Has each value that no annotation describes go through `prepare` before Pydantic writes it."""
    hook = {"type": "function-plain", "function": prepare}
    anything = {"type": "any", "serialization": hook}
    kind, writing = schema["type"], schema.get("serialization", {})
    if callable(schema.get("function")):  # a serializer of the user's, which need not say what it returns
        return {"return_schema": anything} | schema
    if writing.get("type") == "any":  # `SerializeAsAny`, or a type variable
        return schema | {"serialization": hook}
    if kind in ("any", "is-instance", "function-plain"):
        wraps = writing.get("type") == "function-wrap"
        return schema | {"serialization": {"schema": anything} | writing if wraps else writing or hook}
    if kind in _WITH_FIELDS and _extra_fields(schema, config) == "allow":
        return {"extras_schema": anything} | schema
    # A result brings its own values for the fields that a dataclass would otherwise compute.
    return schema | {"dataclass-field": {"init": True}, "dataclass": {"post_init": False}}.get(kind, {})


def _check_supported(shape: Shape) -> None:
    if shape.metas:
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


def _for_input(is_json: bool, schema: Schema, config: Schema, named: dict[str, Schema]) -> Schema:
    """Pydantic records an error for every bad item and unknown key, each with its own copy of the path.

    That would take far more memory than the body does, so these stop at the first.
    """
    if schema["type"] in ("list", "tuple", "set", "frozenset", "dict"):
        return schema | {"fail_fast": True}
    if is_json and schema["type"] in _WITH_FIELDS and _extra_fields(schema, config) == "forbid":
        return _forbidding(schema)
    return _choosing(schema, named) if schema["type"] == "union" else schema


def _extra_fields(schema: Schema, config: Schema) -> Any:
    return schema.get("extra_behavior") or config.get("extra_fields_behavior")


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


def _refuse_unknown(result: Any) -> Any:
    """Takes a TypedDict, a dataclass's `(fields, init_vars)` or a model's `(fields, extra, names_set)`."""
    is_model = type(result) is tuple and len(result) == 3
    for key, value in (result[is_model] if type(result) is tuple else result).items():
        if value is _UNKNOWN:
            from pydantic import ValidationError

            problem: Any = {"type": "extra_forbidden", "loc": (key,), "input": None}
            raise ValidationError.from_exception_data("", [problem])
    return (result[0], None, result[2]) if is_model else result


def _choosing(union: Schema, named: dict[str, Schema]) -> Schema:
    """A union that tries only the classes which `members_for_input` names.

    Pydantic would try every member. It would take a bad `Refund` for a good `Cancel`, and in a class that
    contains itself it would double the work at every level.
    """
    classes: dict[Member, Schema] = {}
    others, plain_tags = [], []
    for choice in (each[0] if type(each) is tuple else each for each in union["choices"]):
        if found := _member(choice, named):
            # Each class is needed in two places. It is referred to by name, so that it is built only once.
            ref = choice.get("schema_ref") if choice["type"] == "definition-ref" else f"member:{len(named)}"
            named.setdefault(ref, choice | {"ref": ref})
            classes[found[0]] = {"type": "definition-ref", "schema_ref": ref}
            plain_tags.append(found[1])
        else:
            others.append(choice)
    members = list(classes)
    if len(members) < 2 and not any(each.is_recursive for each in members):
        return union
    # Pydantic reads a tag itself if it can. It copies the object for a function of ours, at every level.
    for key in [] if others else sorted(set.intersection(*plain_tags)):
        by_tag = {tag: classes[each] for each in members for tag in each.tags[key]}
        if len(by_tag) == sum(len(each.tags[key]) for each in members):
            message = f"`{key}` should be one of {list(by_tag)}"  # Pydantic's own would quote the input
            return _switch(key, by_tag) | {"custom_error_type": "tag", "custom_error_message": message}

    def choose(value: Any) -> Member | str:
        first, *rest = members_for_input(members, value)
        return "" if rest or type(value) is not dict or (others and not first.claims(value)) else first

    def if_chosen(member: Member) -> tuple[Schema, str]:
        schema = _switch(
            lambda value: member if member in members_for_input(members, value) else None, classes
        )
        return schema | {"custom_error_type": "not_chosen", "custom_error_message": ""}, ""

    return _switch(choose, {**classes, "": union | {"choices": [*map(if_chosen, members), *others]}})


def _member(schema: Schema, named: dict[str, Schema]) -> tuple[Member, set[str]] | None:
    """The class with fields that a core schema stands for, behind any references and validators.

    With it come the tags that Pydantic can read by itself: those that have no default, alias or validator.
    """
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
            tags = {name for name in fields.keys() & member.tags.keys() if is_plain and not aliases[name]}
            return member, {
                name for name in tags if fields[name]["schema"].get("expected") == member.tags[name]
            }
        schema = schema.get("schema") or named.get(schema.get("schema_ref", ""), {"type": "any"})
    return None


def _fields(schema: Schema) -> dict[str, Schema]:
    fields = schema["fields"]
    return fields if type(fields) is dict else {each["name"]: each for each in fields}


def _call(when: str, function: Callable[[Any], Any]) -> Schema:
    return {"type": f"function-{when}", "function": {"type": "no-info", "function": function}}


def _switch(choose: Any, choices: dict[Any, Schema]) -> Schema:
    return {"type": "tagged-union", "discriminator": choose, "choices": choices}


def _translated(error: Any) -> msgspec.DecodeError:
    """The input is left out of the message, since it may be a secret."""
    if error.error_count() > _MOST_PROBLEMS_LISTED:
        return ModelError([Problem((), f"{error.error_count()} values are missing, unknown or wrong")])
    found = error.errors(include_url=False, include_input=False, include_context=False)
    if found[0]["type"] == "json_invalid" and not found[0]["loc"]:
        return msgspec.DecodeError(found[0]["msg"])
    found = [each for each in found if each["type"] != "not_chosen"][:_MOST_PROBLEMS_NAMED]
    return ModelError([Problem(each["loc"], each["msg"], each["type"] == "missing") for each in found])
