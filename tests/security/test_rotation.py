"""The token changes while the cluster serves, at a different moment on each host."""

import contextlib
import itertools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvstore_client import KVStoreError
from kvstore_client.core.nodes import PROBE
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.net import control
from kvstore_proto.settings import Address, Settings, Tokens
from tests.compatibility.releases import PAST, ClientProcess, needs_past_releases
from tests.faults.test_links import HEAD, chat_under_head, odd_size
from tests.support import raw, wait_until
from tests.support.pages import chain, get, put

pytestmark = pytest.mark.slow

OLD, NEW = "the old token, which is\nwrapped==", "the new token"
ACCEPT_BOTH, SWITCH, RETIRE = f"{OLD}\naccept: {NEW}\n", f"{NEW}\naccept: {OLD}\n", f"{NEW}\n"
CHANGED = "the tokens have changed"


class Secret:
    """A file that changes as a mounted Secret does: a link to its folder is swapped."""

    def __init__(self, folder):
        self._folder, self._versions = folder, itertools.count()
        self.path = folder / "token"
        self.swap(OLD + "\n")
        self.path.symlink_to("..data/token")

    def swap(self, content):
        (version := self._folder / f"..{next(self._versions)}").mkdir(parents=True)
        (version / "token").write_text(content)
        (link := self._folder / "..next").symlink_to(version.name)
        link.replace(self._folder / "..data")


def swap(secret, content, *logs):
    """Waits until each log shows the change."""
    before = [log().count(CHANGED) for log in logs]
    secret.swap(content)
    wait_until(lambda: all(log().count(CHANGED) > count for log, count in zip(logs, before)))


@contextlib.contextmanager
def under_load(client, name):
    """Fails if any call does."""
    is_over, kept = threading.Event(), chain(name, 8)
    assert all(put(client, kept, 64))

    def call_once(turn):
        keys = chain(f"{name}{turn}", 2)
        assert all(put(client, keys, 64)) and client.lookup(kept) == 8 and all(get(client, kept + keys, 64))

    def run():
        for turn in itertools.count():
            is_last = is_over.wait(0.002)
            call_once(turn)
            if is_last:
                return

    with ThreadPoolExecutor() as threads:
        running = threads.submit(run)
        try:
            yield
        finally:
            is_over.set()
        running.result()


def test_no_call_fails_during_a_rotation_and_the_old_token_then_opens_nothing(cluster, caplog):
    needs_past_releases()
    caplog.set_level(logging.INFO, "kvstore")
    secrets = [Secret(cluster.folder / host) for host in ("service's host", "engine's host")]
    cluster.start(token_file=secrets[0].path)
    node = cluster.add_node("64MB", token_file=secrets[1].path)
    hosts = list(zip(secrets, [[cluster.meta.log], [node.log, lambda: caplog.text]]))
    client = cluster.client(protocol="tcp", token_file=secrets[1].path)
    released = cluster.enter_context(ClientProcess(PAST[0]))
    old_engine = released.client(cluster, "test", protocol="tcp", token_file=str(secrets[1].path))

    old_settings = Settings(meta_service_url=cluster.url, token=OLD)
    (info,) = raw.admin.nodes(old_settings)
    to_service = cluster.enter_context(control.connect(Address.parse(cluster.url), OLD.encode(), raw.deadline())[0])
    to_node = raw.Transports(raw.only("tcp"), Tokens(old_settings)).connect(info, raw.deadline())
    switching = Tokens(old_settings)
    renewed = raw.Transports(raw.only("tcp"), switching).connect(info, raw.deadline())
    cluster.callback(to_node.close)
    cluster.callback(renewed.close)

    with under_load(client, "a"), under_load(client, "b"):
        with under_load(old_engine, "c"):
            for content, order in [(ACCEPT_BOTH, hosts), (SWITCH, hosts[::-1])]:
                for secret, logs in order:
                    swap(secret, content, *logs)
        restarted_engine = released.client(cluster, "test", protocol="tcp", token=NEW)
        with under_load(restarted_engine, "d"):
            for secret, logs in hosts:
                swap(secret, RETIRE, *logs)
    assert node.log().count("registered with") == 1 and "is gone" not in cluster.meta.log()

    with pytest.raises(ConnectionError):
        raw.ask_meta(to_service, pb.Request(clear=pb.Clear()))
    with pytest.raises(RefusedError, match="has been retired"):
        to_node.ask(PROBE, raw.deadline())
    with pytest.raises(KVStoreError, match="the token is not"):
        cluster.client(token=OLD)
    assert old_engine.lookup(chain("a", 8)) == 0 and client.lookup(chain("a", 8)) == 8
    switching.follow(Settings(token=NEW))
    switching.refresh(lambda _: None)
    assert renewed.ask(PROBE, raw.deadline()) == {}
    assert not any(token in log() for token in (*OLD.split("\n"), NEW) for _, logs in hosts for log in logs)


def test_a_node_pulls_and_registers_again_with_the_new_token(cluster):
    secret = Secret(cluster.folder / "secret")
    cluster.common["token_file"] = secret.path
    cluster.start("16MB", "16MB")
    cluster.meta.kill()
    swap(secret, NEW, *(node.log for node in cluster.nodes))
    cluster.meta.start()
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 2)
    client = cluster.client()
    assert all(put(client, HEAD, odd_size))
    chat_under_head(client)
    cluster.await_stats(lambda stats: stats["parts"] == stats["pages"] + len(HEAD))


def test_commands_and_calls_go_on_while_the_file_is_missing_or_hangs(cluster):
    secret = Secret(cluster.folder / "secret")
    cluster.common["token_file"] = secret.path
    assert cluster.start("1MB").stats()["nodes"]
    secret.path.unlink()
    assert cluster.stats()["nodes"]
    secret.path.write_text(OLD)
    cluster.run_script(f"""
import os, signal
from tests.support import wait_until
path = {str(secret.path)!r}
client = Client(url, protocol="tcp", token_file=path, lookup_timeout_s=10)
os.unlink(path)
os.mkfifo(path)  # Opening it waits for ever, as on a mount whose server has gone.
if not os.fork():  # A forked child opens all of its connections afresh.
    signal.alarm(60)
    wait_until(lambda: all(pages.put(client, ["k"])))
    os._exit(0)
assert os.wait()[1] == 0 and all(pages.get(client, ["k"]))
""")
