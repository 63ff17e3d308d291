"""Who holds leases on a queue, and whether they are still alive."""

import logging
import math
import os
import socket
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from skitter.errors import StorageError
from skitter.storage.sql.database import Database, Transaction
from skitter.storage.sql.requests import release_leases

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 12.0
#: A longer gap in our own heartbeat means that the database may have been away for everyone.
_GAP_SECONDS = 2.5 * HEARTBEAT_SECONDS
_GRACE_SECONDS = 2 * HEARTBEAT_SECONDS

#: A run that has the queue to itself, one of several that share it, or a plain queue client.
#: A holder has no queue: it has shares of hosts, or a turn.
Role = Literal["sole", "worker", "client", "holder"]


class Peer(NamedTuple):
    id: int
    role: Role
    seat: int


class Presence:
    """This process's rows in the table of workers, kept fresh by a thread.

    A thread, so that a handler which blocks the event loop does not pass for a dead worker.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ids: frozenset[int] = frozenset()
        self._lock = threading.Lock()
        self._stop: threading.Event | None = None
        self._machine = _machine()
        self._machine_tag = f"{zlib.crc32(self._machine.encode()):x}"
        self._beat_at = math.inf
        self._steady_from = -math.inf

    def register(self, tx: Transaction, queue: int, role: Role, seat: int = 0) -> int:
        """Add a row. It needs `keep` to stay alive."""
        [(worker,)] = tx.rows(
            "INSERT INTO workers (storage, role, machine, pid, started, heard, seat)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(queue, role, self._machine, os.getpid(), _start_of(psutil.Process()), tx.now(), seat),
        )
        return int(worker)

    def keep(self, worker: int, *, instead_of: int | None = None) -> None:
        with self._lock:
            self._ids = self._ids - {instead_of} | {worker}
            if self._stop is None:
                self._stop = stop = threading.Event()
                self._beat_at = time.monotonic()
                name = "skitter-heartbeat"
                threading.Thread(target=self._beat, args=(stop,), name=name, daemon=True).start()

    def forget(self, worker: int) -> None:
        with self._lock:
            self._ids -= {worker}
            if not self._ids and self._stop is not None:
                self._stop.set()
                self._stop, self._beat_at = None, math.inf

    def new_mark(self) -> str:
        """A unique word, from which `has_ended` can tell that this process is gone."""
        return f"{self._machine_tag}-{os.getpid()}-{os.urandom(8).hex()}"

    def has_ended(self, mark: str) -> bool:
        machine, _, rest = mark.partition("-")
        return machine == self._machine_tag and not psutil.pid_exists(int(rest.partition("-")[0]))

    def others(self, tx: Transaction, queue: int) -> tuple[list[Peer], list[int]]:
        """The workers that are alive, and those that are dead."""
        found = tx.rows(
            "SELECT id, role, seat, machine, pid, started, heard, locked_until FROM workers"
            " WHERE storage = ?",
            queue,
        )
        now = tx.now()
        # After an outage everyone has been silent, and gets time to be heard again.
        may_judge = self._steady_from <= time.monotonic() < self._beat_at + _GAP_SECONDS
        alive: list[Peer] = []
        dead: list[int] = []
        for worker, role, seat, machine, pid, started, heard, locked_until in found:
            is_silent = may_judge and (now - heard > SILENCE_SECONDS or now > (locked_until or now))
            if worker in self._ids:
                is_dead = False
            elif machine == self._machine:
                # A suspended run that owns its crawl keeps it: it may be brought back.
                is_dead = not _is_running(pid, started) or (is_silent and role != "sole")
            else:
                is_dead = is_silent
            if is_dead:
                dead.append(worker)
            else:
                alive.append(Peer(worker, role, seat))
        return alive, dead

    def reap(self, tx: Transaction, queue: int) -> list[Peer]:
        """Free the leases of dead workers and return the living. Needs the queue's lock."""
        alive, dead = self.others(tx, queue)
        for worker in dead:
            retire(tx, queue, worker)
        return alive

    def _beat(self, stop: threading.Event) -> None:
        def write(tx: Transaction) -> None:
            # A row that is locked is being renewed or removed, and must not hold up the others.
            skipping = tx.for_update and f"{tx.for_update} SKIP LOCKED"
            for worker in self._ids:
                tx.send(
                    "UPDATE workers SET heard = ?"
                    f" WHERE id = (SELECT id FROM workers WHERE id = ?{skipping})",
                    *(tx.now(), worker),
                )

        while not stop.wait(HEARTBEAT_SECONDS):
            try:
                self._database.write_aside(write)
            except StorageError as error:
                logger.debug("heartbeat failed: %s", error)
                continue
            with self._lock:
                if (now := time.monotonic()) - self._beat_at > _GAP_SECONDS:
                    self._steady_from = now + _GRACE_SECONDS
                if not stop.is_set():
                    self._beat_at = now


def is_registered(tx: Transaction, worker: int) -> bool:
    return bool(tx.rows("SELECT 1 FROM workers WHERE id = ?", worker))


def retire(tx: Transaction, queue: int, worker: int) -> None:
    release_leases(tx, queue, worker)
    tx.send("DELETE FROM workers WHERE id = ?", worker)


def _machine() -> str:
    """Equal for processes that see the same process ids, which containers may not."""
    identity = socket.gethostname()
    with suppress(OSError):
        identity += f" {Path('/proc/self/ns/pid').readlink()}"
        identity += f" {Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
    return identity


def _start_of(process: psutil.Process) -> float:
    # Linux derives both times from the wall clock; their difference survives setting that clock.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(_start_of(process) - started) < 2
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
