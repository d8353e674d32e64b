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
        metafunc.parametrize("protocol", ["mooncake_tcp"] if metafunc.config.option.transfer_engine else ["shm", tcp])


def pytest_collection_modifyitems(config, items):
    if config.option.transfer_engine:
        items[:] = [item for item in items if "protocol" in item.fixturenames]


def new_cluster(config):
    return Cluster(transfer_engine=config.option.transfer_engine)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KVSTORE_", "SGLANG_HICACHE_", "SGLANG_HUGEPAGE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))
    monkeypatch.setattr(logging.getLogger("kvstore"), "propagate", True)


@pytest.fixture
def cluster(pytestconfig):
    """Not yet started. A traceback in any daemon's log fails the test."""
    with new_cluster(pytestconfig) as cluster:
        yield cluster
        assert not cluster.tracebacks()


@pytest.fixture(scope="module")
def shared_cluster(pytestconfig):
    """Two nodes, for tests that harm nothing and keep to their own namespace."""
    with new_cluster(pytestconfig) as cluster:
        yield cluster.start("64MB", "64MB")
        assert not cluster.tracebacks()
