"""The shipped units and config files under a real systemd, with this virtual environment as /opt/kvstore."""

import contextlib
import pwd
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from kvstore_client import Client
from kvstore_proto.host.procfs import read_counters
from kvstore_proto.settings.sizes import MIB
from tests.support import CHECKOUT, wait_until
from tests.support.cluster import Process
from tests.support.pages import chain, get, put
from tests.vm import kernel

pytestmark = pytest.mark.vm
META, KEEPER, NODE = UNITS = "kvstore-meta", "kvstore-keeper", "kvstore-node"
UNITS_FOLDER = Path("/etc/systemd/system")
URL = "tcp://127.0.0.1:5000"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def show(unit, name):
    return run("systemctl", "show", "--value", "--property", name, unit)


def pid_of(unit):
    return int(show(unit, "MainPID"))


def override(unit, *lines):
    (folder := UNITS_FOLDER / f"{unit}.service.d").mkdir(exist_ok=True)
    (folder / "test.conf").write_text("\n".join(["[Service]", *lines, ""]))


@pytest.fixture(scope="module")
def installed():
    with contextlib.ExitStack() as undo:
        run("useradd", "--system", "--user-group", "kvstore")
        undo.callback(run, "userdel", "kvstore")
        Path("/opt").mkdir(exist_ok=True)
        Path("/opt/kvstore").symlink_to(sys.prefix)
        undo.callback(Path("/opt/kvstore").unlink)
        Path("/etc/kvstore").mkdir()
        for folder in ("/etc/kvstore", "/run/kvstore", "/var/lib/kvstore"):
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
        for name in ("meta.json", "node.json"):
            shutil.copy(CHECKOUT / "configs" / name, "/etc/kvstore")
        undo.callback(run, "systemctl", "daemon-reload")
        for unit in UNITS:
            undo.callback(Path(shutil.copy(CHECKOUT / f"configs/systemd/{unit}.service", UNITS_FOLDER)).unlink)
        run("systemctl", "daemon-reload")
        yield


@pytest.fixture(autouse=True)
def stopped_afterwards(installed):
    yield
    run("systemctl", "stop", *UNITS)
    run("systemctl", "reset-failed", "kvstore-*")
    if overrides := list(UNITS_FOLDER.glob("kvstore-*.service.d")):
        for folder in overrides:
            shutil.rmtree(folder)
        run("systemctl", "daemon-reload")


@pytest.fixture
def await_line(tmp_path):
    """One reader follows the journal, since starting a program for each look would starve the emulated CPUs."""
    command = ["journalctl", "--follow", "--no-tail", "--output=cat", f"--since=@{time.time():.6f}"]
    journal = Process(command, tmp_path / "journal").spawn()
    yield lambda text: wait_until(lambda: text in journal.log() or time.sleep(0.2), 120)
    journal.kill()
    print(journal.log())


def test_the_units_start_a_cluster_restart_each_daemon_with_the_pages_kept_and_stop(await_line):
    free_huge_bytes, keys = kernel.free_huge_bytes(), chain("kept", 16)
    run("systemctl", "start", META, NODE)  # The node's unit brings its keeper.
    await_line("registered with")
    assert {psutil.Process(pid_of(unit)).uids().real for unit in UNITS} == {pwd.getpwnam("kvstore").pw_uid}
    donated = kernel.resident_bytes(pid_of(KEEPER))
    assert donated.total() == pytest.approx(psutil.virtual_memory().total / 10, abs=2 * MIB)
    small_bytes = donated.total() - sum(free_huge_bytes)
    assert read_counters(Path(f"/proc/{pid_of(KEEPER)}/status"))["VmLck"] == small_bytes > 8 * MIB

    with Client(URL, "systemd", protocol="shm", lookup_timeout_s=10, attach_timeout_s=30) as client:
        wait_until(lambda: all(put(client, keys)))

        psutil.Process(pid_of(META)).kill()
        run("systemctl", "restart", KEEPER)
        await_line("adopted the node's memory")

        run("systemctl", "restart", NODE)
        await_line("got 16 parts back")
        wait_until(lambda: all(get(client, keys)) or time.sleep(0.2), 120)
        assert show(META, "NRestarts") == "1"

    run("systemctl", "stop", *UNITS)
    assert [(show(unit, "ActiveState"), show(unit, "Result")) for unit in UNITS] == [("inactive", "success")] * 3
    wait_until(lambda: kernel.free_huge_bytes() == free_huge_bytes)


def test_memory_that_can_never_be_had_is_asked_for_only_once(await_line):
    override(KEEPER, "Environment=KVSTORE_DRAM_SIZE=1TB")
    override(META, "Environment=KVSTORE_MEMORY_LIMIT=1TB")
    run("systemctl", "daemon-reload")
    run("systemctl", "start", KEEPER, META)
    for unit, refusal in [(KEEPER, "cannot donate 1 TiB"), (META, "memory_limit is 1 TiB")]:
        await_line(refusal)
        await_line(f"{unit}.service: Failed with result")
        # One that is to start again is "activating" meanwhile.
        assert (show(unit, "ActiveState"), show(unit, "NRestarts")) == ("failed", "0")


def test_a_donation_that_does_not_fit_yet_is_tried_until_it_does(await_line):
    with open("/dev/shm/kvstore-test-ballast", "wb") as ballast:
        Path(ballast.name).unlink()
        override(KEEPER, "Slice=kvstore.slice", "Environment=KVSTORE_DRAM_SIZE=64MB KVSTORE_HUGE_PAGES=off")
        run("systemctl", "daemon-reload")
        run("systemctl", "set-property", "--runtime", "kvstore.slice", "MemoryMax=256M")
        try:
            # The memory stays charged to the slice for as long as the file is open here.
            fill = ["fallocate", "--length=160M", f"/proc/{psutil.Process().pid}/fd/{ballast.fileno()}"]
            run("systemd-run", "--quiet", "--scope", "--slice=kvstore.slice", *fill)
            run("systemctl", "start", KEEPER)
            await_line("cannot donate 64 MiB")
            ballast.close()
            await_line("ready on")
            assert show(KEEPER, "NRestarts") != "0"
            assert kernel.counters("/sys/fs/cgroup/kvstore.slice/memory.events")["oom_kill"] == 0
        finally:
            run("systemctl", "stop", "kvstore.slice")
            run("systemctl", "revert", "kvstore.slice")
