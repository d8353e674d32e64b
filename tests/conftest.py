import logging
import os
import socket

import pytest

from tests.support.cluster import Cluster


def pytest_addoption(parser):
    parser.addoption("--transfer-engine", action="store_true", help="Run the tests of every path over Mooncake's.")


def pytest_configure(config):
    if config.option.transfer_engine and [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise pytest.UsageError("--transfer-engine listens on every interface: run it in a loopback-only namespace")


def pytest_generate_tests(metafunc):
    if "protocol" in metafunc.fixturenames:
        # Each test of a fault starts a cluster of its own, so the default run takes it over one path only.
        is_fault = metafunc.definition.path.parent.name == "faults"
        tcp = pytest.param("tcp", marks=pytest.mark.slow if is_fault else ())
        engine = transfer_engine_of(metafunc.definition)
        metafunc.parametrize("protocol", [engine] if engine else ["shm", tcp])


def pytest_collection_modifyitems(config, items):
    if config.option.transfer_engine:
        items[:] = [item for item in items if "protocol" in item.fixturenames]


def transfer_engine_of(test):
    if test.get_closest_marker("rdma"):
        return "rdma"
    return "mooncake_tcp" if test.config.option.transfer_engine else None


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KVSTORE_", "SGLANG_HICACHE_", "SGLANG_HUGEPAGE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))
    monkeypatch.setattr(logging.getLogger("kvstore"), "propagate", True)


@pytest.fixture
def cluster(request):
    """Not yet started. A traceback in any daemon's log fails the test."""
    with Cluster(transfer_engine_of(request.node)) as cluster:
        yield cluster
        assert not cluster.tracebacks()


@pytest.fixture(scope="module")
def shared_cluster(request):
    """Two nodes, for tests that harm nothing and keep to their own namespace."""
    with Cluster(transfer_engine_of(request.node)) as cluster:
        yield cluster.start("64MB", "64MB")
        assert not cluster.tracebacks()
