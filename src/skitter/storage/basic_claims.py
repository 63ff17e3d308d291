"""Reserving the page at which a redirect ends, on any backend that meets the contract.

The contract cannot reserve a key, so a marker that is never fetched takes it. Until the request
that claimed it has its result, the store remembers the page, in case the redirect leads elsewhere.
"""

import hashlib

import msgspec

from skitter.request import Request
from skitter.storage.frontends import KeyValueStore
from skitter.storage.ledger import Settlement, State
from skitter.storage.queue import RequestQueue

MARKER = "skitter:claim"
_PREFIX = f"{MARKER}:"
#: A page, and the unique key that its marker has as its owner.
_Claim = tuple[Request, str]


class Claims:
    def __init__(self, queue: RequestQueue, store: KeyValueStore) -> None:
        self._queue, self._store = queue, store
        self._open: dict[str, list[_Claim]] = {}

    async def load(self) -> None:
        async for key, value in self._store.entries(prefix=_PREFIX):
            self._open[key] = msgspec.convert(value or [], list[_Claim])

    async def take(self, request: Request, final: Request) -> bool:
        owner, key = request.unique_key, _key(request)
        others = [c for c in self._open.get(key, []) if c[0].unique_key != final.unique_key]
        await self._note(key, [*others, (final, owner)])
        marker = Request(final.url, label=MARKER, user_data=owner, unique_key=final.unique_key)
        [added] = await self._queue.add_checked([marker], forefront=True)
        return not added.was_already_present or await self._holds(final, owner)

    async def release(self, settlement: Settlement) -> bool:
        """Queue the pages at which its redirects used to end, and say whether there were any."""
        if not self._open or (key := _key(settlement.lease.request)) not in self._open:
            return False
        kept, freed = [], []
        for final, owner in self._open[key]:
            if final.unique_key == settlement.final_key:
                kept.append((final, owner))
            elif await self._holds(final, owner):
                freed.append(final.always_enqueued())
        await self._queue.add_checked(freed)
        await self._note(key, kept if settlement.state is State.FAILED else [])
        return bool(freed)

    async def pass_on(self, failed: Request, renewed: Request) -> None:
        if claims := self._open.get(_key(failed)):
            await self._note(_key(renewed), claims)
            await self._note(_key(failed), [])

    async def _holds(self, final: Request, owner: str) -> bool:
        holder = await self._queue.get_request(final.unique_key)
        return holder is not None and (holder.label, holder.user_data) == (MARKER, owner)

    async def _note(self, key: str, claims: list[_Claim]) -> None:
        if claims:
            self._open[key] = claims
            await self._store.set_value(key, claims)
        else:
            del self._open[key]
            await self._store.delete_value(key)


def _key(owner: Request) -> str:
    return _PREFIX + hashlib.sha256(owner.unique_key.encode()).hexdigest()
