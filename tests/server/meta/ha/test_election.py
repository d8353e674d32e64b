"""A standby takes over from a leader, with a real etcd."""

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import control
from kvstore_proto.settings import Address
from tests.support import raw, wait_until
from tests.support.pages import chain, get, put

KEYS = chain("a", 64)


@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=pytest.mark.slow)])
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
