"""Starts SGLang servers on the CPU. It runs under any Python that has kvstore; the servers use the rig's own.

with serving(Server("tiny-mha", *by_name(meta_service_url=url), folder=tmp_path)) as (server,):
    answer = server.generate(random_prompt(512))
"""

import json
import os
from contextlib import contextmanager

from kvstore_cli.sglang.http import SGLangApi
from tests.sglang_rig import HOME, MOONCAKE, PYTHON, SHIM
from tests.support.engines import EngineProcess, python_path

ADMIN_KEY = "rig-admin-key"
HYBRID_MODELS = ("swa", "gdn", "kda", "dsa", "dsv4")
FLAGS = """
    --host 127.0.0.1 --device cpu --dtype float32 --attention-backend torch_native --grammar-backend none
    --sleep-on-idle --skip-server-warmup --page-size 64 --max-total-tokens 4096 --context-length 4096
    --enable-hierarchical-cache --hicache-ratio 4 --hicache-write-policy write_through
    --hicache-storage-prefetch-policy wait_complete --enable-cache-report --enable-metrics
"""
HYBRID_FLAGS = """
    --skip-tokenizer-init --max-total-tokens 8192 --max-running-requests 4 --max-mamba-cache-size 32
    --swa-full-tokens-ratio 0.8
"""
# The shim drafts one token at a time.
SPECULATIVE_FLAGS = """
    --speculative-num-steps 1 --speculative-eagle-topk 1 --speculative-num-draft-tokens 2
    --speculative-ngram-max-bfs-breadth 1
"""


def by_name(**extra_config):
    """The flags that attach kvstore through its plugin."""
    return "--hicache-storage-backend", "kvstore", "--hicache-storage-backend-extra-config", json.dumps(extra_config)


def as_dynamic(**extra_config):
    """The flags that attach kvstore with no plugin."""
    extra_config |= {"backend_name": "kvstore", "module_path": "kvstore_client.sglang", "class_name": "KVStoreBackend"}
    return "--hicache-storage-backend", "dynamic", "--hicache-storage-backend-extra-config", json.dumps(extra_config)


def model_path(model):
    return HOME / "models" / model


def environment(version=None):
    """What any process of the rig needs. `version` names an older SGLang that install.sh fetched."""
    paths = [SHIM]
    if version:
        paths += [HOME / f"sglang-{version}", *([SHIM / "without_plugins"] if version == "0.5.10" else [])]
    return {
        **os.environ,
        "PATH": f"{PYTHON.parent}:{os.environ['PATH']}",
        "PYTHONPATH": python_path(*paths),
        "HF_HUB_OFFLINE": "1",
        "SGLANG_USE_CPU_ENGINE": "1",
        "OMP_NUM_THREADS": "1",
        # More ranks than NUMA nodes need a core list each. Without sgl_kernel nothing is really pinned.
        "SGLANG_CPU_OMP_THREADS_BIND": "0" if version else "|".join("0" * 8),
        "GLOO_SOCKET_IFNAME": "lo",
        "SGLANG_HOST_IP": "127.0.0.1",
    }


class Server(EngineProcess, SGLangApi):
    """`model` names a folder of the rig's models. `flags` override the rig's own; the log goes in `folder`."""

    def __init__(self, model, *flags, folder, env=None, version=None):
        EngineProcess.__init__(self, model, folder)
        SGLangApi.__init__(self, self.url, admin_api_key=ADMIN_KEY)
        self.env = environment(version) | {
            # torch's TCP rendezvous would listen on every interface.
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{self.folder}/rendezvous",
            "SGLANG_RIG_DAMAGE_SWITCH": str(self.folder / "damage"),
            **(env or {}),
        }
        self.command = [PYTHON, "-m", "sglang_cpu_shim", "sglang.launch_server", *FLAGS.split()]
        self.command += ["--model-path", model_path(model), "--port", str(self.port), "--admin-api-key", ADMIN_KEY]
        if model in HYBRID_MODELS:
            self.env |= {"SGLANG_RIG_HYBRID": "1", "SGLANG_MAMBA_CONV_DTYPE": "float32"}
            self.command += HYBRID_FLAGS.split()
        if "--speculative-algorithm" in flags:
            self.env["SGLANG_RIG_SPECULATIVE"] = "1"
            self.command += SPECULATIVE_FLAGS.split()
        if "--attn-dp-size" in flags or "--attn-cp-size" in flags:
            self.env["SGLANG_RIG_PARALLEL"] = "1"
        if "--disaggregation-mode" in flags:
            self.env["PYTHONPATH"] += f":{MOONCAKE}"
            if "decode" in flags and "--disaggregation-decode-enable-radix-cache" not in flags:
                self.command.remove("--enable-hierarchical-cache")  # SGLang refuses it where there is no tree.
        if version == "0.5.10":
            self.command += ["--hicache-io-backend", "direct"]
        self.command += flags

    def probe(self):
        self.call("/flush_cache", {}, admin=True)

    def damaging(self, pool):
        """Meanwhile, the pages of this pool that the server reads from kvstore are corrupted past the checksum."""
        return self._switched_on(pool)

    def holding_writes(self):
        """Meanwhile, the server's writes to kvstore wait."""
        return self._switched_on("hold writes")

    @contextmanager
    def _switched_on(self, fault):
        switch = self.folder / "damage"
        switch.write_text(fault)
        try:
            yield
        finally:
            switch.unlink()
