"""The README's commands, with only the addresses, the size and the rig's flags for a CPU changed."""

import re
import shlex

import pytest

from tests.sglang_rig import PYTHON
from tests.sglang_rig.server import ADMIN_KEY, Server
from tests.support import CHECKOUT, wait_until
from tests.support.cluster import kvstore
from tests.support.engines import CACHED_TOKENS, is_same, serving, write_new_prompt

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(1200)]
README = (CHECKOUT / "README.md").read_text().replace("\\\n", "")


def test_a_restarted_server_reads_a_prompt_back_and_verify_passes(cluster):
    def command(start):
        line = re.search(f"^{start}(.*)", README, re.M)[1]
        return shlex.split(line.replace("tcp://127.0.0.1:5000", cluster.url).replace("8GB", "256MB"), comments=True)

    def server():
        return Server("tiny-mha", *command("python -m sglang.launch_server --model-path MODEL"), folder=cluster.folder)

    addresses = ["--meta-service-url", cluster.url, "--metrics-url", "off"]
    up = cluster.spawn([PYTHON.parent / "kvstore", "up", *command("kvstore up"), *addresses])
    wait_until(lambda: "Ctrl-C" in up.log(), 120)
    with serving(server()) as (first,):
        prompt, cold = write_new_prompt(first)
    with serving(server()) as (restarted,):
        warm = restarted.generate(prompt)
        assert warm.cached_tokens["storage"] == CACHED_TOKENS and is_same(warm, cold)
        flags = [*command("kvstore verify"), "--url", restarted.url, "--yes"]
        verified = kvstore("verify", *flags, env={"SGLANG_ADMIN_API_KEY": ADMIN_KEY}, timeout_s=600)
        assert verified.returncode == 0 and "PASS" in verified.stdout, verified.stdout + verified.stderr
