import logging
import os

import pytest

from tests.support.cluster import Cluster


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KVSTORE_", "SGLANG_HICACHE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))
    monkeypatch.setattr(logging.getLogger("kvstore"), "propagate", True)


@pytest.fixture
def cluster():
    """Not yet started. A traceback in any daemon's log fails the test."""
    with Cluster() as cluster:
        yield cluster
        assert not cluster.tracebacks()


@pytest.fixture(scope="module")
def shared_cluster():
    """Two nodes, for tests that harm nothing and keep to their own namespace."""
    with Cluster() as cluster:
        yield cluster.start("64MB", "64MB")
        assert not cluster.tracebacks()


@pytest.fixture(params=["shm", "tcp"])
def protocol(request):
    return request.param
