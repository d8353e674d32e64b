"""The wire between rxe0, which nodes use, and rxe1, which clients use. TCP takes lo instead."""

import contextlib
import subprocess
from pathlib import Path

from tests.support import wait_until

FROM_NODE, FROM_CLIENT = "wire0", "wire1"


def sent_bytes(end):
    return int(Path(f"/sys/class/net/{end}/statistics/tx_bytes").read_text())


@contextlib.contextmanager
def counting():
    """Yields a dict, which afterwards has the bytes that each interface sent meanwhile."""
    sent = {end: sent_bytes(end) for end in (FROM_NODE, FROM_CLIENT, "lo")}
    yield sent
    for end, before in sent.items():
        sent[end] = sent_bytes(end) - before


@contextlib.contextmanager
def held(end):
    """What that end sends arrives only when this ends. End no process meanwhile, or the guest's kernel panics."""
    subprocess.run(f"tc qdisc add dev {end} root plug limit 100000000".split(), check=True)
    try:
        yield
    finally:
        subprocess.run(f"tc qdisc change dev {end} root plug release_indefinite".split(), check=True)
        shown = f"tc -s qdisc show dev {end}".split()
        wait_until(lambda: b"backlog 0b" in subprocess.check_output(shown))
        subprocess.run(f"tc qdisc del dev {end} root".split(), check=True)


@contextlib.contextmanager
def down():
    """Both ports go down."""
    try:
        _set_link("down", "DOWN")
        yield
    finally:
        _set_link("up", "ACTIVE")


def _set_link(word, state):
    subprocess.run(["ip", "link", "set", FROM_NODE, word], check=True)
    ports = [Path(f"/sys/class/infiniband/rxe{end}/ports/1/state") for end in range(2)]
    wait_until(lambda: all(state in port.read_text() for port in ports))
