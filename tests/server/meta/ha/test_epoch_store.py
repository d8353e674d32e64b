"""A clear is stored before it is answered, and nodes remember it too."""

import pytest

from kvstore_client import KVStoreError
from tests.support import wait_until
from tests.support.pages import chain, put

KEYS = chain("a", 64)


@pytest.mark.slow
def test_a_clear_outlives_the_loss_of_state_dir_if_any_node_heard_of_it(cluster):
    client = cluster.start("8MB").client()
    put(client, KEYS)
    cluster.add_node()
    with cluster.nodes[0].frozen():
        client.clear()
        cluster.meta.kill()
        (cluster.folder / "state/epochs.json").unlink()
        cluster.meta.start()
        cluster.await_stats(lambda stats: stats["nodes"])
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 2)
    wait_until(lambda: all(put(client, ["new"])))
    assert client.lookup(KEYS) == 0


@pytest.mark.slow
def test_a_clear_that_cannot_be_stored_raises_and_loses_nothing(cluster):
    client = cluster.start("8MB").client()
    put(client, KEYS)
    (cluster.folder / "state/epochs.new").mkdir()
    with pytest.raises(KVStoreError, match=r"cannot write .*epochs.json"):
        client.clear()
    assert client.lookup(KEYS) == 64
