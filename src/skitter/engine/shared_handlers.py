"""Handlers in a run that several workers share: a state for each, and one cookie jar for all."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from skitter import urls
from skitter.engine.handlers import SESSIONS_KEY, Handlers
from skitter.engine.job import Job
from skitter.fetching.cookies import CookieJar
from skitter.storage.ledger import Receipt, Settlement
from skitter.storage.sql.ledger import SqlLedger
from skitter.storage.sql.requests import stored_key

logger = logging.getLogger("skitter")

#: These begin the keys of notes that hold a folder and a robots.txt. The other notes are cookies.
_ROOT, _ROBOTS = b";", b"/"
#: Only the latest notes are kept, and the robots.txt of a broad crawl must not push out a login.
_ROBOTS_BYTES, _LEAST_ROBOTS_BYTES = 8 << 20, 8 << 10


class SharedHandlers(Handlers):
    #: Each cookie as the other workers know it, by domain, path and name.
    _cookies: dict[bytes, bytes]
    _has_warned = False
    _robots_bytes = 0

    async def restore(self) -> None:
        ledger = self.engine.frontier.ledger
        assert isinstance(ledger, SqlLedger)
        self.key_suffix = f":{ledger.seat}" if ledger.seat else ""
        self._cookies = {}
        self.engine.robots.on_fetched = self._pass_on_robots
        await super().restore()

    def _pass_on_robots(self, origin: str, url: str, body: bytes) -> None:
        """The file is committed no later than the links of its origin's first page."""
        if self._robots_bytes + len(body) < _ROBOTS_BYTES:
            self._robots_bytes += max(len(body), _LEAST_ROBOTS_BYTES)
            note = msgspec.msgpack.encode((origin, url, body, time.time()))
            self.engine.frontier.batch.notes[_ROBOTS + stored_key(origin)] = note

    def _take_robots(self, note: bytes) -> None:
        origin, url, body, fetched_at = msgspec.msgpack.decode(note)
        self._robots_bytes += max(len(body), _LEAST_ROBOTS_BYTES)
        age = max(0, time.time() - fetched_at)
        self.engine.robots.learn(origin, url, body, time.monotonic() - age)

    def use_state(self, default: Mapping[str, Any] | None) -> dict[str, Any]:
        if self.key_suffix and not self._has_warned:
            self._has_warned = True
            logger.warning("use_state() is this worker's own; run.states() has every worker's")
        return super().use_state(default)

    def before_commit(self) -> None:
        super().before_commit()
        batch = self.engine.frontier.batch
        # The cookies of a login are committed with its page, so they arrive with its links.
        if SESSIONS_KEY + self.key_suffix in batch.writes.values:
            batch.notes |= self._changed_cookies()

    def add_sitemaps(self, job: Job, settlement: Settlement) -> None:
        super().add_sitemaps(job, settlement)
        plan, request = self.engine.plan, job.request
        # Fetching a start URL can widen the scope, and any worker may read the sitemap.
        is_widening = request.root is None and plan.sitemaps and plan.scope.name == "path"
        if is_widening and (job.root != request.url or not job.root.endswith(("/", ".html"))):
            folder = urls.resolve(job.root, ".") or job.root
            self.engine.frontier.batch.notes[_ROOT + stored_key(folder)] = folder.encode()

    async def after_commit(self, receipt: Receipt) -> None:
        cookies = {}
        for key, note in receipt.notes.items():
            if key.startswith(_ROOT):
                self.engine.plan.scope.add_root(note.decode())
            elif key.startswith(_ROBOTS):
                self._take_robots(note)
            else:
                cookies[key] = msgspec.json.decode(note)
        if cookies and (jar := self._jar()) is not None:
            jar.update(cookies.values())
            # Now they are known to all, so they are not passed on as ours.
            self._cookies |= {key: receipt.notes[key] for key in cookies}
            for key in [key for key, cookie in cookies.items() if cookie["expires"] == 0]:
                del self._cookies[key]
        if receipt.lost:
            # What this worker counted since its last commit is being done again by others.
            conditions, known = self.engine.dispatcher.conditions, self._cookies
            conditions.append(never := lambda: False)
            await self.restore()
            conditions.remove(never)
            self._cookies = known

    def _jar(self) -> CookieJar | None:
        """Only the default session is one visitor for all. A pool's sessions stay apart."""
        sessions = self.engine.parts.sessions
        return sessions.get(time.monotonic()).cookies if sessions.is_lasting else None

    def _changed_cookies(self) -> dict[bytes, bytes]:
        if (jar := self._jar()) is None:
            return {}
        known, self._cookies = self._cookies, _by_key(jar.export())
        changed = {key: data for key, data in self._cookies.items() if known.get(key) != data}
        for key in known.keys() - self._cookies.keys():
            cookie = msgspec.json.decode(known[key])
            # A site that a full jar has forgotten as a whole did not delete anything.
            if jar.site_state(f"http://{cookie['domain'].removeprefix('.')}/")[1]:
                changed[key] = msgspec.json.encode(cookie | {"expires": 0})
        return changed


def _by_key(cookies: list[dict[str, Any]]) -> dict[bytes, bytes]:
    encode = msgspec.json.encode
    return {stored_key(f"{c['domain']};{c['path']};{c['name']}"): encode(c) for c in cookies}
