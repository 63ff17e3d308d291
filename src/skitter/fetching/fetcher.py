"""The seam between the engine and the network."""

from typing import Protocol

from skitter.request import Request
from skitter.response import Response


class Fetcher(Protocol):
    """Turns a request into a response."""

    async def fetch(self, request: Request) -> Response:
        """Return the response whatever its status, or raise FetchError.

        A redirect can be returned as it is: the engine follows it.
        """
