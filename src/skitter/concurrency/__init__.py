"""Admission control: one shared budget of tasks, sized by load signals."""

from skitter.concurrency.governor import Governor
from skitter.concurrency.load import CpuLoadSignal, EventLoopLoadSignal, StorageBackendLoadSignal
from skitter.concurrency.memory import MemoryLoadSignal
from skitter.concurrency.options import ConcurrencyOptions, LoadSignalOptions
from skitter.concurrency.signals import (
    LoadSignal,
    LoadSignalContext,
    LoadSignalInfo,
    LoadSnapshot,
    SnapshotStore,
    SystemInfo,
)
from skitter.concurrency.system import ConcurrencySystem

__all__ = [
    "ConcurrencyOptions",
    "ConcurrencySystem",
    "CpuLoadSignal",
    "EventLoopLoadSignal",
    "Governor",
    "LoadSignal",
    "LoadSignalContext",
    "LoadSignalInfo",
    "LoadSignalOptions",
    "LoadSnapshot",
    "MemoryLoadSignal",
    "SnapshotStore",
    "StorageBackendLoadSignal",
    "SystemInfo",
]
