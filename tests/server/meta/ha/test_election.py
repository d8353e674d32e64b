"""A standby takes over from a leader, with a real etcd."""

import asyncio
import json
import re
import socket
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import control
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import Address, MetaSettings
from kvstore_server.meta.ha import election, vacancy
from kvstore_server.meta.ha.epoch_store import encode_epochs
from kvstore_server.meta.ha.etcd import Entry, Etcd
from kvstore_server.meta.ha.tenure import LEASE_S
from kvstore_server.meta.messages import Signal
from kvstore_server.meta.service import Service
from tests.support import raw, wait_until
from tests.support.etcd import PASSWORD, EtcdCluster, start_services
from tests.support.pages import chain, get, put
from tests.support.relay import Relay

KEYS = chain("a", 64)
NO_NAMES = {"flags": socket.AI_NUMERICHOST}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_standby_takes_over_with_every_page_and_every_clear(cluster, fault):
    leader, standby = cluster.start_with_standby("8MB")
    client, cleared = cluster.client(lookup_timeout_s=0.5), cluster.client("cleared")
    assert all(put(client, KEYS)) and all(put(cleared, KEYS))
    assert standby.http("/ready") == (503, "standby\n")
    with cluster.nodes[0].frozen():
        cleared.clear()
        getattr(leader, fault)()
    wait_until(lambda: client.lookup(KEYS) == 64)
    assert all(get(client, KEYS)) and standby.http("/ready")[0] == 200
    wait_until(lambda: all(put(cleared, ["new"])))
    assert cleared.lookup(KEYS) == 0


@pytest.mark.slow
def test_a_deposed_leader_does_no_harm(cluster):
    leader, standby = cluster.start_with_standby("8MB")
    client = cluster.client(lookup_timeout_s=0.5)
    put(client, KEYS)
    old_session, _ = control.connect(Address.parse(leader.url), None, raw.deadline())
    with old_session:
        with leader.frozen():
            old_session.send(control.framed(pb.Request(clear=pb.Clear(who="a late request"))))
            wait_until(lambda: standby.http("/ready")[0] == 200 and client.lookup(KEYS) == 64)
        assert "no longer the leader" in control.exchange(old_session, b"", raw.deadline()).refusal.message
    assert leader.http("/ready")[0] == 503
    wait_until(lambda: client.lookup(KEYS) == 64)

    standby.kill()
    wait_until(lambda: leader.http("/ready")[0] == 200 and client.lookup(KEYS) == 64)


@pytest.mark.slow
def test_without_etcd_no_one_leads_and_with_it_all_returns(cluster):
    services = cluster.start_with_standby("8MB")
    client = cluster.client(lookup_timeout_s=0.5)
    put(client, KEYS)
    with cluster.etcd.frozen():
        wait_until(lambda: all(service.http("/ready")[0] == 503 for service in services))
        assert client.lookup(KEYS) == 0
    wait_until(lambda: client.lookup(KEYS) == 64)


@pytest.mark.slow
def test_an_election_within_etcd_costs_the_leader_nothing(cluster):
    """etcd also has TLS, client certificates and a login here."""
    etcd = EtcdCluster(cluster, members=3, is_secure=True)
    leader, standby = start_services(cluster, etcd, "8MB")
    client = cluster.client()
    assert all(put(client, KEYS))
    with etcd.leader().frozen():
        time.sleep(LEASE_S + 2)  # It wakes in the belief that it still leads etcd, and that the lease has run out.
        client.clear()
    assert all(put(client, KEYS))
    time.sleep(1)
    assert client.lookup(KEYS) == 64
    assert leader.log().count("joined with") == 1 and "no longer leading" not in leader.log()
    assert "leading" not in standby.log()

    leader.popen.terminate()
    wait_until(lambda: "leading" in standby.log() and client.lookup(KEYS) == 64)
    assert PASSWORD not in leader.log() + standby.log()


@pytest.mark.slow
def test_a_leader_holds_requests_while_its_lease_is_in_doubt_and_then_goes_on(cluster):
    etcd = EtcdCluster(cluster)
    leader, standby = start_services(cluster, etcd, "8MB")
    client = cluster.client()
    assert all(put(client, KEYS))
    with ThreadPoolExecutor() as threads, etcd.members[0].frozen():
        wait_until(lambda: "holding requests" in leader.log())
        lookup = threads.submit(client.lookup, KEYS)
        time.sleep(0.5)
        assert not lookup.done()
        etcd.members[0].thaw()
        assert lookup.result() == 64
    assert leader.log().count("joined with") == 1 and "leading" not in standby.log()


@pytest.mark.slow
def test_a_leader_whose_lease_is_ended_early_takes_its_key_back_and_hands_over_when_stopped(cluster):
    etcd = EtcdCluster(cluster)
    leader, standby = start_services(cluster, etcd, "8MB")
    client = cluster.client()
    with leader.frozen():  # The standby is the first to see that the key is gone.
        etcd.revoke_the_leaders_lease()
        time.sleep(0.5)
    wait_until(lambda: leader.log().count("leading, in term") == 2)
    client.clear()
    assert leader.log().count("joined with") == 1 and "leading" not in standby.log()

    leader.popen.terminate()
    wait_until(lambda: "leading" in standby.log())
    assert etcd.get("resigned")


@pytest.mark.slow
def test_a_directory_that_missed_a_clear_never_serves_again(cluster):
    etcd = EtcdCluster(cluster)
    (leader,) = start_services(cluster, etcd, "8MB", count=1)
    client = cluster.client()
    assert all(put(client, KEYS))
    with leader.frozen():
        etcd.revoke_the_leaders_lease()
        etcd.put("epochs", encode_epochs(Epochs(floor=1)).decode())
    wait_until(lambda: "there was a clear" in leader.log())
    wait_until(lambda: all(put(client, ["new"])))
    assert client.lookup(KEYS) == 0


@pytest.mark.slow
def test_peers_of_every_release_accept_the_leader_of_an_etcd_that_came_back_empty(cluster):
    etcd = EtcdCluster(cluster)
    etcd.leader()
    etcd.put("epochs", encode_epochs(Epochs()).decode())
    (leader,) = start_services(cluster, etcd, "8MB", count=1)
    client = cluster.client()
    assert all(put(client, KEYS)) and announced_term(leader) > 0
    etcd.restart_empty()
    wait_until(lambda: leader.log().count("joined with") == 2 and client.lookup(KEYS) == 64)
    assert announced_term(leader) == 0 and "no longer the leader; trying" not in cluster.nodes[0].log()


@pytest.mark.slow
async def test_a_busy_event_loop_keeps_the_lease_and_a_stuck_one_gives_it_up(cluster, monkeypatch):
    etcd = EtcdCluster(cluster)
    settings = MetaSettings(**etcd.settings)
    service = Service(settings)
    running = asyncio.create_task(election.Election(settings, service).run())
    try:
        while not (leader := service.leader_now()):
            await asyncio.sleep(0.02)
        key, until = etcd.get("leader"), time.monotonic() + LEASE_S + 1
        while time.monotonic() < until:  # This holds the loop, and competes for the GIL.
            pass
        assert etcd.get("leader") == key and service.leader_now() is leader
        monkeypatch.setattr(election, "_MOST_LOOP_STALL_S", 0.5)
        wait_until(lambda: etcd.get("leader") is None)
        assert service.leader_now() is None
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_a_lost_term_frees_its_directory_although_a_session_still_holds_its_leader():
    service = Service(MetaSettings())
    service.lead(1, Epochs(), lambda epochs: None)
    leader = service.leader_now()
    directory = weakref.ref(leader._core._store.directory)
    service.resign()
    service.free_old_directory()
    assert directory() is None
    leader.handle(None, Signal.DISCONNECTED)


@pytest.mark.slow
def test_a_save_that_etcd_applies_late_does_not_undo_a_later_clear(cluster):
    etcd = EtcdCluster(cluster)
    relay = cluster.enter_context(Relay(Address.parse(etcd.urls[0]).port))
    settings = etcd.settings | {"etcd_url": relay.url.replace("tcp", "http")}
    service = cluster.daemon("meta", **settings).start()
    wait_until(lambda: "leading, in term" in service.log())
    cluster.client("first").clear()
    save = json.loads(re.findall(rb'\{"compare".*?\}\}\]\}', relay.seen["in"])[-1])
    cluster.client("second").clear()
    stored = etcd.get("epochs")
    etcd.call("kv/txn", **save)
    assert etcd.get("epochs") == stored


@pytest.mark.slow
def test_a_leader_does_not_need_the_name_server_to_reach_etcd_again(cluster, monkeypatch):
    etcd = EtcdCluster(cluster)
    etcd.leader()
    settings = MetaSettings(ha_enable=True, etcd_url=etcd.urls[0].replace("127.0.0.1", "localhost"))
    assert Etcd(settings).get("leader") is None
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, port, *_, **named: resolve(host, port, **named | NO_NAMES))
    assert Etcd(settings).get("leader") is None


def test_a_standby_that_looked_away_does_not_take_a_missing_key_for_a_lease_that_ran_out(monkeypatch):
    def opens_at_once(looks_s):
        etcd = SimpleNamespace(whole_seconds_left=lambda _: 1)
        watch = vacancy.Vacancy(etcd)
        for now in looks_s:
            holder = Entry(b"leader", 1, "7", 1) if now < looks_s[-1] else None
            etcd.get = {"leader": holder}.get
            monkeypatch.setattr(vacancy, "time", SimpleNamespace(monotonic=lambda now=now: now))
            is_open = watch.is_open()
        return is_open

    assert opens_at_once([0, 0.5, 1, 1.5, 2]) and not opens_at_once([0, 0.5, 2])


def announced_term(service):
    session, admission = control.connect(Address.parse(service.url), None, raw.deadline())
    session.close()
    return admission.welcome["term"]
