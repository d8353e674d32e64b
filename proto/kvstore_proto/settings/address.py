"""A host and a port, from the URLs that settings hold."""

import ipaddress
import re
from typing import NamedTuple

from kvstore_proto.errors import SettingsError

_URL = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[\w.-]{1,253}))(?::(?P<port>\d{1,9}))?/?", re.ASCII
)
_PLAIN_SCHEMES = ("tcp", "http", "etcd")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, url: str, default_port: int | None = None, allows_tls: bool = False) -> "Address":
        """Reads `tcp://host:port`, `http://host:port` or `host:port`."""
        if "@" in url:  # The URL is not echoed, since what precedes the @ is a password.
            raise SettingsError("an address cannot hold a user or a password: write tcp://HOST:PORT")
        match = _URL.fullmatch(url.strip())
        if match is None:
            raise SettingsError(f"{url!r} is not an address: write tcp://HOST:PORT, or tcp://[IPV6]:PORT")
        if (match["scheme"] or "tcp").lower() not in _PLAIN_SCHEMES and not (allows_tls and asks_for_tls(url)):
            raise SettingsError(f"{url!r} asks for {match['scheme']}, which is not supported: use tcp:// or http://")
        host = match["ipv6"] or match["name"]
        if (match["ipv6"] or host.replace(".", "").isdigit()) and _as_ip(host) is None:
            raise SettingsError(f"{url!r} has no valid host: write tcp://HOST:PORT, such as tcp://10.0.0.1:5000")
        if not all(0 < len(label) < 64 for label in host.removesuffix(".").split(".")):
            raise SettingsError(f"{url!r} has no valid host: each part between dots takes 1 to 63 characters")
        port = int(match["port"]) if match["port"] else default_port
        if port is None or port > 65535:
            raise SettingsError(f"{url!r} needs a port up to 65535: write tcp://HOST:PORT")
        return cls(host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        """This makes no DNS lookup, so a name other than `localhost` counts as reachable by others."""
        ip = _as_ip(self.host)
        return self.host.lower() == "localhost" if ip is None else ip.is_loopback

    @property
    def is_wildcard(self) -> bool:
        ip = _as_ip(self.host)
        return ip is not None and ip.is_unspecified


def asks_for_tls(url: str) -> bool:
    return url.lower().startswith("https://")


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip
