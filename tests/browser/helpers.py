import asyncio
import re
import time

import psutil
import pytest

from skitter.errors import FetchError
from skitter.fetching.browser import Browser
from skitter.fetching.cookies import CookieJar
from skitter.fetching.sessions import Session
from skitter.request import Request, Transfer
from tests.servers import Reply

PROSE = "The orchard is pruned in late winter, before the buds begin to swell. " * 15
module_loop = pytest.mark.asyncio(loop_scope="module")


def browser_program():
    return Browser()._options.find_executable()


def shell(script, body='<div id="root"></div>'):
    return f"<!doctype html><title>App</title><body>{body}<script>{script}</script>"


def filled(text):
    """A page that only its script fills in."""
    return shell(f"root.textContent = {text!r} + ' ' + {PROSE!r}")


def script(source):
    return Reply(source, type="text/javascript")


def after(seconds, reply):
    return lambda hit: time.sleep(seconds) or reply


def session(name, proxy=None):
    return Session(name, proxy, CookieJar())


def request_for(url, *, session=None, egress=None, check_redirect=None, **fields):
    transfer = Transfer(session=session, egress=egress, check_redirect=check_redirect)
    return Request(url, transfer=transfer, **fields)


async def get(fetcher, url, **fields):
    """Fetch and release, as the engine does."""
    response = await fetcher.fetch(request_for(url, **fields))
    if response.release:
        await response.release()
    return response


def markup(response):
    """The body without scripts, whose source would hold whatever a test looks for."""
    return re.sub(r"(?s)<script.*?</script>", "", response.body.decode())


async def shown(fetcher, url, **fields):
    return markup(await get(fetcher, url, **fields))


async def failure(fetcher, url, **fields):
    with pytest.raises(FetchError) as caught:
        await get(fetcher, url, **fields)
    return caught.value


async def until(condition, timeout=30):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.02)


def processes_of(fetcher):
    """A fetcher's Chromium processes, each browser's main process first."""
    return [process for each in fetcher._pool._browsers for process in each._tree()]


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if runs(process)]
