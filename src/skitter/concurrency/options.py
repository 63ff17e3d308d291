"""The typed options of a concurrency system, and the signals they ask for."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict

from skitter.checks import check_choice, check_count, check_number
from skitter.concurrency.load import CpuLoadSignal, EventLoopLoadSignal, StorageBackendLoadSignal
from skitter.concurrency.memory import MemoryLoadSignal
from skitter.concurrency.signals import LoadSignal


class _SamplingOptions(TypedDict, total=False):
    interval: float
    overloaded_ratio: float


class MemorySignalOptions(_SamplingOptions, total=False):
    limit: int | None
    max_used_ratio: float


class EventLoopSignalOptions(_SamplingOptions, total=False):
    max_delay: float


class CpuSignalOptions(_SamplingOptions, total=False):
    max_used_ratio: float


class StorageBackendSignalOptions(_SamplingOptions, total=False):
    max_errors: int


class LoadSignalOptions(TypedDict, total=False):
    """Options for each built-in signal, or False to turn it off, and signals of your own."""

    memory: MemorySignalOptions | Literal[False]
    event_loop: EventLoopSignalOptions | Literal[False]
    cpu: CpuSignalOptions | Literal[False]
    storage_backend: StorageBackendSignalOptions | Literal[False]
    custom: Sequence[LoadSignal]


class ConcurrencyOptions(TypedDict, total=False):
    """The keyword arguments of `ConcurrencySystem`."""

    min_concurrency: int
    max_concurrency: int
    desired_concurrency: int | None
    desired_concurrency_ratio: float
    scale_up_step_ratio: float
    scale_down_step_ratio: float
    autoscale_interval: float
    logging_interval: float | None
    current_history: float
    snapshot_history: float
    max_tasks_per_minute: float | None
    memory_pressure_timeout: float
    load_signals: LoadSignalOptions | None
    clock: Callable[[], float]


_BUILT_IN: dict[str, Callable[..., LoadSignal]] = {
    signal.name: signal
    for signal in (MemoryLoadSignal, EventLoopLoadSignal, CpuLoadSignal, StorageBackendLoadSignal)
}

_HTTP_START = 64
_HTTP_CEILING = 1000
_HTTP_MAX_DELAY = 0.25
_FILES_PER_FETCH = 3  # both ends of the connection to the egress guard, and the guard's own
_FILES_KEPT_BACK = 256


def build_signals(options: LoadSignalOptions | None) -> list[LoadSignal]:
    given: Mapping[str, object] = {} if options is None else options
    if not isinstance(given, Mapping):
        raise TypeError(f"load_signals must be a dict, not {given!r}")
    for name in given:
        check_choice("a key of load_signals", name, [*_BUILT_IN, "custom"])
    signals = {}
    for name, build in _BUILT_IN.items():
        settings = given.get(name, {})
        if isinstance(settings, Mapping):
            signals[name] = build(**settings)
        elif settings is not False:
            raise TypeError(f"load_signals[{name!r}] must be a dict or False, not {settings!r}")
    custom = given.get("custom", ())
    if not isinstance(custom, Sequence):
        raise TypeError(f"load_signals['custom'] must be a list of signals, not {custom!r}")
    for signal in custom:
        if isinstance(signal, type) or not isinstance(signal, LoadSignal):
            raise TypeError(
                f"{signal!r} is not a load signal: an object with name, overloaded_ratio, start,"
                " stop and get_sample"
            )
        check_number("overloaded_ratio", signal.overloaded_ratio, zero=True, most=1, required=True)
        if signal.name in signals:
            hint = "; set the built-in one to False" if signal.name in _BUILT_IN else ""
            raise ValueError(f"two load signals are named {signal.name!r}{hint}")
        signals[signal.name] = signal
    return list(signals.values())


def http_preset(overrides: ConcurrencyOptions) -> ConcurrencyOptions:
    """The options for plain HTTP, where a task is cheap and mostly waits."""
    options = overrides.copy()
    least = options.get("min_concurrency", 1)
    check_count("min_concurrency", least, required=True)
    options.setdefault("max_concurrency", max(least, _http_ceiling()))
    if options.get("desired_concurrency") is None:
        options["desired_concurrency"] = _HTTP_START
    signals = options.get("load_signals")
    if signals is None:
        signals = {}
    patient = EventLoopSignalOptions(max_delay=_HTTP_MAX_DELAY)
    loop = signals.get("event_loop", patient) if isinstance(signals, Mapping) else None
    if isinstance(loop, Mapping):
        options["load_signals"] = {**signals, "event_loop": {**patient, **loop}}
    return options


def _http_ceiling() -> int:
    if sys.platform == "win32":
        return _HTTP_CEILING
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return _HTTP_CEILING
    usable = files - min(_FILES_KEPT_BACK, files // 4)
    return max(1, min(_HTTP_CEILING, usable // _FILES_PER_FETCH))
