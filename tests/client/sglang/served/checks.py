"""What every served model must pass."""

import json

from tests.sglang_rig.server import ADMIN_KEY, Server, by_name, random_prompt
from tests.support.cluster import kvstore

CACHED_TOKENS = 1024
TOLERANCE = 1e-4


def server(cluster, model, *flags, attach=by_name, version=None, **settings):
    """One that uses this cluster. It is not yet started."""
    attachment = attach(meta_service_url=cluster.url, lookup_timeout_s=5, **settings)
    return Server(model, *flags, *attachment, folder=cluster.folder, version=version)


def write_new_prompt(writer):
    """The prompt and its cold answer. All of it is in kvstore on return."""
    prompt = random_prompt(CACHED_TOKENS)
    cold = writer.generate(prompt)
    assert not any(cold.cached_tokens.values())
    writer.flush()
    return prompt, cold


def read_from_storage(reader, prompt):
    """A flush leaves bytes in place, so another prompt first dirties the very slots that this one will get."""
    reader.flush()
    reader.prefill(random_prompt(CACHED_TOKENS))
    reader.flush()
    return reader.generate(prompt)


def is_same(answer, cold):
    return answer.tokens == cold.tokens and answer.drift_from(cold) <= TOLERANCE


def check_sharing(writer, reader):
    prompt, cold = write_new_prompt(writer)
    warm = read_from_storage(reader, prompt)
    assert warm.cached_tokens == {"device": 0, "host": 0, "storage": CACHED_TOKENS}
    assert is_same(warm, cold)
    return prompt, cold


def check_damage_shows(reader, prompt, cold, pool):
    """The check above can fail: pages corrupted past the checksum give another answer."""
    with reader.damaging(pool):
        damaged = read_from_storage(reader, prompt)
    assert damaged.cached_tokens["storage"] == CACHED_TOKENS
    assert not is_same(damaged, cold)


def check_verify(served, damaged_pool):
    def verify(*flags):
        return kvstore("verify", "--url", served.url, *flags, env={"SGLANG_ADMIN_API_KEY": ADMIN_KEY}, timeout_s=600)

    assert "--yes" in verify().stderr
    passing = verify("--yes", "--json")
    assert passing.returncode == 0, passing.stdout + passing.stderr
    assert [run["not_reached"] for run in json.loads(passing.stdout)["runs"]] == [None] * 4
    with served.damaging(damaged_pool):
        failing = verify("--yes")
    assert failing.returncode == 1
    assert "FAIL: the answer from L3 differs" in failing.stdout
