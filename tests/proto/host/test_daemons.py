import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvstore_proto.host.daemons import Daemon


def start_meta(tmp_path, **settings):
    settings = {"meta_service_url": "tcp://127.0.0.1:0", "metrics_url": None, "state_dir": tmp_path, **settings}
    return Daemon("meta", settings, stderr=subprocess.STDOUT)


def test_a_daemon_outlives_the_thread_that_asked_for_it(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        daemon = thread.submit(start_meta, tmp_path).result()
    try:
        assert daemon.wait_until_ready(100) is None
        assert daemon.url.startswith("tcp://127.0.0.1:") and daemon.process.poll() is None
    finally:
        daemon.stop()
    assert daemon.wait_until_ended() == "it ended with status 0"


def test_a_refusal_is_returned_without_the_daemons_name(tmp_path):
    assert start_meta(tmp_path, eviction_policy="best").wait_until_ready(100).startswith("eviction_policy: 'best'")


def test_a_daemon_that_prints_nothing_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("kvstore_proto.host.daemons._STOP_TIMEOUT_S", 0.1)
    daemon = start_meta(tmp_path)
    daemon.process.send_signal(signal.SIGSTOP)
    assert daemon.wait_until_ready(0.1) == "it was not ready and said nothing for 0.1 s"
    assert daemon.wait_until_ended() == f"it ended with status {-signal.SIGKILL}"


def test_a_failure_to_start_the_process_is_raised_to_the_caller(tmp_path):
    with pytest.raises(FileNotFoundError):
        Daemon("meta", {}, cwd=tmp_path / "absent")
