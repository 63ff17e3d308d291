"""The outermost layer, which every request passes: token, rate, room, size and disconnects."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skitter.service.core import Service
from skitter.service.refusals import Refusal, as_refusal

_BODY_SECONDS = _SPARE_SECONDS = 30
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


class _Exchange:
    """One request and its answer."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.status: int | None = None
        self._receive, self._send = receive, send
        self._body: bytes | None = None
        self._is_answered = False
        self._deadline: asyncio.Timeout | None = None

    async def read_body(self, declared: bytes, most: int) -> bool:
        """False if the caller has left."""
        pieces, size = [], 0
        is_too_large = declared.isdigit() and (len(declared) > 18 or int(declared) > most)
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while not is_too_large:
                    message = await self._receive()
                    if message["type"] != "http.request":
                        return False
                    pieces.append(message.get("body", b""))
                    is_too_large = (size := size + len(pieces[-1])) > most
                    if not (is_too_large or message.get("more_body")):
                        self._body = b"".join(pieces)
                        return True
        except TimeoutError:
            raise Refusal(408, "TIMEOUT", f"no whole body within {_BODY_SECONDS} s") from None
        raise Refusal(413, "TOO_LARGE", f"a body can have at most {most} bytes")

    async def run(self, app: ASGIApp, scope: Scope, seconds: float) -> None:
        """A caller that leaves cancels its request, which stops all work on it.

        The answer must begin within `seconds`, also while the storage is away.
        """
        own = asyncio.current_task()
        assert own is not None
        has_left = False

        async def watch() -> None:
            nonlocal has_left
            await self._receive()
            if not self._is_answered:
                has_left = True
                own.cancel()

        watcher = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(seconds) as self._deadline:
                await app(scope, self.receive, self.send)
        except TimeoutError:
            raise Refusal(503, "BUSY", f"no answer within {seconds:g} s", 5) from None
        except asyncio.CancelledError:
            if not has_left or own.uncancel():
                raise
        finally:
            self._deadline = None
            watcher.cancel()

    async def receive(self) -> Message:
        if self._body is None:
            await asyncio.Future()  # A disconnect comes as a cancellation instead.
        body, self._body = self._body, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            if self._deadline is not None and not self._deadline.expired():
                self._deadline.reschedule(None)
            message["headers"] = [*message.get("headers", ()), *_HEADERS]
        elif not message.get("more_body"):
            self._is_answered = True
        await self._send(message)

    async def refuse(self, refusal: Refusal) -> None:
        if self.status is not None:
            return  # The answer has begun. The server cuts it off, which the caller can tell.
        body = msgspec.json.encode(refusal.body)
        fields = {"content-type": "application/json", "content-length": str(len(body))}
        headers = [(k.encode(), v.encode()) for k, v in (fields | refusal.headers).items()]
        await self.send(
            {"type": "http.response.start", "status": refusal.status, "headers": headers}
        )
        await self.send({"type": "http.response.body", "body": body})


class Gate:
    """Only `open_paths` are served without a token. The caller is passed on in the scope."""

    def __init__(
        self, app: ASGIApp, service: Service, open_paths: Collection[str], answers: Counter[int]
    ) -> None:
        self._app = app
        self._service = service
        self._open_paths = open_paths
        self._answers = answers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        exchange = _Exchange(receive, send)
        try:
            if scope["path"] in self._open_paths and scope["method"] in ("GET", "HEAD"):
                await self._app(scope, receive, exchange.send)
            else:
                await self._admit(scope, exchange)
        except asyncio.CancelledError:
            await exchange.refuse(_shutting_down())  # It has outlasted the drain.
        except Exception as error:
            await exchange.refuse(as_refusal(error))
        if exchange.status is not None:
            self._answers[exchange.status] += 1

    async def _admit(self, scope: Scope, exchange: _Exchange) -> None:
        service, headers = self._service, dict(scope["headers"])
        caller = scope["caller"] = service.callers.identify(headers.get(b"authorization", b""))
        is_work = scope["method"] == "POST"
        if is_work and service.is_draining:
            raise _shutting_down()
        with (service.work if is_work else service.reads).admit(caller, time.monotonic()):
            declared = headers.get(b"content-length", b"")
            if await exchange.read_body(declared, service.limits.max_body_bytes):
                seconds = _SPARE_SECONDS + is_work * service.limits.max_timeout
                await exchange.run(self._app, scope, seconds)


def _shutting_down() -> Refusal:
    return Refusal(503, "SHUTTING_DOWN", "the service is shutting down", 5)
