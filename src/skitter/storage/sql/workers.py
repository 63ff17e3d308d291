"""Who holds leases on a queue, and whether they are still alive."""

import logging
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from skitter.errors import StorageError
from skitter.storage.sql.database import Database, Transaction
from skitter.storage.sql.requests import release_leases

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.5
SILENCE_SECONDS = 12.0

#: A run that has the queue to itself, one of several that share it, or a plain queue client.
Role = Literal["sole", "worker", "client"]


class Presence:
    """This process's rows in the table of workers, kept fresh by a thread.

    A thread, so that a handler which blocks the event loop does not pass for a dead worker.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ids: set[int] = set()
        self._stop: threading.Event | None = None
        self._machine = _machine()

    def register(self, tx: Transaction, queue: int, role: Role) -> int:
        [(worker,)] = tx.rows(
            "INSERT INTO workers (storage, role, machine, pid, started, heard)"
            " VALUES (?, ?, ?, ?, ?, ?) RETURNING id",
            *(queue, role, self._machine, os.getpid(), _start_of(psutil.Process()), tx.now()),
        )
        self._ids.add(worker)
        if self._stop is None:
            self._stop = threading.Event()
            name = "skitter-heartbeat"
            threading.Thread(target=self._beat, args=(self._stop,), name=name, daemon=True).start()
        return int(worker)

    def retire(self, tx: Transaction, queue: int, worker: int) -> None:
        release_leases(tx, queue, worker)
        tx.execute("DELETE FROM workers WHERE id = ?", worker)

    def forget(self, worker: int) -> None:
        self._ids.discard(worker)
        if not self._ids and self._stop is not None:
            self._stop.set()
            self._stop = None

    def others(self, tx: Transaction, queue: int) -> tuple[list[tuple[int, Role]], list[int]]:
        """The workers that are alive, with their roles, and those that are dead."""
        now = tx.now()
        alive: list[tuple[int, Role]] = []
        dead: list[int] = []
        for worker, role, machine, pid, started, heard, locked_until in tx.rows(
            "SELECT id, role, machine, pid, started, heard, locked_until FROM workers"
            " WHERE storage = ?",
            queue,
        ):
            is_silent = now - heard > SILENCE_SECONDS or now > (locked_until or now)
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
                alive.append((worker, role))
        return alive, dead

    def reap(self, tx: Transaction, queue: int) -> list[tuple[int, Role]]:
        """Free the leases of dead workers and return the living. Needs the queue's lock."""
        alive, dead = self.others(tx, queue)
        for worker in dead:
            self.retire(tx, queue, worker)
        return alive

    def _beat(self, stop: threading.Event) -> None:
        def write(tx: Transaction) -> None:
            now = tx.now()
            rows = [(now, worker) for worker in sorted(self._ids)]
            tx.execute_many("UPDATE workers SET heard = ? WHERE id = ?", rows)

        while not stop.wait(HEARTBEAT_SECONDS):
            try:
                self._database.write_aside(write)
            except StorageError as error:
                logger.debug("heartbeat failed: %s", error)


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
