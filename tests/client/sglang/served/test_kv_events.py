"""NVIDIA Dynamo's real router follows the KV events of a real SGLang server."""

import itertools
import json

import pytest

from tests import dynamo_rig
from tests.client.sglang.served.checks import server
from tests.dynamo_rig.router import routing
from tests.support import needs, wait_until
from tests.support.engines import CACHED_TOKENS, random_prompt, serving
from tests.support.pages import KIB, chain, get, put

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(1800)]
exhaustive = pytest.mark.exhaustive
PAGE_TOKENS = 64
PAGES = CACHED_TOKENS // PAGE_TOKENS
HOLDER, OTHER = 1, 2
# Dynamo counts the medium EXTERNAL as its disk tier.
ONLY_IN_KVSTORE = {"device": 0, "host_pinned": 0, "disk": PAGES}
NOWHERE = {"device": 0, "host_pinned": 0, "disk": 0}


@pytest.fixture
def router(cluster):
    needs(dynamo_rig.is_installed(), dynamo_rig.HOW_TO_RUN)
    with routing(cluster.folder) as router:
        yield router


def publishing(events_url):
    config = {"publisher": "zmq", "endpoint": events_url, "bind": True, "format": "dynamo"}
    return "--kv-events-config", json.dumps(config)


def add_workers(cluster, router, holder, events_url):
    """The other worker holds nothing, so it needs no server."""
    port = cluster.reserve_port()
    router.add_worker(OTHER, f"http://127.0.0.1:{port}", f"tcp://127.0.0.1:{port}", PAGE_TOKENS)
    router.add_worker(HOLDER, holder.url, events_url, PAGE_TOKENS)
    # ZeroMQ drops the events that are published before a subscription arrives.
    catch_up(router, holder)


def catch_up(router, holder):
    """Events come in order, so a router that knows of a new prompt has heard all that came before it."""
    prompts = []

    def knows_of_one():
        prompts.append(random_prompt(PAGE_TOKENS))
        holder.prefill(prompts[-1])
        return any(router.pages(HOLDER, prompt)["device"] for prompt in prompts)

    wait_until(knows_of_one, timeout_s=120)


def leave_only_in_kvstore(router, holder, prompt):
    """A flush empties SGLang's own tiers. The router then forgets all tiers, so kvstore must repeat its events."""
    holder.flush()
    catch_up(router, holder)
    wait_until(lambda: router.pages(HOLDER, prompt) == ONLY_IN_KVSTORE)


def crowd_out(cluster, is_done):
    """Another client fills the node with pages that it reads again, while the engine gets no request."""
    client, rounds = cluster.client("another model"), itertools.count()

    def write_more():
        put(client, keys := chain(next(rounds), 4), 256 * KIB)
        get(client, keys, 256 * KIB)
        return is_done()

    wait_until(write_more, timeout_s=120)


@pytest.mark.parametrize(
    "model, flags",
    [
        pytest.param("tiny-mha", (), id="dense"),
        pytest.param("tiny-mha", ("--tp-size", "2"), id="tp2", marks=exhaustive),
        pytest.param("tiny-mla", ("--tp-size", "2"), id="mla-tp2", marks=exhaustive),
        pytest.param("gdn", (), id="recurrent", marks=exhaustive),
    ],
)
def test_dynamo_prefers_the_worker_whose_host_holds_a_prefix_until_it_is_evicted(cluster, router, model, flags):
    cluster.start("64MB")
    events_url = f"tcp://127.0.0.1:{cluster.reserve_port()}"
    with serving(server(cluster, model, *flags, *publishing(events_url), kv_events=True)) as (holder,):
        assert "only pages that this engine has written or read since it started, and only at PP 1" in holder.log()
        add_workers(cluster, router, holder, events_url)
        prompt = random_prompt(CACHED_TOKENS)
        assert router.picks(prompt) == {HOLDER, OTHER}

        holder.prefill(prompt)
        leave_only_in_kvstore(router, holder, prompt)
        assert router.picks(prompt) == {HOLDER}
        assert holder.generate(prompt).cached_tokens == {"device": 0, "host": 0, "storage": CACHED_TOKENS}

        leave_only_in_kvstore(router, holder, prompt)
        crowd_out(cluster, lambda: router.pages(HOLDER, prompt) == NOWHERE)
        assert router.picks(prompt) == {HOLDER, OTHER}
        assert not any(holder.generate(prompt).cached_tokens.values())

        # That request has stored the pages again.
        leave_only_in_kvstore(router, holder, prompt)


@exhaustive
@pytest.mark.parametrize(
    "flags, message",
    [
        pytest.param(("--pp-size", "2"), "kv_events cannot work with --pp-size 2", id="pp2"),
        pytest.param((), "configure a publisher with --kv-events-config", id="no-publisher"),
    ],
)
def test_a_server_that_cannot_publish_says_why_and_does_not_start(cluster, flags, message):
    cluster.start("16MB")
    refused = server(cluster, "tiny-mha", *flags, kv_events=True)
    with pytest.raises(RuntimeError, match="did not start"), serving(refused):
        pass
    assert message in refused.log()
