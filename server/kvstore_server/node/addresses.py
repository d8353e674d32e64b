"""Where a node listens, which address it gives to clients, and the warnings when they may be unable to use it."""

import ipaddress
import logging
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from kvstore_proto.errors import cause
from kvstore_proto.host.procfs import read_text
from kvstore_proto.net.resolver import Target
from kvstore_proto.settings import Address, NodeSettings
from kvstore_server.daemon.listening import resolve_ipv4_first

log = logging.getLogger("kvstore")

_RESOLVE_TIMEOUT_S = 5.0
_RETRY_S = 1.0
_ANY_IPV4 = "0.0.0.0"
_REMEDY = "Set data_url to an address of this host that engines reach, and advertise_url if they know it by another."


def data_address(settings: NodeSettings) -> Address:
    advertised = settings.advertise_address
    address = settings.data_address or Address(_own_host(settings), advertised.port if advertised else 0)
    settings.require_auth(address)
    return address


def advertised_address(settings: NodeSettings, bound: Address) -> Address:
    if given := settings.advertise_address:
        return Address(given.host, given.port or bound.port)
    return Address(_own_host(settings, bound.host == _ANY_IPV4), bound.port) if bound.is_wildcard else bound


def warn_if_unusable(settings: NodeSettings, bound: Address, advertised: Address) -> bool:
    """Returns whether it warned. Loopback is in order while the settings name nothing else."""
    named = [*settings.meta_addresses, settings.data_address, settings.advertise_address]
    if _is_link_local(advertised.host):
        problem = f"advertises the link-local address {advertised}, which other networks cannot reach"
    elif advertised.is_loopback and not all(address.is_loopback for address in named if address):
        problem = _only_loopback(advertised)
    elif bound.is_loopback and not advertised.is_loopback:
        problem = f"advertises {advertised}, but listens only on the loopback address {bound}"
    else:
        problem = _mismatch(bound, advertised)
    if problem:
        log.warning("this node %s. %s", problem, _REMEDY)
    return bool(problem)


def warn_if_service_is_public(settings: NodeSettings, advertised: Address) -> None:
    """A service that was reached over loopback may listen on every interface, for the engines of other hosts."""
    if advertised.is_loopback:
        sockets = read_text(Path("/proc/net/tcp")) + read_text(Path("/proc/net/tcp6"))
        public_ports = {int(port, 16) for port in re.findall(r": 0+:(\w+) 0+:0000 0A ", sockets)}  # 0A is LISTEN.
        if public_ports & {address.port for address in settings.meta_addresses}:
            log.warning("the service is open to other hosts, but this node %s. %s", _only_loopback(advertised), _REMEDY)


def _only_loopback(advertised: Address) -> str:
    return f"advertises the loopback address {advertised}, which other hosts cannot reach"


def _mismatch(bound: Address, advertised: Address) -> str:
    try:
        targets = resolve_ipv4_first(advertised, _RESOLVE_TIMEOUT_S)
    except OSError as error:
        return f"advertises {advertised}, which does not resolve here ({cause(error)})"
    own_hosts = [target.address.host for target in targets if _is_own(target)]
    is_heard = any(bound.host in (host, "::") or (bound.host == _ANY_IPV4 and ":" not in host) for host in own_hosts)
    if own_hosts and not is_heard:
        return f"advertises {advertised}, but listens only on {bound}"
    if not is_heard or advertised.port != bound.port:  # This is what NAT and a published port look like.
        log.info("this node advertises %s and listens on %s, so something must forward to it", advertised, bound)
    return ""


def _is_own(target: Target) -> bool:
    try:
        with socket.socket(target.family, socket.SOCK_DGRAM) as probe:
            probe.bind(target.at_port(0).sockaddr)
    except OSError:
        return False
    return True


def _is_link_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_link_local
    except ValueError:
        return False


def _own_host(settings: NodeSettings, wants_ipv4: bool = False) -> str:
    """This host's address on a route to a metadata service, and beyond loopback if possible. It waits for a route."""
    may_leave_loopback = settings.auth == "off" or settings.secret() is not None
    has_warned = False
    while True:
        failures: list[str] = []
        hosts = []
        for host in _own_hosts(settings, failures):
            if not (wants_ipv4 and ":" in host) and not (may_leave_loopback and Address(host, 0).is_loopback):
                return host
            hosts.append(host)
        if hosts:
            return hosts[0]
        if not has_warned:
            log.warning("no route to %s; trying again until there is one", ", ".join(failures))
        has_warned = True
        time.sleep(_RETRY_S)


def _own_hosts(settings: NodeSettings, failures: list[str]) -> Iterator[str]:
    """One for each address of each service that has a route. Connecting a UDP socket sends nothing."""
    for address in settings.meta_addresses:
        try:
            targets = resolve_ipv4_first(address, _RESOLVE_TIMEOUT_S)
        except OSError as error:
            failures.append(f"{address}: {cause(error)}")
            continue
        for target in targets:
            try:
                with socket.socket(target.family, socket.SOCK_DGRAM) as probe:
                    probe.connect(target.sockaddr)
                    yield probe.getsockname()[0]
            except OSError as error:
                failures.append(f"{target.address}: {cause(error)}")
