"""Replacing a file so that readers see the old content or the new, never a part."""

import asyncio
import os
import stat
import sys
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_BUFFER_BYTES = 1 << 20
_LOCK_POLL_SECONDS = 0.05
BINARY = getattr(os, "O_BINARY", 0)


class Draft:
    """The next content of a file, beside it under a hidden name."""

    def __init__(self, target: Path, path: Path, file: BinaryIO) -> None:
        self.target = target
        self.path = path
        self.file = file
        self.published = False

    async def publish(self) -> None:
        """Put the content on disk and in the target's place."""
        self.file.flush()
        await asyncio.to_thread(os.fsync, self.file.fileno())
        if sys.platform == "win32":
            self.file.close()  # Windows cannot rename an open file.
        self.path.replace(self.target)
        self.published = True
        await asyncio.to_thread(_sync_folder, self.target.parent)


@asynccontextmanager
async def drafting(target: Path) -> AsyncIterator[Draft]:
    """A draft, which is removed unless it is published.

    A target has one draft name, and the draft is locked. So writers of one target take turns,
    and what a killed writer left behind is reused by the next.
    """
    label = f"{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}"
    path = target.with_name(f".{label}.tmp")
    while (file := _open_locked(path)) is None:  # noqa: ASYNC110 (the holder is another process)
        await asyncio.sleep(_LOCK_POLL_SECONDS)
    draft = Draft(target, path, file)
    try:
        file.truncate(0)
        _copy_permissions(target, path)
        yield draft
    finally:
        if sys.platform == "win32":
            _close(file)
        if not draft.published:
            with suppress(OSError):
                path.unlink()
        _close(file)


@asynccontextmanager
async def replacing(target: Path) -> AsyncIterator[BinaryIO]:
    """A file that takes the target's place if the block ends well. Links are written through."""
    if is_stream(target):
        with await asyncio.to_thread(target.open, "wb") as stream:
            yield stream
        return
    async with drafting(prepare_parent(target)) as draft:
        yield draft.file
        await draft.publish()


def is_stream(target: Path) -> bool:
    """Pipes and devices are written to, not replaced."""
    return target.is_fifo() or target.is_char_device()


def prepare_parent(target: Path) -> Path:
    """The target's real path, with its folder made."""
    real = Path(os.path.realpath(target))
    real.parent.mkdir(parents=True, exist_ok=True)
    return real


def _open_locked(path: Path) -> BinaryIO | None:
    """None if another writer has the file."""
    if path.is_symlink():
        path.unlink()
    flags = os.O_RDWR | os.O_CREAT | BINARY | getattr(os, "O_NOFOLLOW", 0)
    file = os.fdopen(os.open(path, flags, 0o666), "r+b", _BUFFER_BYTES)
    # The last holder may have renamed the file between our opening and locking it.
    with suppress(FileNotFoundError):
        if _try_lock(file.fileno()) and os.path.samestat(os.fstat(file.fileno()), path.lstat()):
            return file
    file.close()
    return None


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # Some network disks have no locks, and must still take an export.
    return True


def _copy_permissions(target: Path, draft: Path) -> None:
    with suppress(OSError):
        found = target.lstat()
        if stat.S_ISREG(found.st_mode):
            draft.chmod(stat.S_IMODE(found.st_mode) | stat.S_IRUSR | stat.S_IWUSR)


def _close(file: BinaryIO) -> None:
    # After a full disk, closing fails too and would hide the first error.
    with suppress(OSError):
        file.close()


def _sync_folder(folder: Path) -> None:
    # Windows and some network disks cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
