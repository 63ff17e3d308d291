"""The egress guard: a SOCKS5 proxy on loopback that resolves, checks and dials.

The HTTP client and the browser both leave through it, so the address that was checked is the one
that is dialled, whatever asked for it.
"""

import asyncio
import ipaddress
import re
import socket
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from typing import Self

from skitter import urls
from skitter.errors import FetchError
from skitter.fetching import failures, relay
from skitter.fetching.addresses import Address, Network, is_global, is_permitted, parse_address
from skitter.fetching.proxies import EnvironmentProxies
from skitter.fetching.relay import Declined, End, Outcome

#: Gives the IP addresses of a name. No address, or any exception, means an unknown host.
Resolver = Callable[[str], Awaitable[Sequence[str]]]

# A route is a proxy's URL, None to dial directly, or this: whatever the environment says.
_BY_ENVIRONMENT = "environment"
_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_LOCAL_ENDINGS = (".localhost", ".localdomain", ".local", ".internal", ".lan", ".home.arpa")
_MOST_ROUTES = 256
_MOST_REMEMBERED = 10_000
_MOST_ADDRESSES = 4
_LOOKUP_THREADS = 64
_LOOKUP_SECONDS = 20
_SETUP_SECONDS = 120
# How long an address may stay silent while there is another to try.
_PATIENCE_SECONDS = 3


def _canonical(host: str) -> str:
    return str(parse_address(host) or host.lower().removesuffix("."))


class EgressGuard:
    """Lets traffic out only to public addresses, allowed networks and trusted hosts.

    Behind another proxy it asks that proxy for the checked address. With `proxy_dns` it passes the
    name instead, once it has found no fault with it. That suits proxies that refuse addresses and
    networks without DNS, but leaves the last look-up to the proxy.
    """

    def __init__(
        self,
        allow_networks: Iterable[str | Network] = (),
        resolver: Resolver | None = None,
        trusted_hosts: Iterable[str] = (),
        *,
        proxy_dns: bool = False,
    ) -> None:
        if isinstance(allow_networks, str) or isinstance(trusted_hosts, str):
            raise TypeError("allow_networks and trusted_hosts must be lists, not one string")
        if resolver is not None and not callable(resolver):
            raise TypeError(f"resolver must be an async function, not {resolver!r}")
        try:
            self._allowed = [ipaddress.ip_network(str(net), strict=False) for net in allow_networks]
        except ValueError as error:
            raise ValueError(f"allow_networks takes ranges like 10.0.0.0/8: {error}") from None
        self._resolver = resolver or self._ask_system
        self._trusted = {_canonical(host) for host in trusted_hosts}
        self._proxy_dns = proxy_dns
        self._environment = EnvironmentProxies()
        self._listeners: OrderedDict[str | None, tuple[asyncio.Server, str]] = OrderedDict()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = asyncio.Lock()
        self._private: OrderedDict[str, bool] = OrderedDict()
        self._asking: dict[str, asyncio.Task[bool]] = {}
        self._clients: dict[End, asyncio.Task[None]] = {}
        self._threads: ThreadPoolExecutor | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def trust(self, hostname: str) -> None:
        """Exempt a host that the user named, on every port."""
        self._trusted.add(_canonical(hostname))

    def cache_scope(self, url: str) -> object:
        """What was fetched under other permissions may be something that these would refuse."""
        return sorted(map(str, self._allowed)), _canonical(urls.hostname(url)) in self._trusted

    async def proxy_for(self, url: str | None, upstream: str | None) -> str | None:
        """The proxy that traffic to `url` must use. A `url` of None stands for a browser."""
        if url is None:
            # Chromium knows no "socks5h", and always leaves names to a SOCKS5 proxy.
            return f"socks5://{await self._listener(upstream or _BY_ENVIRONMENT)}"
        if self._trusted and _canonical(urls.hostname(url)) in self._trusted:
            return upstream
        if upstream and self._proxy_dns:
            await self._check(url, upstream)
            return upstream
        return f"socks5h://{await self._listener(upstream)}"

    async def _check(self, url: str, upstream: str) -> None:
        """Raise the FetchError that a refusal of this URL would deserve. Nothing is dialled."""
        try:
            await self._destinations(urls.hostname(url), upstream)
        except Declined as declined:
            raise failures.declined(declined.outcome, url) from None

    async def is_private(self, hostname: str) -> bool:
        """Whether the host has addresses, none of them public. False for an unknown host."""
        host = _canonical(hostname)
        if (known := self._private.get(host)) is not None:
            return known
        if host not in self._asking:
            self._asking[host] = asyncio.create_task(self._judge(host))
        asking = self._asking[host]
        # Unlike an await, this neither cancels the shared task nor is cancelled with it.
        await asyncio.wait([asking])
        return not asking.cancelled() and asking.result()

    async def close(self) -> None:
        """End every connection. The guard starts again when it is next used."""
        listeners, self._listeners = self._listeners, OrderedDict()
        for server, _ in listeners.values():
            server.close()
        tasks = [*self._clients.values(), *self._asking.values()]
        for client in self._clients:
            client.transport.abort()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._asking.clear()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self._threads = None

    async def _judge(self, host: str) -> bool:
        addresses = await self._resolve(host)
        del self._asking[host]
        self._private[host] = private = bool(addresses) and not any(map(is_global, addresses))
        if len(self._private) > _MOST_REMEMBERED:
            self._private.popitem(last=False)
        return private

    async def _ask_system(self, name: str) -> list[str]:
        # Threads of its own: slow names must not use up the loop's few, which others need.
        self._threads = self._threads or ThreadPoolExecutor(_LOOKUP_THREADS, "skitter-dns")
        look_up = partial(socket.getaddrinfo, name.encode(), None, type=socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(self._threads, look_up)
        return [str(entry[4][0]) for entry in found]

    async def _resolve(self, host: str) -> list[Address]:
        if address := parse_address(host):
            return [] if "%" in host else [address]  # No URL has a zone, and one can hold any text.
        if host == "localhost" or host.endswith(".localhost"):  # RFC 6761
            return [ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")]
        if _HOST_NAME.fullmatch(host):
            with suppress(Exception):
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    found = map(parse_address, await self._resolver(host))
                return [address for address in dict.fromkeys(found) if address]
        return []

    async def _destinations(self, host: str, upstream: str | None) -> list[str]:
        """What may be dialled for a host, best first."""
        host = _canonical(host)
        trusted = host in self._trusted
        if trusted and upstream:
            return [host]
        found = await self._resolve(host)
        passed = [address for address in found if trusted or is_permitted(address, self._allowed)]
        if upstream and self._proxy_dns:
            if passed != found or not (found or _looks_public(host)):
                raise Declined(Outcome.FORBIDDEN)
            return [host]
        if not passed:
            raise Declined(Outcome.FORBIDDEN if found else Outcome.UNKNOWN_HOST)
        # Families take turns, so that one which is broken here costs a single try.
        first = [address for address in passed if address.version == passed[0].version]
        second = [address for address in passed if address.version != passed[0].version]
        mixed = chain.from_iterable(zip_longest(first, second))
        return [str(address) for address in mixed if address][:_MOST_ADDRESSES]

    async def _listener(self, route: str | None) -> str:
        """Each route has a port of its own, as Chromium cannot name one by SOCKS credentials."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            # Listeners of an earlier loop would accept nothing, and every fetch would hang.
            self._loop, self._listeners, self._starting = loop, OrderedDict(), asyncio.Lock()
        if route not in self._listeners:
            async with self._starting:
                try:
                    if route not in self._listeners:
                        await self._listen(route)
                except OSError as error:
                    message = f"the egress guard cannot listen: {error.strerror}"
                    raise FetchError(message, cause="network") from None
        self._listeners.move_to_end(route)
        return self._listeners[route][1]

    async def _listen(self, route: str | None) -> None:
        protocol = partial(End, partial(self._accept, route))
        server = await asyncio.get_running_loop().create_server(
            protocol,
            sock=socket.create_server(("127.0.0.1", 0)),
            backlog=2048,
            start_serving=False,
        )
        # Recorded before anything can be cancelled, so that `close` finds it.
        self._listeners[route] = server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await server.start_serving()
        if len(self._listeners) > _MOST_ROUTES:
            self._listeners.popitem(last=False)[1][0].close()

    def _accept(self, route: str | None, client: End) -> None:
        if route not in self._listeners:
            client.transport.abort()
            return
        self._listeners.move_to_end(route)
        task = self._clients[client] = asyncio.create_task(self._serve(client, route))
        task.add_done_callback(lambda _: self._clients.pop(client))
        client.on_close = task.cancel

    async def _serve(self, client: End, route: str | None) -> None:
        remote = None
        try:
            async with asyncio.timeout(_SETUP_SECONDS):
                host, port = await relay.read_request(client)
                remote = await self._connect(host, port, route)
            relay.answer(client, Outcome.CONNECTED)
            client.join(remote)
            await client.closed.wait()
        except Declined as declined:
            relay.answer(client, declined.outcome)
        except OSError:
            pass  # The client left, fell silent or does not speak SOCKS5.
        finally:
            client.transport.close()
            if remote:
                remote.transport.abort()

    async def _connect(self, host: str, port: int, route: str | None) -> End:
        if route == _BY_ENVIRONMENT:
            route = self._environment_proxy(host, port)
        *others, last = await self._destinations(host, route)
        for destination in others:
            with suppress(Declined, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return await _dial(destination, port, route)
        return await _dial(last, port, route)

    def _environment_proxy(self, host: str, port: int) -> str | None:
        # SOCKS does not tell the scheme, so the port has to.
        scheme = "http" if port == 80 else "https"
        host = f"[{host.strip('[]')}]" if ":" in host else host
        try:
            return self._environment.for_url(f"{scheme}://{host}:{port}/")
        except FetchError:
            raise Declined(Outcome.PROXY_FAILED) from None


def _looks_public(name: str) -> bool:
    """For a name that only a proxy can resolve: it is no intranet name or oddly spelt address."""
    last_label = name.rpartition(".")[2]
    well_formed = _HOST_NAME.fullmatch(name) and "." in name and last_label[0].isalpha()
    return bool(well_formed) and not name.endswith(_LOCAL_ENDINGS)


async def _dial(destination: str, port: int, upstream: str | None) -> End:
    if upstream:
        return await relay.tunnel(upstream, destination, port)
    try:
        return (await asyncio.get_running_loop().create_connection(End, destination, port))[1]
    except ConnectionRefusedError:
        raise Declined(Outcome.REFUSED) from None
    except TimeoutError:
        raise Declined(Outcome.TIMED_OUT) from None
    except OSError:
        raise Declined(Outcome.UNREACHABLE) from None
