"""What cannot work ends the start with its cause. Each case takes a start of its own."""

import pytest

from tests.client.vllm.served.checks import server, verify
from tests.support.engines import serving
from tests.vllm_rig.server import Server

pytestmark = [pytest.mark.vllm, pytest.mark.exhaustive, pytest.mark.timeout(1200)]


@pytest.mark.parametrize(
    ("flags", "options", "words"),
    [
        pytest.param((), {"attach_timeout_s": 0.5}, "no metadata service answers at", id="no cluster"),
        pytest.param(
            ("-tp", "2"), {"attach_timeout_s": 0.5}, "no metadata service answers at", id="no cluster at TP 2"
        ),
        pytest.param((), {"wieghts_tag": "x"}, "did you mean weights_tag", id="a misspelt setting"),
        pytest.param(("--prefix-caching-hash-algo", "xxhash"), {}, "seeds its keys at random", id="a random seed"),
    ],
)
def test_the_start_fails_with_the_cause_and_leaves_no_host_tier(cluster, flags, options, words):
    served = server(cluster, "tiny-gqa", *flags, **options)
    served.start()
    cluster.callback(served.stop)
    assert served.process.wait(600) != 0
    assert words in served.log()
    assert not served.host_tier_files()


def test_verify_says_what_a_server_lacks(cluster):
    plain = Server("tiny-gqa", folder=cluster.folder)
    locked = server(cluster, "tiny-gqa", attach="background", env={"VLLM_SERVER_DEV_MODE": "0"})
    with serving(plain, locked):
        assert "kvstore is not attached" in verify(plain).stdout
        assert "VLLM_SERVER_DEV_MODE=1" in verify(locked).stderr
