"""The past releases that today's code must work with, and how to run their programs.

`scripts/install-releases` installs each one from the repository's history, into a virtual environment of its own.
"""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from kvstore_client import KVStoreError
from tests.support import CHECKOUT, needs

# To test against another release, add its commit here.
RELEASED_COMMITS = ["70896e6"]

_TIMEOUT_S = 100


class Release(NamedTuple):
    name: str
    bin_dir: Path

    def __str__(self):
        return self.name

    def program(self, name):
        """The command that runs one of its programs. The kernel kills the program if the tests die first."""
        return ["setpriv", "--pdeathsig=KILL", "env", "-u", "PYTHONPATH", str(self.bin_dir / name)]

    def script(self, name):
        """The command that runs a script of this folder under this release's Python."""
        return [*self.program("python"), "-I", str(Path(__file__).with_name(name))]

    def daemon(self, cluster, role, **settings):
        """Not yet started."""
        return cluster.daemon(role, program=self.program(f"kvstore-{role}"), **settings)

    def kvstore(self, *arguments, cluster=None, status=0):
        """Runs `kvstore ... --json`, and returns what it printed."""
        shared = {"meta_service_url": cluster.url, **cluster.common} if cluster else {}
        variables = {f"KVSTORE_{key.upper()}": value for key, value in shared.items()}
        return json.loads(output_of([*self.program("kvstore"), *map(str, arguments), "--json"], variables, status))


TODAY = Release("today", Path(sys.executable).parent)
PAST = [Release(commit, CHECKOUT / f".venv-{commit}/bin") for commit in RELEASED_COMMITS]
EVERY = [*PAST, TODAY]


def needs_past_releases():
    needs(shutil.which("git"), "install git: apt-get install git")
    for release in PAST:
        lookup = subprocess.run(["git", "-C", CHECKOUT, "cat-file", "-e", release.name], capture_output=True)
        needs(lookup.returncode == 0, f"{release} is not in this history: use a clone, and run git fetch --unshallow")
        needs((release.bin_dir / "kvstore").exists(), f"install release {release}: scripts/install-releases")


def for_every_release(function):
    """Calls them all at once, because most of a command's time goes to starting Python."""
    with ThreadPoolExecutor() as threads:
        return dict(zip(EVERY, threads.map(function, EVERY)))


def output_of(command, variables=None, status=0):
    environment = os.environ | (variables or {})
    run = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, timeout=_TIMEOUT_S
    )
    assert run.returncode == status, run.stdout + run.stderr
    return run.stdout


def start(cluster, service, node, dram_size="2MB", node_settings=None, **service_settings):
    """Starts one release's service and one release's node."""
    cluster.meta = service.daemon(cluster, "meta", **service_settings).spawn()
    started = node.daemon(cluster, "node", dram_size=dram_size, **node_settings or {}).spawn()
    cluster.meta.await_ready()
    cluster.await_nodes([started.await_ready()])
    return cluster


class ClientProcess(contextlib.AbstractContextManager):
    """A process that holds clients of one release. `client_process.py` is the other end."""

    def __init__(self, release):
        self.popen = subprocess.Popen(
            release.script("client_process.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __exit__(self, *_):
        with self.popen:
            self.popen.kill()

    def call(self, *request):
        pickle.dump(request, self.popen.stdin)
        self.popen.stdin.flush()
        error, result = pickle.load(self.popen.stdout)
        if error:
            raise KVStoreError(error)
        return result

    def client(self, cluster, namespace, **settings):
        """Closed with the cluster, if not before."""
        settings = {"meta_service_url": cluster.url, "namespace": namespace, **cluster.client_settings(**settings)}
        client = RemoteClient(self, self.call("open", settings))
        cluster.callback(client.close)
        return client


class RemoteClient(NamedTuple):
    """Has the methods of `Client`, so that `tests.support.pages` can check the bytes that it reads."""

    process: ClientProcess
    number: int

    def lookup(self, keys):
        return self._call("lookup", keys)[0]

    def put(self, keys, pages, prefix=()):
        return self._call("put", keys, pages, prefix)[0]

    def get(self, keys, pages):
        got, (_, filled) = self._call("get", keys, pages)
        for page, content in zip(pages, filled):
            page[:] = content
        return got

    def clear(self):
        self._call("clear")

    def close(self):
        self._call("close")

    def _call(self, method, *arguments):
        return self.process.call(method, self.number, *arguments)
