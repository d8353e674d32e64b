"""The node that a rank starts for itself when SGLang's extra config has a `dram_size`."""

import atexit
import contextlib
import logging
import os
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import IO

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.daemons import ending_with_us
from kvstore_proto.host.siblings import Siblings
from kvstore_proto.settings import BackendSettings, NodeSettings
from kvstore_proto.settings.layers import VARIABLE_PREFIX

log = logging.getLogger("kvstore")

_NODE_MODULE = "kvstore_server.node.main"
_SILENCE_LIMIT_S = 120  # A node reports progress every few seconds while it takes its memory.
_STOP_LIMIT_S = 5
_FIRST_RESTART_DELAY_S, _LONGEST_RESTART_DELAY_S = 1.0, 60.0

_lock = threading.Lock()
_node: "_RankNode | None" = None


def ensure_rank_node(
    settings: BackendSettings, *, ranks_on_host: int, host_pool_bytes: int, later_pool_bytes: int = 0
) -> None:
    """Returns once this process has a node that serves, or at once without a `dram_size`.

    `host_pool_bytes` are the host pools that this rank has taken, and `later_pool_bytes` those that every rank takes
    after it has attached. Raises the node's refusal.
    """
    global _node
    if settings.dram_size is None:
        return
    wanted = _node_environment(settings)
    with _lock:
        if _node is not None and _node.is_supervised():
            if _node.settings != wanted:
                log.warning("this rank's node keeps the settings that it started with: restart SGLang to change them")
            return
        ranks = max(ranks_on_host, 1)
        to_come_bytes = pools_to_come_bytes(ranks, host_pool_bytes) + ranks * later_pool_bytes
        _node = _RankNode(wanted, Siblings(os.getppid() or os.getpid(), ranks, to_come_bytes))
        _node.wait_until_ready()


def pools_to_come_bytes(ranks_on_host: int, host_pool_bytes: int, proc: Path = Path("/proc")) -> int:
    """How much of their host pools the other ranks have yet to take.

    Ranks are alike and share a parent, so each lacks as much as it is smaller than this one, up to a whole pool.
    Counting every pool in full would refuse donations that fit: ranks usually take theirs at the same moment.
    """
    me = _process(proc / "self")
    if me is None:
        return (ranks_on_host - 1) * host_pool_bytes
    my_pid = (proc / "self").resolve().name
    others = (_process(path) for path in proc.glob("[0-9]*") if path.name != my_pid)
    sizes = sorted((other[1] for other in others if other and other[0] == me[0]), reverse=True)[: ranks_on_host - 1]
    not_started = ranks_on_host - 1 - len(sizes)
    return not_started * host_pool_bytes + sum(min(max(me[1] - size, 0), host_pool_bytes) for size in sizes)


def _process(folder: Path) -> tuple[tuple[str, str], int] | None:
    """A process's name and parent, and the bytes that it holds."""
    try:
        lines = (folder / "status").read_text(errors="replace").splitlines()
    except OSError:
        return None
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    held_kib = sum(int(status.get(name, "0").split()[0]) for name in ("RssAnon", "RssShmem", "HugetlbPages"))
    return (status["Name"], status["PPid"]), held_kib * 1024


def _node_environment(settings: BackendSettings) -> dict[str, str]:
    """The node's settings as variables, which keeps the token off its command line."""
    values = settings.model_dump(mode="json", include=set(NodeSettings.model_fields), exclude_none=True)
    if settings.token is not None:
        values["token"] = settings.token.get_secret_value()
    return {VARIABLE_PREFIX + key.upper(): str(value) for key, value in values.items()}


class _RankNode:
    """Once the node has served, it is started again whenever it ends, until this process does."""

    def __init__(self, settings: dict[str, str], siblings: Siblings) -> None:
        self.settings = settings
        self._owner_pid = os.getpid()
        self._process: subprocess.Popen[str] | None = None
        self._has_served = False
        self._is_stopped = threading.Event()
        self._outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None for ready, else why not.
        self._lines_heard = 0
        threading.Thread(target=self._supervise, args=(siblings,), name="kvstore-rank-node", daemon=True).start()
        atexit.register(self._stop)

    def is_supervised(self) -> bool:
        return self._owner_pid == os.getpid() and not self._is_stopped.is_set()

    def wait_until_ready(self) -> None:
        while True:
            heard_before = self._lines_heard
            try:
                refusal = self._outcome.get(timeout=_SILENCE_LIMIT_S)
                break
            except queue.Empty:
                if self._lines_heard == heard_before:
                    refusal = f"it was not ready and said nothing for {_SILENCE_LIMIT_S} s"
                    break
        if refusal is not None:
            self._stop()
            raise KVStoreError(f"the node for this rank's dram_size did not start: {refusal}")

    def _supervise(self, siblings: Siblings) -> None:
        """One thread starts every child, since the kernel kills a child when the *thread* that started it ends."""
        why_ended = self._run(siblings)
        if not self._has_served:
            self._outcome.put(why_ended)
            return
        delay_s = _FIRST_RESTART_DELAY_S
        while not self._is_stopped.is_set():
            log.warning("this rank's node is down, and starts again, empty, in %.0f s: %s", delay_s, why_ended)
            if self._is_stopped.wait(delay_s):
                return
            started_at = time.monotonic()
            # By now the other ranks have taken their pools, and the host's figures show it.
            why_ended = self._run(siblings._replace(pools_to_come_bytes=0))
            has_lasted = time.monotonic() - started_at > _LONGEST_RESTART_DELAY_S
            delay_s = _FIRST_RESTART_DELAY_S if has_lasted else min(2 * delay_s, _LONGEST_RESTART_DELAY_S)

    def _run(self, siblings: Siblings) -> str:
        """Runs a node until it ends, and returns why it did."""
        # Other KVSTORE_ variables are meant for a daemon started by hand: every rank would want its metrics port.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}
        try:
            self._process = subprocess.Popen(
                ending_with_us(_NODE_MODULE),
                env=inherited | self.settings | siblings.as_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the engine, which may still write while it drains.
            )
        except OSError as error:
            return str(error)
        with self._process as process:
            assert process.stdout is not None
            refusal = self._relay(process.stdout)
        return refusal or f"it ended with status {process.returncode}"

    def _relay(self, output: IO[str]) -> str:
        """Copies the child's lines to our standard error until it ends, and returns its refusal if it made one."""
        refusal: deque[str] = deque(maxlen=20)
        is_ready = False
        for line in output:
            self._lines_heard += 1
            is_ready = is_ready or line.startswith("ready ")
            if is_ready and not self._has_served:
                self._has_served = True
                self._outcome.put(None)
            if not is_ready and (refusal or line.startswith("kvstore-node: ")):
                refusal.append(line.removeprefix("kvstore-node: "))
                continue
            with contextlib.suppress(OSError, ValueError):  # With our stderr closed, the pipe must still be drained.
                sys.stderr.write(line)
        return "".join(refusal).rstrip()

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        if not self.is_supervised():
            return
        self._is_stopped.set()
        if process := self._process:
            process.terminate()
            try:
                process.wait(_STOP_LIMIT_S)
            except subprocess.TimeoutExpired:
                process.kill()
