"""What a client's background threads do about faults of their own, and about a service that refuses them."""

import gc
import sys
import threading

import pytest

from kvstore_client import Client
from kvstore_client.core.maintenance import Maintenance
from kvstore_proto.net import wire
from tests.support import wait_until
from tests.support.pages import put

NEXT_RELEASE = """
from kvstore_proto.net import wire
wire.VERSION = wire.OLDEST_VERSION = 7
from kvstore_server.meta.main import main
main()
"""


@pytest.mark.slow
def test_an_engine_and_the_service_each_log_a_version_mismatch_once(cluster, caplog):
    client = cluster.start().client()
    cluster.meta.kill()
    wait_until(lambda: client.lookup(["a"]) or "until it can reconnect" in caplog.text)
    service = cluster.daemon("meta", program=[sys.executable, "-c", NEXT_RELEASE]).start()
    wait_until(lambda: f"protocol versions 1 to {wire.VERSION}" in caplog.text and "refused a peer" in service.log())
    assert caplog.text.count("protocol versions") == 1 and "this daemon 7 to 7" in service.log()


@pytest.mark.slow
def test_a_background_thread_outlives_an_exception(cluster, caplog, monkeypatch):
    client = cluster.start("4MB").client()
    with monkeypatch.context() as patch:
        patch.setattr(Maintenance, "check_service", lambda _: 1 / 0)
        wait_until(lambda: "ZeroDivisionError" in caplog.text)
        cluster.meta.restart()
    wait_until(lambda: all(put(client, ["a"])))


def test_a_client_that_is_dropped_is_closed_by_its_own_thread(cluster, monkeypatch):
    closers, close = [], Maintenance.close
    monkeypatch.setattr(Maintenance, "close", lambda self: closers.append(threading.current_thread()) or close(self))
    Client(cluster.start().url, attach_timeout_s=30)
    gc.collect()
    wait_until(lambda: closers)
    assert closers[0].name.startswith("kvstore-")
