"""What the tests of served models share."""

import json

from tests.support.cluster import kvstore
from tests.support.engines import is_same, read_from_storage
from tests.vllm_rig.server import Server, attached

NAME = ("--served-model-name", "tiny")


def server(cluster, model, *flags, env=None, **extra_config):
    """One that uses this cluster. It is not yet started."""
    attachment = attached(meta_service_url=cluster.url, lookup_timeout_s=5, **extra_config)
    return Server(model, *NAME, *attachment, *flags, folder=cluster.folder, env=env)


def tokens_from_storage(reader, prompt, cold):
    """How many came from kvstore. The answer must be the cold one in any case."""
    answer = read_from_storage(reader, prompt)
    assert is_same(answer, cold)
    return answer.cached_tokens["storage"]


def logprobs_of(served, prompt, max_tokens=4, **options):
    """Unlike `generate`, it can be called while the server has other traffic."""
    body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True, "logprobs": 0, **options}
    return json.loads(served.post("/v1/completions", **body))["choices"][0]["logprobs"]["token_logprobs"]


def verify(served, *flags):
    return kvstore("verify", "--url", served.url, "--yes", *flags, timeout_s=600)


def why(cluster, *flags):
    """What it says of the namespace that has the most of the prompt."""
    run = cluster.command("why", "--json", *flags)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)["namespaces"][0]


def settled_stats(cluster):
    """Engines report what they fetched once a second."""
    return cluster.await_stats(lambda stats: not stats["found_not_fetched_pages"])
