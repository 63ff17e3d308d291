"""Which IP addresses belong to the public internet.

The ranges come from IANA's special-purpose address registries. They are spelt out because the
standard library's `is_global` differs between Python releases and passes multicast and NAT64.
"""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_SPECIAL_V4 = tuple(
    IPv4Network(network)
    for network in (
        "0.0.0.0/8",  # this host
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # not in the registry: Azure's host agent
        "169.254.0.0/16",  # link-local, with most clouds' metadata services
        "172.16.0.0/12",
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",  # benchmarking
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved and broadcast
    )
)
_GLOBAL_V6 = IPv6Network("2000::/3")
_SPECIAL_V6 = (
    IPv6Network("2001::/23"),  # protocol assignments, with Teredo
    IPv6Network("2001:db8::/32"),  # documentation
    IPv6Network("2002::/16"),  # 6to4
    IPv6Network("3fff::/20"),  # documentation
)
_NAT64 = IPv6Network("64:ff9b::/96")


def parse_address(host: str) -> Address | None:
    """The address that a host spells out, with or without brackets. None for a name."""
    host = host.strip("[]")
    if ":" not in host and not host[-1:].isdigit():
        return None
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if address.version == 6 else address


def is_global(address: Address) -> bool:
    if address.version == 4:
        return not any(address in network for network in _SPECIAL_V4)
    if address.ipv4_mapped or address in _NAT64:
        return is_global(IPv4Address(address.packed[-4:]))
    return address in _GLOBAL_V6 and not any(address in network for network in _SPECIAL_V6)


def is_permitted(address: Address, allowed: Iterable[Network]) -> bool:
    return is_global(address) or any(address in network for network in allowed)
