"""A real server's time to first token with kvstore off, missing and hitting. It needs that engine's test rig.

python -m benchmarks.first_token sglang | vllm
"""

import statistics
import sys
from collections import defaultdict

from tests.sglang_rig import server as sglang
from tests.support.cluster import Cluster
from tests.support.engines import random_prompt, serving
from tests.vllm_rig import server as vllm

CACHED_TOKENS, ROUNDS = 1024, 5
ENGINES = {
    "sglang": (sglang.Server, lambda url: sglang.by_name(meta_service_url=url)),
    "vllm": (vllm.Server, lambda url: vllm.attached(meta_service_url=url, cpu_bytes_to_use="256MB")),
}


def measure(cluster, server, attachment):
    """SmolLM2-135M on the CPU, with a prompt of 1,032 tokens. The first round only warms up."""
    flags = attachment(cluster.start("2GB").url)
    times = defaultdict(list)
    with serving(*(server("smollm2", *its_flags, folder=cluster.folder) for its_flags in ((), flags))) as servers:
        for _ in range(1 + ROUNDS):
            prompt = random_prompt(CACHED_TOKENS)
            for state, served in {"off": servers[0], "missing": servers[1], "hitting": servers[1]}.items():
                answer = served.generate(prompt)
                assert answer.cached_tokens["storage"] == (CACHED_TOKENS if state == "hitting" else 0)
                times[state].append(answer.first_token_s * 1e3)
                served.flush()
    off_ms = statistics.median(times["off"][1:])
    for state, (_, *samples) in times.items():
        median_ms, spread = statistics.median(samples), f"{min(samples):.0f} to {max(samples):.0f}"
        print(f"kvstore {state}: {median_ms:.0f} ms ({spread}), {median_ms / off_ms:.2f} of off")


if __name__ == "__main__":
    if sys.argv[-1] not in ENGINES:
        sys.exit(__doc__)
    with Cluster() as cluster:
        measure(cluster, *ENGINES[sys.argv[-1]])
