"""Turning stored user data into the type that a route's handler expects."""

import re
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from skitter.errors import RequestValidationError

#: From JSON to the handler's value. Raises RequestValidationError.
Parser = Callable[[bytes], Any]

_PYDANTIC_MODULES = ("pydantic", "annotated_types")
_PATH = re.compile(r" - at `\$\.?(.*)`$")
_NAMED = re.compile(r"field `(.*?)`")


def parser_for_type(label: str | None, schema: Any, *, validate: bool) -> Parser:
    """msgspec reads most types, and loads at once. pydantic reads the types that rely on it."""
    make = _pydantic_parser if _uses_pydantic(schema, set()) else _msgspec_parser
    parse = make(label, schema)
    if validate:
        return parse

    def rebuild(data: bytes) -> Any:
        try:
            return parse(data)
        except RequestValidationError:
            value = msgspec.json.decode(data)
            if isinstance(value, dict) and isinstance(schema, type):
                return getattr(schema, "model_construct", schema)(**value)
            return value

    return rebuild


def parser_for_function(label: str | None, validator: Callable[[Any], Any]) -> Parser:
    def parse(data: bytes) -> Any:
        try:
            return validator(msgspec.json.decode(data))
        except RequestValidationError:
            raise
        except KeyError as error:
            raise RequestValidationError(label, str(error.args[0]), "missing") from error
        except Exception as error:
            raise RequestValidationError(label, None, str(error)) from error

    return parse


def _msgspec_parser(label: str | None, schema: Any) -> Parser:
    decode = msgspec.json.Decoder(schema, strict=False).decode

    def parse(data: bytes) -> Any:
        try:
            return decode(data)
        except msgspec.ValidationError as error:
            message = str(error)
            found = [match[1] for match in (_PATH.search(message), _NAMED.search(message)) if match]
            raise RequestValidationError(label, ".".join(found), _PATH.sub("", message)) from None

    return parse


def _pydantic_parser(label: str | None, schema: Any) -> Parser:
    import pydantic

    adapter = pydantic.TypeAdapter(schema)

    def parse(data: bytes) -> Any:
        try:
            return adapter.validate_json(data)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise RequestValidationError(label, field, first["msg"]) from None

    return parse


def _uses_pydantic(part: Any, visited: set[int]) -> bool:
    if id(part) in visited:
        return False
    if not isinstance(part, type):
        inner = list(typing.get_args(part))
        if type(part).__module__.startswith(_PYDANTIC_MODULES):
            return True
    elif hasattr(part, "__pydantic_core_schema__") or part.__module__.startswith(_PYDANTIC_MODULES):
        return True
    else:
        visited.add(id(part))
        inner = list(typing.get_type_hints(part, include_extras=True).values())
        inner += [field.default for field in getattr(part, "__dataclass_fields__", {}).values()]
    return any(_uses_pydantic(each, visited) for each in inner)
