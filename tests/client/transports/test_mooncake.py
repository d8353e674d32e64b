"""Mooncake Transfer Engine in its TCP mode. It listens on every interface, so it runs in a loopback-only namespace."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import needs, network
from tests.support.pages import chain, get, put


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_it_passes_the_contract_and_every_other_test_that_takes_a_protocol():
    needs(find_spec("mooncake"), "pip install mooncake-transfer-engine-non-cuda; apt-get install libibverbs1")
    tests = ["tests/client", "tests/server", "tests/faults", "tests/client/transports/inside_mooncake.py"]
    with network.host("mooncake") as host:
        command = [*network.inside(host), sys.executable, "-m", "pytest", "-q", "--transfer-engine", *tests]
        run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]


@pytest.mark.parametrize(("name", "why"), [("rdma", "set rdma_open_port"), ("device_sdma", "Ascend fabric")])
def test_a_protocol_that_cannot_be_used_gives_one_warning_then_auto(shared_cluster, caplog, name, why):
    for _ in range(2):
        client = shared_cluster.client(name, protocol=name)
        assert all(put(client, chain("a", 4))) and all(get(client, chain("a", 4)))
    assert caplog.text.count(why) == 1
