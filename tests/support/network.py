"""Network namespaces of our own making: alone with loopback, or two joined by a cable."""

import contextlib
import os
import shutil
import subprocess

from tests.support import needs

ADDRESSES = ("10.77.0.1", "10.77.0.2")  # They exist only inside the two namespaces.


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def host(name):
    """Yields the namespace's name."""
    needs(shutil.which("ip") and os.geteuid() == 0, "network namespaces need root and iproute2")
    name = f"kvstore-{os.getpid()}-{name}"
    ip("netns", "add", name)
    try:
        ip("-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        ip("netns", "delete", name)


@contextlib.contextmanager
def two_hosts():
    with host("a") as first, host("b") as second:
        ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", second)
        for name, address in zip((first, second), ADDRESSES):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
        yield first, second


def inside(name):
    """The words that start a command there."""
    return ["ip", "netns", "exec", name]
