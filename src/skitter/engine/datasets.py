"""A run's further datasets, whose items are committed with the page that they come from."""

from contextvars import ContextVar

from skitter.storage.frontends import Dataset, encode_items
from skitter.storage.ledger import Writes

_current: "ContextVar[Handling | None]" = ContextVar("handling", default=None)


class Handling:
    """Marks the code of one handler, and of the tasks that it starts, until it returns."""

    __slots__ = ("_token", "run", "writes")

    def __init__(self, run: object, writes: Writes) -> None:
        self.run: object | None = run
        self.writes = writes

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *exc_info: object) -> None:
        self.run = None
        _current.reset(self._token)


class FurtherDataset(Dataset):
    """It asks who is calling, because one handler may open it and another use it."""

    def __init__(self, dataset: Dataset, run: object) -> None:
        vars(self).update(vars(dataset))
        self._run = run

    async def push_data(self, data: object) -> None:
        handling = _current.get()
        if handling is None or handling.run is not self._run:
            await super().push_data(data)
        else:
            handling.writes.further += [(self, item) for item in encode_items(data)]
