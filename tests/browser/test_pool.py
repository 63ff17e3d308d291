"""Browsers and tabs are capped, recycled and replaced, and none is left behind."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from skitter.fetching.browser import Browser
from skitter.rendering import Render
from tests.browser.helpers import (
    after,
    alive,
    browser_program,
    failure,
    filled,
    get,
    processes_of,
    request_for,
    session,
    shell,
    shown,
    until,
)

pytestmark = pytest.mark.usefixtures("chromium")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and a shell")
IDLE = {"browsers": 0, "tabs": 0, "busy_tabs": 0}


@pytest.fixture
def site(serve):
    loop = shell("fetch('/started'); setTimeout(() => { for (;;); })")
    return serve({"*": filled("fine"), "/slow": after(30, ""), "/loop": loop})


async def test_tabs_and_browsers_stay_within_their_caps(site):
    seen = []

    async def visit(number):
        response = await browser.fetch(request_for(site.url(), session=visitors[number % 7]))
        seen.append((browser.stats(), response.browser_page.context.browser))
        await response.release()

    visitors = [session(str(number)) for number in range(7)]
    async with Browser(max_tabs=2, recycle_after=8) as browser:
        await asyncio.gather(*map(visit, range(14)))
        first, last = seen[0][1], seen[-1][1]
        assert first is not last
        await until(lambda: browser.stats()["browsers"] == 1)
        await until(lambda: len(last.contexts) <= 4)
        assert sum(len(context.pages) for context in last.contexts) <= 2
    assert max(stats["tabs"] for stats, _ in seen) == 2
    assert max(stats["browsers"] for stats, _ in seen) <= 2


@pytest.mark.parametrize("option", [{"idle_timeout": 0.3}, {"max_memory": 1}])
async def test_an_idle_or_bloated_browser_is_closed_and_another_starts(site, option):
    async with Browser(**option) as browser:
        response = await browser.fetch(request_for(site.url()))
        processes = processes_of(browser)
        await asyncio.sleep(0.5)
        assert await response.browser_page.title() == "App"
        await response.release()
        await until(lambda: not alive(processes), timeout=20)
        assert browser.stats() == IDLE
        assert "fine" in await shown(browser, site.url())


async def test_a_page_that_loops_forever_fails_alone(site):
    async with Browser() as browser:
        looping = asyncio.create_task(failure(browser, site.url("/loop"), timeout=3))
        await until(lambda: "/started" in site.targets)
        assert "fine" in await shown(browser, site.url())
        error = await looping
        assert (error.cause, error.retryable) == ("timeout", True)
        assert browser.stats() == {"browsers": 1, "tabs": 1, "busy_tabs": 0}
        assert "fine" in await shown(browser, site.url())


async def test_a_page_that_hangs_after_it_was_read_is_not_reused(site):
    async with Browser() as browser:
        response = await browser.fetch(request_for(site.url()))
        await response.browser_page.evaluate("setTimeout(() => { for (;;); }); 0")
        await asyncio.sleep(0.1)
        await response.release()
        assert "fine" in await shown(browser, site.url())


def victims(browser, which):
    main, *children = processes_of(browser)
    if which == "renderers":
        return [child for child in children if "--type=renderer" in " ".join(child.cmdline())]
    ours = psutil.Process()
    return [main if which == "browser" else next(p for p in main.parents() if p.parent() == ours)]


@pytest.mark.parametrize("which", ["renderers", "browser", "driver"])
async def test_a_crash_fails_pages_in_flight_for_a_retry_and_no_others(site, which):
    site.routes["/waiting"] = shell("fetch('/slow')")
    async with Browser() as browser:
        await asyncio.gather(get(browser, site.url()), get(browser, site.url()))
        doomed = asyncio.create_task(failure(browser, site.url("/waiting")))
        await until(lambda: "/slow" in site.targets)
        processes = processes_of(browser)
        for process in victims(browser, which):
            process.kill()
        error = await doomed
        assert (error.cause, error.retryable) == ("browser crash", True)
        await asyncio.sleep(0.3)
        assert "fine" in await shown(browser, site.url())
    await until(lambda: not alive(processes))


@pytest.mark.parametrize("which", ["renderers", "browser", "driver"])
async def test_a_crash_between_pages_fails_none(site, which):
    async with Browser() as browser:
        await get(browser, site.url())
        for process in victims(browser, which):
            process.kill()
        await asyncio.sleep(0.5)
        assert "fine" in await shown(browser, site.url())


@posix
async def test_a_frozen_browser_is_replaced(site, monkeypatch):
    monkeypatch.setattr("skitter.fetching.browser.pool._CLOSE_TIMEOUT", 2)
    async with Browser() as browser:
        await get(browser, site.url())
        processes = processes_of(browser)
        processes[0].suspend()
        assert (await failure(browser, site.url(), timeout=1)).retryable
        assert "fine" in await shown(browser, site.url())
        await until(lambda: not alive(processes))


async def test_cancelling_at_any_moment_frees_the_tab(site):
    async with Browser(max_tabs=2) as browser:
        for delay in (0.05, 0, 0.001, 0.01, 0.03, 0.06, 0.1, 0.3):
            launched = browser.stats()["browsers"]
            tasks = [asyncio.create_task(get(browser, site.url("/slow"))) for _ in range(3)]
            await asyncio.sleep(delay)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            assert all(task.cancelled() for task in tasks)
            if not launched:
                await until(lambda: not browser.stats()["busy_tabs"])
            assert browser.stats()["busy_tabs"] == 0
        both = [await browser.fetch(request_for(site.url())) for _ in range(2)]
        assert len(both[0].browser_page.context.pages) == 2


async def test_closing_ends_fetches_and_processes_and_allows_more(site):
    browser = Browser(max_tabs=1)
    tasks = [asyncio.create_task(failure(browser, site.url("/slow"))) for _ in range(3)]
    await until(lambda: "/slow" in site.targets)
    processes = processes_of(browser) + victims(browser, "driver")
    await browser.close()
    assert not alive(processes)
    assert all(error.retryable for error in await asyncio.gather(*tasks))
    assert asyncio.all_tasks() == {asyncio.current_task()}
    async with browser:
        assert "fine" in await shown(browser, site.url())


@posix
async def test_a_slow_launch_holds_up_no_other_browser(site, tmp_path):
    launcher, go = tmp_path / "launcher", tmp_path / "go"
    wait = f'case "$*" in *imagesEnabled*) ;; *) until [ -e {go} ]; do sleep 0.1; done ;; esac'
    launcher.write_text(f'#!/bin/sh\n{wait}\nexec {browser_program()} "$@"\n')
    launcher.chmod(0o755)
    async with Browser(executable=launcher) as browser:
        slow = asyncio.create_task(get(browser, site.url(), render=Render(screenshot="viewport")))
        assert "fine" in await shown(browser, site.url())
        assert not slow.done()
        go.touch()
        assert (await slow).artifacts


@posix
async def test_a_browser_that_does_not_start_is_a_clear_failure(site):
    async with Browser(executable="false") as browser:
        assert (await failure(browser, site.url())).cause == "browser launch"
        await until(lambda: browser.stats() == IDLE)


PROGRAM = """
import asyncio, sys
from skitter.fetching.browser import Browser
from skitter.request import Request

async def main():
    async with Browser() as browser:
        await browser.fetch(Request(sys.argv[1]))

asyncio.run(main())
"""


@posix
@pytest.mark.parametrize(
    ("send", "name"),
    [("kill", "SIGKILL"), ("killpg", "SIGKILL"), ("killpg", "SIGINT"), ("kill", "SIGTERM")],
)
async def test_no_browser_outlives_its_parent(site, send, name):
    command = [sys.executable, "-c", PROGRAM, site.url("/loop")]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as parent:
        await until(lambda: "/started" in site.targets)
        processes = psutil.Process(parent.pid).children(recursive=True)
        assert len(processes) > 3
        getattr(os, send)(parent.pid, getattr(signal, name))
    await until(lambda: not alive(processes), timeout=20)


@pytest.mark.parametrize(
    "option",
    [
        {"max_tabs": 0},
        {"patience": float("nan")},
        {"patience": None},
        {"viewport": (0, 1)},
        {"args": "--lang=de"},
        {"executable": "no-such-browser"},
        {"idle_timeout": -1},
        {"recycle_after": None},
        {"before_navigation": "script"},
    ],
)
def test_a_bad_option_raises_at_once(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        Browser(**option)
