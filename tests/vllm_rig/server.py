"""Starts vLLM servers on the CPU. It runs under any Python that has kvstore; the servers use the rig's own.

    with serving(Server("tiny-gqa", *attached(meta_service_url=url), folder=tmp_path)) as (server,):
        answer = server.generate(random_prompt(256))

Sampling is always greedy. Logit bias, min_tokens and prompt logprobs need operators that the shim lacks.
"""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from kvstore_cli.vllm.http import VLLMApi
from tests.support.engines import EngineProcess, python_path
from tests.vllm_rig import HOME, PYTHON, SHIM

FLAGS = """
    --host 127.0.0.1 --dtype float32 --enforce-eager --compilation-config {"custom_ops":["none"]} --block-size 16
    --max-model-len 2048 --max-num-seqs 16 --kv-cache-memory-bytes 200M --enable-prefix-caching --shutdown-timeout 20
"""
CONNECTOR = {
    "kv_connector": "KVStoreConnector",
    "kv_connector_module_path": "kvstore_client.vllm",
    "kv_role": "kv_both",
}


def attached(**extra_config):
    config = CONNECTOR | {"kv_connector_extra_config": {"cpu_bytes_to_use": "64MB", **extra_config}}
    return "--kv-transfer-config", json.dumps(config)


def model_path(model):
    return HOME / "models" / model


def environment():
    """What any process of the rig needs."""
    return {
        **os.environ,
        "PATH": f"{PYTHON.parent}:{os.environ['PATH']}",
        "PYTHONPATH": python_path(SHIM),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "VLLM_CACHE_ROOT": str(HOME / "cache"),
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # With spawn, each process would import everything again.
        "VLLM_SERVER_DEV_MODE": "1",
        # Without these, vLLM reports its use, and probes a public address to learn its own.
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }


class Server(EngineProcess, VLLMApi):
    """`model` names a folder of the rig's models. `flags` override the rig's own; the log goes in `folder`."""

    def __init__(self, model, *flags, folder, env=None):
        EngineProcess.__init__(self, model, folder)
        VLLMApi.__init__(self, self.url)
        self.env = environment() | {"RIG_FOLDER": str(self.folder), **(env or {})}
        self.command = [PYTHON.parent / "vllm", "serve", model_path(model), *FLAGS.split(), "--port", str(self.port)]
        self.command += flags

    def probe(self):
        self.call("/health")

    def stop(self):
        self.shut_down()  # A killed server leaves its queues in /dev/shm.
        super().stop()
        for file in self.host_tier_files():
            file.unlink()

    def shut_down(self):
        self.process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(30)

    def host_tier_files(self):
        return [file for file in map(Path, re.findall(r"Created mmap file (\S+)", self.log())) if file.exists()]

    def post(self, route, **body):
        return self.call(route, body)

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def damaging(self, group=0):
        """Meanwhile, this cache group's pages from kvstore are corrupted past the checksum."""
        return self._switched_on("damage", f"cache group {group}")

    def holding_writes(self):
        """Meanwhile, the server's writes to kvstore wait."""
        return self._switched_on("hold writes")

    @contextmanager
    def _switched_on(self, fault, text=""):
        (self.folder / fault).write_text(text)
        try:
            yield
        finally:
            (self.folder / fault).unlink()
