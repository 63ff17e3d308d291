"""Structured data from a declarative schema of CSS and XPath selectors."""

import math
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal, Self

import msgspec
from turbohtml import Document, Element, XPath

from skitter.content import markdown
from skitter.content.dates import iso_date
from skitter.content.markdown.links import Addresses, image_source
from skitter.content.nodes import check_css, xpath_values
from skitter.content.text import one_line
from skitter.errors import ContentError

_MAX_NESTING = 16
_NUMBER = re.compile(
    r"(?P<minus>(?<!\w)[-−][$€£¥]?)?(?P<digits>\d{1,3}(?:[ \xa0\u202f'’]\d{3}(?!\d))++(?:[.,]\d+)?"
    r"|\d+(?:[.,]\d+)*+|(?<![\w.])\.\d+)(?P<exponent>[eE][-+]?\d+)?"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{2,3})*[.,]\d{3}")
_FALSE = frozenset({"false", "no", "off", "0"})


class _Field(msgspec.Struct, forbid_unknown_fields=True):
    css: str | None = None
    xpath: str | None = None
    attr: str | None = None
    type: Literal["string", "integer", "number", "boolean", "url", "date", "html", "markdown"] = (
        "string"
    )
    many: bool = False
    required: bool = False
    default: Any = None
    decimal: Literal[".", ","] | None = None
    fields: dict[str, Any] | None = None


class Schema:
    """What to read from a page. A mistake in it raises ValueError, which names the field.

    `{"css": ".card", "fields": {"name": "h2", "price": {"css": ".price", "type": "number"}}}`
    gives a list with one record for each card. Without its own `css` or `xpath`, a schema gives
    one record for the whole page.
    """

    def __init__(self, definition: Mapping[str, Any]) -> None:
        if not isinstance(definition, Mapping) or "fields" not in definition:
            raise ValueError('a schema must be an object with "fields"')
        self._root = _checked(dict(definition), ())
        if "many" not in definition:
            self._root.many = self._root.css is not None or self._root.xpath is not None
        self.definition = deepcopy(dict(definition))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            definition = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"the schema is not valid JSON: {error}") from None
        return cls(definition)

    def read(self, document: Document, base: str) -> Any:
        """Use `Page.extract`."""
        return _read(self._root, document, (), Addresses(base, document.encoding))


def _place(path: tuple[str, ...]) -> str:
    return f"schema field {'.'.join(path)!r}" if path else "schema"


def _checked(definition: object, path: tuple[str, ...]) -> _Field:
    try:
        field = msgspec.convert(
            {"css": definition} if isinstance(definition, str) else definition, _Field
        )
        _check(field, len(path))
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"{_place(path)}: {str(error).replace('`$.', '`')}") from None
    if field.fields is not None:
        field.fields = {
            name: _checked(inner, (*path, name)) for name, inner in field.fields.items()
        }
    return field


def _check(field: _Field, depth: int) -> None:
    if depth > _MAX_NESTING:
        raise ValueError(f"fields may nest {_MAX_NESTING} deep at most")
    if field.css is not None and field.xpath is not None:
        raise ValueError("give css or xpath, not both")
    if field.css is not None:
        check_css("css", field.css)
    if field.xpath is not None:
        XPath(field.xpath)(Element("p"))
    if field.fields is not None and (not field.fields or field.attr or field.type != "string"):
        raise ValueError("fields must name at least one field, and goes without attr and type")
    if field.attr and field.type in ("html", "markdown"):
        raise ValueError(f"attr cannot have the type {field.type}")
    if field.decimal and field.type not in ("integer", "number"):
        raise ValueError("decimal needs the type integer or number")
    if field.required and field.default is not None:
        raise ValueError("a required field has no default")
    field.default = msgspec.to_builtins(field.default)


def _read(
    field: _Field, scope: Document | Element, path: tuple[str, ...], addresses: Addresses
) -> Any:
    values = []
    for match in _matches(field, scope, path):
        if field.fields is None:
            value = _value(field, match, addresses)
        elif isinstance(match, str):
            raise ContentError(f"{_place(path)} has fields, but matched text", cause="bad schema")
        else:
            value = {
                name: _read(inner, match, (*path, name), addresses)
                for name, inner in field.fields.items()
            }
        if value is not None:
            if not field.many:
                return value
            values.append(value)
    if values:
        return values
    if field.required:
        kind = "" if field.type == "string" else f" of type {field.type}"
        raise ContentError(f"{_place(path)} found no value{kind}", cause="missing field")
    if field.default is not None:
        return deepcopy(field.default)
    return [] if field.many else False if field.type == "boolean" else None


def _matches(field: _Field, scope: Document | Element, path: tuple[str, ...]) -> list[Any]:
    if field.css is not None:
        return scope.select(field.css)
    if field.xpath is None:
        whole = isinstance(scope, Document) and field.fields is None
        return scope.select("html") if whole else [scope]
    try:
        return xpath_values(scope.xpath(field.xpath))
    except (ValueError, TypeError) as error:  # in a predicate, which only a match evaluates
        raise ContentError(f"{_place(path)}: {error}", cause="bad schema") from None


def _value(field: _Field, match: Element | str, addresses: Addresses) -> Any:
    if isinstance(match, str):
        text: str | None = match
    elif field.attr:
        text = match.attr(field.attr.lower(), match.attr(field.attr))
    elif field.type == "boolean":
        return True
    elif field.type == "html":
        return match.html
    elif field.type == "markdown":
        root = Element("div", None, [deepcopy(match)])
        markdown.fix_typeset_maths(root)
        markdown.mend(root, addresses, typesets=False, hidden_too=False)
        return markdown.to_markdown(root)
    elif field.type == "url":
        text = image_source(match) if match.tag == "img" else match.attr("href", match.attr("src"))
    elif field.type == "date":
        text = match.attr("datetime") or match.attr("content") or one_line(match)
    else:
        text = match.attr("content") if match.tag == "meta" else one_line(match)
    return None if text is None else _typed(field, text, addresses)


def _typed(field: _Field, text: str, addresses: Addresses) -> Any:
    match field.type:
        case "integer" | "number":
            return _number(text, field.decimal, whole=field.type == "integer")
        case "boolean":
            return text.strip().lower() not in _FALSE
        case "url":
            return addresses.absolute(text)
        case "date":
            return iso_date(text)
        case _:
            return text.strip() or None


def _number(text: str, decimal: str | None, *, whole: bool) -> int | float | None:
    """The first number in the text, such as that of "$1,299.50" or "1.299,50 €"."""
    found = _NUMBER.search(text)
    if found is None or len(found[0]) > 40:
        return None
    digits = re.sub(r"[^\d.,]", "", found["digits"])
    if decimal is None:
        last = "," if digits.rfind(",") > digits.rfind(".") else "."
        other = "." if last == "," else ","
        groups = other not in digits and _GROUPED.fullmatch(digits)
        # A lone point before three digits is read as a decimal one, unless that cannot be meant.
        decimal = other if groups and (last == "," or whole or digits.count(".") > 1) else last
    digits = digits.replace("." if decimal == "," else ",", "").replace(decimal, ".")
    written = ("-" if found["minus"] else "") + digits + (found["exponent"] or "")
    if digits.count(".") > 1 or not math.isfinite(number := float(written)):
        return None
    if not whole:
        return number
    if written.lstrip("-").isdigit():
        return int(written)
    return int(number) if number.is_integer() else None
