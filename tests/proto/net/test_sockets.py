"""Dialling by name, with a name server that the test controls and listeners on loopback."""

import contextlib
import math
import os
import socket
import threading
import time

import pytest

from kvstore_proto.net import resolver, sockets
from kvstore_proto.settings import Address
from tests.support import wait_until

NAME = "service.test"


class NameServer:
    def __init__(self):
        self.hosts, self.questions = ["127.0.0.1"], 0
        self.is_answering = threading.Event()
        self.is_answering.set()
        self._real = socket.getaddrinfo

    def __call__(self, host, port, flags=0, **options):
        hosts = [host]
        if not flags & socket.AI_NUMERICHOST and host == NAME:
            self.questions += 1
            self.is_answering.wait(60)
            if not (hosts := self.hosts):
                raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return [found for each in hosts for found in self._real(each, port, flags=socket.AI_NUMERICHOST, **options)]


@pytest.fixture
def dns(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", server := NameServer())
    monkeypatch.setattr(resolver, "_names", {})
    monkeypatch.setattr(resolver, "_FRESH_S", 0)
    yield server
    server.is_answering.set()


@pytest.fixture
def port(cluster):
    """127.0.0.1 and 127.0.0.2 take connections on it, 127.0.0.3 drops them, and 127.0.0.4 refuses them."""
    port = cluster.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    cluster.enter_context(socket.create_server(("127.0.0.2", port)))
    cluster.enter_context(socket.create_server(("127.0.0.3", port), backlog=0))
    cluster.enter_context(socket.socket()).connect(("127.0.0.3", port))  # This fills the backlog.
    return port


def reached(port, timeout_s=20):
    with sockets.dial(Address(NAME, port), time.monotonic() + timeout_s) as connection:
        assert not connection.getblocking() and connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        return connection.getpeername()[0]


def test_a_silent_name_server_holds_up_no_dial_and_gets_one_question(dns, port):
    reached(port)
    dns.is_answering.clear()
    assert [reached(port) for _ in range(5)] == ["127.0.0.1"] * 5
    assert dns.questions <= 2


def test_the_last_answer_outlasts_a_failing_name_server_and_a_move_is_followed(dns, port):
    reached(port)
    dns.hosts = []
    wait_until(lambda: reached(port) == "127.0.0.1" and dns.questions > 3)
    dns.hosts = ["127.0.0.2"]
    wait_until(lambda: reached(port) == "127.0.0.2")


def test_a_first_answer_that_came_too_late_serves_the_next_dial(dns, port):
    dns.is_answering.clear()
    with pytest.raises(TimeoutError, match="did not resolve in time"):
        reached(port, 0.01)
    dns.is_answering.set()
    assert resolver._names[NAME].is_settled.wait(20)
    dns.is_answering.clear()
    assert reached(port) == "127.0.0.1"


def test_a_name_that_has_never_resolved_says_why_and_is_asked_again(dns, port):
    dns.hosts = []
    with pytest.raises(OSError, match="Temporary failure"):
        reached(port)
    dns.hosts = ["127.0.0.2"]
    assert reached(port) == "127.0.0.2"


def test_dead_addresses_cost_one_head_start_and_are_then_tried_last(dns, port):
    dns.hosts = ["127.0.0.3", "127.0.0.4", "127.0.0.2"]
    started = time.monotonic()
    assert reached(port, 60) == "127.0.0.2"
    assert time.monotonic() - started < 10
    wait_until(lambda: resolver.resolve(Address(NAME, port), math.inf) and dns.questions > 2)
    assert resolver.resolve(Address(NAME, port), math.inf)[0].address.host == "127.0.0.2"


def test_an_ipv6_address_is_tried(dns):
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this host has no IPv6")
    with listener:
        dns.hosts = ["127.0.0.4", "::1"]
        assert reached(listener.getsockname()[1]) == "::1"


@pytest.mark.parametrize(("second", "error"), [("127.0.0.5", ConnectionRefusedError), ("127.0.0.3", TimeoutError)])
def test_when_every_address_fails_the_error_says_how(dns, port, second, error):
    dns.hosts = ["127.0.0.4", second]
    with pytest.raises(error):
        reached(port, 0.1 if error is TimeoutError else 20)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_question(dns, port):
    dns.is_answering.clear()
    with contextlib.suppress(TimeoutError):
        reached(port, 0.01)
    if not (child := os.fork()):
        try:
            dns.is_answering = threading.Event()
            dns.is_answering.set()
            os._exit(reached(port) != "127.0.0.1")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
