import json
import re
import shlex

import pytest

from tests.client.vllm.served.checks import NAME, server
from tests.support import CHECKOUT, needs
from tests.support.cluster import Cluster
from tests.support.engines import serving
from tests.vllm_rig import HOW_TO_RUN, is_installed
from tests.vllm_rig.server import Server

CHANGEABLE = ("--enable-lora", "--max-lora-rank", "8", "--weight-transfer-config", '{"backend": "from_file"}')


@pytest.fixture(scope="package", autouse=True)
def rig():
    needs(is_installed(), HOW_TO_RUN)


@pytest.fixture(scope="package")
def fleet():
    with Cluster() as cluster:
        yield cluster.start("256MB")
        assert not cluster.tracebacks()


@pytest.fixture(scope="package")
def pair(fleet):
    """Two servers of a dense model. A start takes half a minute, so most tests share these, and leave them as found."""
    readme = (CHECKOUT / "README.md").read_text().replace("\\\n", "")
    flags = re.search(r"^vllm serve MODEL --port 30000 (.*?')$", readme, re.M | re.S)[1]
    flags = shlex.split(flags.replace("tcp://127.0.0.1:5000", fleet.url).replace("8GB", "16MB"))
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "KVSTORE_RUN_TAG": "run", "KVSTORE_LOOKUP_TIMEOUT_S": "5"}
    stream = {"enable_kv_cache_events": True, "endpoint": f"ipc://{fleet.folder}/events"}
    flags += "--kv-events-config", json.dumps(stream)
    with serving(
        Server("tiny-gqa", *NAME, *CHANGEABLE, *flags, folder=fleet.folder, env=env | {"KVSTORE_KV_EVENTS": "1"}),
        server(fleet, "tiny-gqa", *CHANGEABLE, cpu_bytes_to_use="16MB", protocol="tcp", env=env),
    ) as servers:
        yield servers
