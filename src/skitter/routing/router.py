"""Routes: a handler for each label, typed and validated by its annotation."""

import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from types import NoneType
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

import msgspec

from skitter.checks import check_number
from skitter.encoding import to_json
from skitter.errors import RequestValidationError
from skitter.rendering import Render
from skitter.request import SITEMAP_LABEL, Request
from skitter.routing import schemas
from skitter.routing.context import Context
from skitter.storage.queue import storable

T = TypeVar("T")
Handler = Callable[[Context[T]], Awaitable[None]]

HANDLER_SECONDS = 60.0


class RequestFields(TypedDict, total=False):
    method: str
    payload: bytes | None
    headers: Mapping[str, str] | None
    unique_key: str
    priority: float
    timeout: float | None
    max_bytes: int | None
    render: Render | None
    session_id: str | None


class Route(Generic[T]):
    """A registered handler. `T` is the type of its user data."""

    def __init__(
        self,
        label: str | None,
        handler: Handler[T],
        timeout: float,
        validate: bool | Callable[[Any], Any],
        names: Mapping[str, Any],
    ) -> None:
        self.label = label
        self.handler = handler
        self.timeout = timeout
        self._validate = validate
        self._names = names

    @overload
    def request(self: "Route[None]", url: str, **fields: Unpack[RequestFields]) -> Request: ...
    @overload
    def request(self, url: str, user_data: T, **fields: Unpack[RequestFields]) -> Request: ...
    def request(self, url: str, user_data: Any = None, **fields: Unpack[RequestFields]) -> Request:
        """A request that this route will handle."""
        return Request(url, label=self.label, user_data=user_data, **fields)

    @cached_property
    def _schema(self) -> Any:
        """Read on first use, when the types that the annotation names have been defined."""
        first = next(iter(inspect.signature(self.handler).parameters.values()))
        holder = type("holder", (), {"__annotations__": {"context": first.annotation}})
        module = getattr(inspect.unwrap(_function_of(self.handler)), "__globals__", {})
        # Linters move an import that only annotations use under `if TYPE_CHECKING`.
        names = {"Context": Context, "skitter": sys.modules["skitter"], **module, **self._names}
        try:
            hint = typing.get_type_hints(holder, names, names, include_extras=True)["context"]
        except NameError as error:
            if not self._validate:
                return Any
            raise NameError(f"the annotation of {self.handler!r} cannot be read: {error}") from None
        schema = typing.get_args(hint)[0] if typing.get_origin(hint) is Context else Any
        return Any if isinstance(schema, TypeVar) else schema

    @cached_property
    def _parse(self) -> schemas.Parser | None:
        if callable(self._validate):
            return schemas.parser_for_function(self.label, self._validate)
        schema = self._schema
        is_plain = schema is NoneType or typing.is_typeddict(schema)
        if schema is Any or (is_plain and not self._validate):
            return None
        return schemas.parser_for_type(self.label, schema, validate=self._validate)

    @cached_property
    def needs_no_data(self) -> bool:
        """Whether a request without user data can go to the handler as it is."""
        return not callable(self._validate) and self._schema in (Any, NoneType)

    def check(self, request: Request) -> Request:
        """Validate and coerce the user data of our own copy of a request, ready for storing."""
        if self._validate and self._parse is not None:
            request.user_data = self._parse(to_json(request.user_data, "user data"))
        return storable(request)

    def user_data_of(self, request: Request) -> T:
        """A fresh value for the handler, which may change it freely."""
        if request.user_data is None and self.needs_no_data:
            return None  # type: ignore[return-value]
        parse = self._parse or msgspec.json.decode
        return typing.cast(T, parse(to_json(request.user_data)))


class Router:
    """Sends each page to the handler of its request's label, else to the default handler.

    `timeout` is each handler's time in seconds. `validate=False` leaves the annotations to the
    type checker. `version` is any JSON value: change it when the handlers' results change shape,
    and an unfinished crawl starts over instead of resuming.
    """

    def __init__(
        self, *, timeout: float = HANDLER_SECONDS, validate: bool = True, version: object = None
    ) -> None:
        check_number("timeout", timeout, required=True)
        _check_validate(validate)
        self.version = version
        self.routes: dict[str | None, Route[Any]] = {}
        self.middleware: list[Handler[Any]] = []
        self._timeout = timeout
        self._validate = validate

    def route(
        self,
        label: str,
        *,
        timeout: float | None = None,
        validate: bool | Callable[[Any], Any] | None = None,
    ) -> Callable[[Handler[T]], Route[T]]:
        """Register the decorated handler. `validate` can be a function that replaces the schema."""
        if not isinstance(label, str) or not label or label == SITEMAP_LABEL:
            raise ValueError(f'a route needs a label, as in @router.route("ITEM"), not {label!r}')
        return self._decorator(label, timeout, validate)

    @overload
    def default(self, handler: Handler[T], /) -> Route[T]: ...
    @overload
    def default(
        self,
        /,
        *,
        timeout: float | None = None,
        validate: bool | Callable[[Any], Any] | None = None,
    ) -> Callable[[Handler[T]], Route[T]]: ...
    def default(
        self,
        handler: Handler[T] | None = None,
        /,
        *,
        timeout: float | None = None,
        validate: bool | Callable[[Any], Any] | None = None,
    ) -> Route[T] | Callable[[Handler[T]], Route[T]]:
        """Register the handler of requests that have no label."""
        register = self._decorator(None, timeout, validate)
        return register if handler is None else register(handler)

    def use(self, middleware: Handler[Any]) -> Handler[Any]:
        """Run the decorated function before every handler, in the order of registration."""
        _check_page_handler(middleware)
        self.middleware.append(middleware)
        return middleware

    def _decorator(
        self, label: str | None, timeout: float | None, validate: bool | Callable[[Any], Any] | None
    ) -> Callable[[Handler[T]], Route[T]]:
        check_number("timeout", timeout)
        _check_validate(True if validate is None else validate)
        # Annotations written as text can name classes that are local to the caller.
        names = sys._getframe(2).f_locals

        def register(handler: Handler[T]) -> Route[T]:
            _check_page_handler(handler)
            if label in self.routes:
                what = "a default route" if label is None else f"a route labelled {label!r}"
                raise ValueError(f"the router already has {what}")
            checking = self._validate if validate is None else validate
            route = Route(label, handler, timeout or self._timeout, checking, names)
            self.routes[label] = route
            return route

        return register

    def route_for(self, request: Request) -> Route[Any]:
        if (route := self.routes.get(request.label)) is None:
            known = ", ".join(repr(label) for label in self.routes if label) or "none"
            raise RequestValidationError(request.label, "label", f"no such route (labels: {known})")
        return route

    def check(self, request: Request) -> Request:
        """Raises RequestValidationError unless a route can handle the request."""
        route = self.routes.get(request.label)
        if route is not None and request.user_data is None and route.needs_no_data:
            return request
        return self.route_for(request).check(request) if request.is_page else request


def check_handler(handler: object) -> None:
    if not any(map(inspect.iscoroutinefunction, (handler, _function_of(handler)))):
        raise TypeError(f"a handler must be an async function, not {handler!r}")


def _check_page_handler(handler: Handler[Any]) -> None:
    check_handler(handler)
    try:
        inspect.signature(handler, follow_wrapped=False).bind("context")
    except TypeError:
        raise TypeError(f"a handler must take one argument, its context: {handler!r}") from None


def _check_validate(validate: object) -> None:
    is_plain_function = callable(validate) and not inspect.iscoroutinefunction(validate)
    if not (isinstance(validate, bool) or is_plain_function):
        raise TypeError(f"validate must be True, False or a plain function, not {validate!r}")


def _function_of(handler: Any) -> Any:
    """The function behind a partial or a callable object."""
    if inspect.isroutine(handler):
        return handler
    return getattr(handler, "func", type(handler).__call__)
