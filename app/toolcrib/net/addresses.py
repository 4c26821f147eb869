"""The address guard: which hosts an agent may connect to."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

import idna

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Python calls these global, or did in some release: protocol assignments, and Azure's host agent.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


@dataclass(frozen=True)
class AddressGuard:
    ignored_sites: Sequence[str] = ()
    allow_private_hosts: Sequence[str] = ()

    def ignores(self, host: str) -> bool:
        """Whether the host is an ignored site, or a subdomain of one."""
        return f".{_canonical(host)}".endswith(self._ignored_suffixes)

    @cached_property
    def _ignored_suffixes(self) -> tuple[str, ...]:
        return tuple(f".{split_host(entry)[0]}" for entry in self.ignored_sites)

    def usable(self, host: str, port: int, addresses: Iterable[str]) -> list[str]:
        """Those of the host's addresses that may be connected to."""
        listed = map(split_host, self.allow_private_hosts)
        allowed = {name for name, only_port in listed if only_port in (None, port)}
        return [a for a in addresses if is_public(a) or allowed & {_canonical(host), _canonical(a)}]


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        carried = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if carried is None:
            return ip in _GLOBAL_UNICAST and ip.is_global
        ip = carried
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _ALSO_PRIVATE)


def split_host(entry: str) -> tuple[str, int | None]:
    """The host and port of an entry in the settings, which may be a whole URL. Or ValueError."""
    with suppress(ValueError):
        return str(ip_address(entry)), None
    parts = urlsplit(entry if "://" in entry else "//" + entry.lstrip("*."))
    if not parts.hostname or set(parts.hostname) & set(" ,;"):
        raise ValueError("no host")
    return _canonical(parts.hostname), parts.port


def _canonical(host: str) -> str:
    with suppress(ValueError):
        return str(ip_address(host))
    with suppress(UnicodeError):
        host = idna.encode(host, uts46=True).decode()  # as httpx does
    return host.lower().rstrip(".")
