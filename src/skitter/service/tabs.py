"""The service's fetcher, which shares the browser's tabs fairly."""

import asyncio
import time
from collections import defaultdict

from skitter.fetching.adaptive import Adaptive
from skitter.fetching.browser import Browser
from skitter.fetching.http import Http
from skitter.fetching.sessions import Session, Sessions
from skitter.request import Request
from skitter.response import Response
from skitter.service.settings import Settings


class PartySessions(Sessions):
    """Says whose pages these are. A caller's jobs are one party, and its other calls another."""

    def __init__(self, party: str) -> None:
        super().__init__()
        self._party = party

    def get(self, now: float, wanted: str | None = None) -> Session:
        session = super().get(now, wanted)
        session.user_data["party"] = self._party
        return session


class _FairBrowser(Browser):
    """The pool serves in order of arrival, so each party's backlog waits out here instead."""

    def __init__(self, http: Http) -> None:
        super().__init__(http=http)
        share = self.max_tabs * 3 // 4
        self._shares: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(share))

    async def render(self, request: Request, fetched: Response | None = None) -> Response:
        assert request.transfer is not None
        session = request.transfer.session
        assert isinstance(session, Session)
        arrived = time.monotonic()
        async with self._shares[session.user_data["party"]]:
            waited = time.monotonic() - arrived
            response = await super().render(request, fetched)
        response.waited += waited
        return response


class ServiceFetcher(Adaptive):
    def __init__(self, settings: Settings) -> None:
        super().__init__(browser=_FairBrowser(Http(max_bytes=settings.limits.max_page_bytes)))
        # The storage may also hold what the command line, or a laxer guard, has let in.
        self._identity = f"service {sorted(settings.allow_networks)} {super().cache_identity}"

    @property
    def cache_identity(self) -> str:
        return self._identity
