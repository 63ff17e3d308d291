"""Holds a body while it arrives."""

from tempfile import TemporaryFile
from typing import IO, Self

_MOST_IN_MEMORY = 2 * 2**20


class Spool:
    """Moves to a nameless temporary file once it is large.

    Bodies that turn out to be endless then cost little memory, however many arrive at once.
    """

    __slots__ = ("_file", "_on_disk", "_pieces", "_size")

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0
        self._file: IO[bytes] | None = None
        self._on_disk = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._pieces.clear()  # A traceback would keep them alive.
        if self._file:
            self._file.close()

    async def write(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size > _MOST_IN_MEMORY and self._on_disk:
            self._spill()

    def read(self) -> bytes:
        if self._file is None:
            return b"".join(self._pieces)
        self._file.seek(0)
        return self._file.read() + b"".join(self._pieces)

    def _spill(self) -> None:
        rest = b"".join(self._pieces)
        try:
            self._file = self._file or TemporaryFile(buffering=0)  # noqa: SIM115
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._on_disk = False  # A full or read-only disk must not cost the page.
        self._pieces = [rest] if rest else []
