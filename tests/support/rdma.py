"""What tests of RDMA and of Mooncake's TCP share: finding agents, and telling which transport carried a call."""

import contextlib
import os
from collections import Counter

import psutil

from tests.support import wait_until


def agents_of(pid=None):
    """The live RDMA agents of that process, or of this one."""
    agents = []
    for child in psutil.Process(pid or os.getpid()).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            agents += [child] * ("kvstore_proto.rdma.process" in child.cmdline())
    return agents


def transport_of(client):
    return client._session._cluster._transports._allowed[1]


def counted(client, call):
    """The call's result, and what the client counted during it, by transport and name."""
    telemetry, counts = client._session._cluster.state.telemetry, Counter()

    def count(name, value=1, *others, transport="", **more):
        if transport and transport != "shm":
            counts[transport, name] += value
        type(telemetry).count(telemetry, name, value, *others, transport=transport, **more)

    telemetry.count = count
    try:
        return call(), +counts
    finally:
        del telemetry.count


def carriers(client, call):
    """The transports that carried a get or a put, of which every page must succeed."""
    done, counts = counted(client, call)
    assert all(done)
    return {transport for transport, name in counts if name != "fallbacks"}


def await_return(client, protocol, call, timeout_s=120):
    """Every call meanwhile must succeed too."""
    wait_until(lambda: carriers(client, call) == {protocol}, timeout_s)
