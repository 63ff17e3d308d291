"""Sessions: the identities that a crawl shows to sites, each with its cookies and one proxy."""

import heapq
import inspect
import itertools
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from skitter import urls
from skitter.checks import check_count, check_number
from skitter.errors import FetchError, StorageError
from skitter.fetching.cookies import CookieJar
from skitter.fetching.proxies import normalise_proxy

#: Given a new session's id, returns its proxy, or None for no proxy.
ProxyFunction = Callable[[str], str | None]

_FORMAT = 1
_DEFAULT_SIZE = 10
_DEFAULT_ERRORS = 3
_REST_SECONDS = 60


class Session:
    """One visitor, as a site sees it."""

    def __init__(self, session_id: str, proxy: str | None, cookies: CookieJar) -> None:
        self.id = session_id
        self.proxy = proxy
        self.cookies = cookies
        #: Yours to fill with anything that JSON can hold. It is saved with the session.
        self.user_data: dict[str, Any] = {}
        self.uses = 0
        #: Failures since the last success.
        self.errors = 0
        self.retired = False

    def retire(self) -> None:
        """Give this session no more requests. Those in flight finish."""
        self.retired = True

    def __repr__(self) -> str:
        return f"Session(id={self.id!r}, proxy={self.proxy and urls.redact(self.proxy)!r})"


class _Saved(msgspec.Struct):
    id: str
    #: Without credentials. `place` in the list tells apart proxies that differ only in those.
    proxy: str | None
    place: int | None
    age: float
    uses: int
    cookies: msgspec.Raw
    user_data: dict[str, Any]


class _Dump(msgspec.Struct):
    format: int
    sessions: msgspec.Raw = msgspec.Raw(b"[]")


class _Seat(msgspec.Struct):
    session: Session
    #: The index of its proxy in the list, if there is a list.
    place: int | None
    #: By the pool's own clock, which stands still between runs.
    born: float


class Sessions:
    """A pool of sessions that take turns.

    With no options it is one session that lasts, so that a login holds for the whole crawl.
    Given proxies, a size or a limit, it also retires a session that is blocked or fails
    `max_errors` times in a row (3 by default). A listed proxy then rests for a minute.
    """

    def __init__(
        self,
        *,
        size: int | None = None,
        proxies: Iterable[str] | ProxyFunction | None = None,
        max_age: float | None = None,
        max_uses: int | None = None,
        max_errors: int | None = None,
        cookies: bool = True,
    ) -> None:
        check_count("size", size)
        check_number("max_age", max_age)
        check_count("max_uses", max_uses)
        check_count("max_errors", max_errors)
        if not isinstance(cookies, bool):
            raise TypeError("cookies must be True or False")
        self._function: ProxyFunction | None = None
        self._proxies: list[str] = []
        if callable(proxies):
            self._function = _checked_function(proxies)
        elif isinstance(proxies, Mapping) or not isinstance(proxies, Iterable | None):
            raise TypeError("proxies must be a list of URLs or a function")
        elif proxies is not None:
            listed = [proxies] if isinstance(proxies, str) else proxies
            self._proxies = [normalise_proxy(proxy) for proxy in listed]
            if not self._proxies:
                raise ValueError("proxies is empty: pass None to crawl without a proxy")
        self._size = size or len(self._proxies) or (_DEFAULT_SIZE if self._function else 1)
        #: True for the default: one session that is never retired.
        self.is_lasting = not (size or proxies or max_age or max_uses or max_errors)
        self._max_age = max_age
        self._max_uses = max_uses
        self._max_errors = max_errors or _DEFAULT_ERRORS
        self._keeps_cookies = cookies
        self._turns = itertools.count()
        self._epoch: float | None = None
        self._time = 0.0
        self._seats: OrderedDict[str, _Seat] = OrderedDict()
        #: A heap of the proxies without a session: when each is rested, its turn and its place.
        self._free: list[tuple[float, int, int]] = []
        #: The default's one session, which takes no choosing.
        self._only: Session | None = None
        self._empty()

    def get(self, now: float, wanted: str | None = None) -> Session:
        """The session with the id `wanted` while it is alive, else the one whose turn it is."""
        session = self._only
        if session is None or session.retired:
            self._tick(now)
            seat = self._seats.get(wanted) if wanted else None
            session = (self._next() if seat is None or self._is_spent(seat) else seat).session
            if self.is_lasting:
                self._only = session
        session.uses += 1
        return session

    def report(self, session: Session, now: float, *, failed: bool, blocked: bool) -> None:
        """Record how a request went."""
        session.errors = session.errors + 1 if failed or blocked else 0
        if self.is_lasting or not (blocked or session.errors >= self._max_errors):
            return
        self._tick(now)
        session.retire()
        if seat := self._seats.get(session.id):
            self._remove(seat, rest=_REST_SECONDS)

    def dump(self) -> bytes:
        """The live sessions with their cookies, but without the credentials of their proxies."""
        saved = [
            _Saved(
                session.id,
                session.proxy and urls.redact(session.proxy),
                seat.place,
                # Left out unless they count, so that the dump changes only when it must.
                self._time - seat.born if self._max_age else 0,
                session.uses if self._max_uses else 0,
                msgspec.Raw(session.cookies.to_json()),
                session.user_data,
            )
            for seat in self._seats.values()
            if not (session := seat.session).retired
        ]
        try:
            return msgspec.json.encode({"format": _FORMAT, "sessions": saved})
        except (TypeError, ValueError) as error:
            raise StorageError(f"a session's user_data cannot be saved: {error}") from None

    def load(self, data: bytes) -> None:
        """Take up dumped sessions in place of the present ones.

        One whose proxy is no longer listed is dropped: its cookies would turn up at a new address.
        """
        try:
            dump = msgspec.json.decode(data, type=_Dump)
            if dump.format > _FORMAT:
                raise StorageError("these sessions were saved by a newer skitter: upgrade it")
            sessions = msgspec.json.decode(dump.sessions, type=list[_Saved])
        except msgspec.DecodeError as error:
            raise StorageError(f"the saved sessions are damaged: {error}") from None
        self._empty()
        free = [place for _, _, place in self._free]
        for saved in sessions[: self._size]:
            place = None
            if self._proxies:
                likely = itertools.chain([saved.place] if saved.place in free else [], free)
                matches = (i for i in likely if urls.redact(self._proxies[i or 0]) == saved.proxy)
                if (place := next(matches, None)) is None:
                    continue
                free.remove(place)
            elif saved.proxy and not self._function:
                continue
            seat = self._seat(saved.id, place)
            seat.born -= saved.age
            seat.session.uses, seat.session.user_data = saved.uses, saved.user_data
            seat.session.cookies.update(msgspec.json.decode(saved.cookies))
        self._free = [(0.0, next(self._turns), place) for place in free]

    def _empty(self) -> None:
        self._seats.clear()
        self._only = None
        listed = len(self._proxies)
        self._free = [
            (0.0, next(self._turns), index % listed)
            for index in range(max(listed, self._size) if listed else 0)
        ]

    def _tick(self, now: float) -> None:
        if self._epoch is None:
            self._epoch = now
        self._time = max(self._time, now - self._epoch)

    def _is_spent(self, seat: _Seat) -> bool:
        session = seat.session
        if (self._max_uses and session.uses >= self._max_uses) or (
            self._max_age and self._time - seat.born >= self._max_age
        ):
            session.retire()
        return session.retired

    def _next(self) -> _Seat:
        while self._seats:
            has_proxy = not self._proxies or (self._free and self._free[0][0] <= self._time)
            if len(self._seats) < self._size and has_proxy:
                break
            seat = next(iter(self._seats.values()))
            if not self._is_spent(seat):
                self._seats.move_to_end(seat.session.id)
                return seat
            self._remove(seat, rest=0)
        # If every proxy is resting, the one that has rested longest is better than none.
        place = heapq.heappop(self._free)[2] if self._proxies else None
        return self._seat(os.urandom(8).hex(), place)

    def _seat(self, session_id: str, place: int | None) -> _Seat:
        proxy = self._ask_function(session_id) if place is None else self._proxies[place]
        cookies = CookieJar() if self._keeps_cookies else CookieJar(capacity=0)
        seat = _Seat(Session(session_id, proxy, cookies), place, self._time)
        self._seats[session_id] = seat
        return seat

    def _ask_function(self, session_id: str) -> str | None:
        try:
            proxy = self._function(session_id) if self._function else None
            return None if proxy is None else normalise_proxy(proxy)
        except Exception as error:
            message = urls.redact(f"the proxies function failed: {error!r}")
            raise FetchError(message, cause="proxy") from error

    def _remove(self, seat: _Seat, *, rest: float) -> None:
        del self._seats[seat.session.id]
        if seat.place is not None:
            heapq.heappush(self._free, (self._time + rest, next(self._turns), seat.place))


def _checked_function(function: ProxyFunction) -> ProxyFunction:
    if inspect.iscoroutinefunction(function):
        raise TypeError("the proxies function must not be async")
    try:
        inspect.signature(function).bind("id")
    except TypeError:
        raise TypeError("the proxies function must take one argument, a session's id") from None
    return function
