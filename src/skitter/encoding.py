"""JSON for values that users hand us, with errors that name the offending field."""

import sys
from collections.abc import Mapping
from typing import Any

import msgspec


def _as_plain(value: object) -> Any:
    # A pydantic model can only exist once pydantic is imported, so there is no need to import it.
    pydantic = sys.modules.get("pydantic")
    if pydantic is not None and isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json", by_alias=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{type(value).__name__} is not a JSON type")


_encode = msgspec.json.Encoder(enc_hook=_as_plain).encode
_FAILURES = (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError)
_DEEPEST_PATH = 32


def to_json(value: object, what: str = "value") -> bytes:
    """Encode a value, or raise TypeError with the path of the part that cannot be stored."""
    try:
        return _encode(value)
    except _FAILURES as error:
        path = _path_to_fault(value)
        where = f"field {path!r} of the {what}" if path else f"the {what}"
        raise TypeError(f"cannot store {where}: {error}") from None


def _path_to_fault(value: object) -> str:
    path = ""
    for _ in range(_DEEPEST_PATH):
        fault = next((part for part in _parts(value) if not _encodes(part[1])), None)
        if fault is None:
            break
        path += fault[0]
        value = fault[1]
    return path.removeprefix(".")


def _parts(value: Any) -> list[tuple[str, object]]:
    if isinstance(value, Mapping):
        return [(f".{key}", part) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", part) for index, part in enumerate(value)]
    names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__struct_fields__", ())
    return [(f".{name}", getattr(value, name, None)) for name in names]


def _encodes(value: object) -> bool:
    try:
        _encode(value)
    except _FAILURES:
        return False
    return True
