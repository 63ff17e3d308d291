"""A machine in virtual time, on which the real system runs crawls of minutes in moments."""

import asyncio
import functools
import random
import selectors
from bisect import bisect_left

from skitter.concurrency import ConcurrencySystem, LoadSnapshot, SnapshotStore
from skitter.concurrency.signals import SampledSignal

MB = 1 << 20
NO_SIGNALS = {"memory": False, "event_loop": False, "cpu": False, "storage_backend": False}


class VirtualLoop(asyncio.SelectorEventLoop):
    """Skips ahead instead of waiting."""

    def __init__(self):
        self.now = self.busy = 0.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "nothing is left that could wake the loop"
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now

    def compute(self, seconds):
        """Block the loop, as parsing does."""
        self.now += seconds
        self.busy += seconds


def in_virtual_time(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def virtual(test):
    """Run an async test in virtual time."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        in_virtual_time(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()


def system_with(*custom, build=ConcurrencySystem, signals=None, **options):
    """A system on the loop's clock, with no signals but those given."""
    load_signals = {**NO_SIGNALS, "custom": custom, **(signals or {})}
    return build(clock=asyncio.get_running_loop().time, load_signals=load_signals, **options)


class Switch(SampledSignal):
    """Overloaded while `on`."""

    def __init__(self, name="switch", overloaded_ratio=0.3):
        super().__init__(0.1, overloaded_ratio)
        self.name, self.on = name, False

    def _begin(self):
        pass

    def _is_overloaded(self, now):
        return self.on


class Manual:
    """A signal written the way a user would."""

    overloaded_ratio = 0.5

    def __init__(self, name="manual"):
        self.name = name
        self.store = SnapshotStore()
        self.calls, self.windows = [], set()

    async def start(self, context):
        self.calls.append("start")
        self.context = context
        await asyncio.sleep(0)

    async def stop(self):
        self.calls.append("stop")

    def push(self, at, overloaded):
        self.store.push(LoadSnapshot(at, overloaded))

    def get_sample(self, duration=None):
        self.windows.add(duration)
        return self.store.get_sample(duration)


class VirtualCpu(SampledSignal):
    """The loop's one core. With `neighbours`, other programs fill whatever is left of it."""

    name = "cpu"

    def __init__(self, neighbours=False):
        super().__init__(0.2, 0.4)
        self.neighbours = neighbours

    def _begin(self):
        self._last = (now(), asyncio.get_running_loop().busy)

    def _is_overloaded(self, now):
        busy = asyncio.get_running_loop().busy
        (then, before), self._last = self._last, (now, busy)
        return self.neighbours or (busy - before) / (now - then) > 0.95


class Crawl:
    """Runs `work` as the engine does: asks while it has pages, and otherwise waits for a wake."""

    def __init__(self, system, work, pages=float("inf")):
        self.system, self.work, self.left = system, work, pages
        self.starts, self.ends, self.levels = [], [], []
        self._tasks = set()
        self._finished = asyncio.Event()
        self._woken = False

    async def run(self, seconds=None):
        self.system.subscribe(self, self._wake)
        self._wake()
        try:
            await asyncio.wait_for(self._finished.wait(), seconds)
        except TimeoutError:
            self.left = 0
            self.system.withdraw(self)
            await asyncio.gather(*self._tasks)
        self.system.unsubscribe(self)
        return self

    def rate(self, since, until):
        return (bisect_left(self.ends, until) - bisect_left(self.ends, since)) / (until - since)

    def most_running(self, since=0):
        return max(level for at, level in zip(self.starts, self.levels, strict=True) if at >= since)

    def _wake(self):
        if not self._woken:
            self._woken = True
            asyncio.get_running_loop().call_soon(self._pump)

    def _pump(self):
        self._woken = False
        while self.left:
            if not self.system.try_register_task_start(self):
                return
            self.left -= 1
            self.starts.append(now())
            self.levels.append(self.system.current_concurrency)
            self._tasks.add(asyncio.create_task(self._task()))
        self.system.withdraw(self)

    async def _task(self):
        try:
            await self.work()
        finally:
            self.system.register_task_end(self)
            self.ends.append(now())
            self._tasks.remove(asyncio.current_task())
            if not self.left and not self._tasks:
                self._finished.set()


def page(latency, cpu=0.0, seed=0):
    """Work that waits for the network and then computes, each varying by a fifth."""
    vary = random.Random(seed).uniform

    async def work():
        await asyncio.sleep(latency * vary(0.8, 1.2))
        asyncio.get_running_loop().compute(cpu * vary(0.8, 1.2))

    return work
