"""Fetching over HTTP/1.1 and HTTP/2."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

import wreq

from skitter.errors import FetchError
from skitter.fetching import failures
from skitter.fetching.codings import ACCEPT_ENCODING, Decoder
from skitter.request import Request, Transfer
from skitter.response import Response, media_type_of

USER_AGENT = "Mozilla/5.0 (compatible; skitter/0.1)"
_PLAIN = Transfer()


class Http:
    """Fetches one hop over HTTP."""

    def __init__(
        self,
        *,
        timeout: float = 30,
        max_bytes: int = 32 * 2**20,
        user_agent: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.timeout = timeout
        self.max_bytes = max_bytes
        self.user_agent = user_agent or USER_AGENT
        self._headers = {"accept-encoding": ACCEPT_ENCODING, "user-agent": self.user_agent}
        self._headers.update(headers or {})
        self.cache_identity = repr(self._headers)
        self._client: wreq.Client | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._client = None

    async def fetch(self, request: Request) -> Response:
        if self._client is None:
            self._client = wreq.Client(
                headers=self._headers,
                no_proxy=True,
                gzip=False,
                brotli=False,
                zstd=False,
                deflate=False,
            )
        url, transfer = request.url, request.transfer or _PLAIN
        timeout = request.timeout or self.timeout
        options: dict[str, Any] = {"timeout": timedelta(seconds=timeout)}
        if request.headers:
            options["headers"] = dict(request.headers)
        if request.payload is not None:
            options["body"] = request.payload
        proxy = transfer.session.proxy if transfer.session else None
        if transfer.egress:
            proxy = await transfer.egress.proxy_for(url, proxy)
        if proxy:
            options["proxy"] = wreq.Proxy.all(proxy)
        try:
            reply = await self._client.request(getattr(wreq.Method, request.method), url, **options)
            status = reply.status.as_int()
            headers = {str(k, "ascii"): str(v, "utf-8", "replace") for k, v in reply.headers}
            success = 200 <= status < 300
            media_type = media_type_of(headers.get("content-type", ""))
            if success and transfer.wants and not transfer.wants(media_type):
                await reply.close()
                return Response(url, status, headers, has_body=False)
            sink = transfer.sink if success else None
            decoder = Decoder(headers.get("content-encoding"), request.max_bytes or self.max_bytes)
            pieces = []
            async for chunk in reply.stream():
                if isinstance(chunk, memoryview):
                    for piece in decoder.feed(bytes(chunk)):
                        if sink:
                            await sink(piece)
                        else:
                            pieces.append(piece)
            decoder.finish()
            return Response(url, status, headers, b"".join(pieces), sink is None)
        except FetchError:
            raise
        except wreq.TimeoutError:
            raise failures.timed_out(url, timeout) from None
        except Exception as error:
            raise failures.explain(error, url) from None
