import json

import pytest

from tests.support import wait_until
from tests.support.cluster import kvstore


@pytest.mark.slow
def test_it_follows_a_donation_from_the_keeper_to_its_node(cluster):
    # No host has this much, so the check passes only where doctor knows that the donation is taken already.
    settings = {"use_keeper": True, "socket_dir": "sockets", "dram_size": "1000TB"}
    (config := cluster.folder / "node.json").write_text(json.dumps(settings))

    def says(words, *flags):
        run = kvstore("doctor", "--config", config, *flags)
        assert words in run.stdout, run.stdout + run.stderr
        return run.returncode

    node = cluster.daemon("node", use_keeper=True).spawn()
    wait_until(lambda: "Start kvstore-keeper" in node.log())
    assert says("so a node would wait") == 1

    keeper = cluster.daemon("keeper", dram_size="8MB").start()
    node.await_ready()
    assert says("A keeper runs in") == 0
    assert says("cannot donate", "--dram-size", "1000TB") == 1
    assert "WARNING" not in keeper.log()

    keeper.kill()
    assert says("so the node's pages will end with it") == 0
    node.kill()
    assert says("so a node would wait") == 1
