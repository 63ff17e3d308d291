"""Fetching over HTTP, with a browser only for the pages that need one."""

from typing import Self

from skitter.errors import FetchError
from skitter.fetching.http import Http
from skitter.fetching.shells import Need, browser_need
from skitter.request import Request
from skitter.response import Response


class Adaptive:
    def __init__(self, *, http: Http | None = None) -> None:
        self.http = http or Http()
        self.cache_identity = f"adaptive {self.http.cache_identity}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.http.close()

    async def fetch(self, request: Request) -> Response:
        response = await self.http.fetch(request)
        if response.media_type == "text/html" and browser_need(response.body) is Need.CERTAIN:
            raise FetchError("this page needs a browser", cause="no browser", retryable=False)
        return response
