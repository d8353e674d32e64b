"""What every served model must pass."""

import json

from tests.sglang_rig.server import ADMIN_KEY, Server, by_name
from tests.support.cluster import kvstore


def server(cluster, model, *flags, attach=by_name, version=None, **settings):
    """One that uses this cluster. It is not yet started."""
    attachment = attach(meta_service_url=cluster.url, lookup_timeout_s=5, **settings)
    return Server(model, *flags, *attachment, folder=cluster.folder, version=version)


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
