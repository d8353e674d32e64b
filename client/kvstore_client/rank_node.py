"""The node that a rank starts for itself when SGLang's extra config has a `dram_size`."""

import atexit
import contextlib
import logging
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import IO

from kvstore_proto.children import ending_with_us
from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import BackendSettings, NodeSettings
from kvstore_proto.settings.layers import VARIABLE_PREFIX
from kvstore_proto.settings.siblings import Siblings

log = logging.getLogger("kvstore")

_NODE_MODULE = "kvstore_server.node.main"
_SILENCE_LIMIT_S = 120  # A node reports progress every few seconds while it takes its memory.
_STOP_LIMIT_S = 5

_lock = threading.Lock()
_node: "_RankNode | None" = None


def ensure_rank_node(settings: BackendSettings, *, ranks_on_host: int, host_pool_bytes: int) -> None:
    """Returns once this process has a node that serves, or at once without a `dram_size`.

    `host_pool_bytes` is one rank's host pool, which this rank has already taken. Raises the node's refusal.
    """
    global _node
    if settings.dram_size is None:
        return
    wanted = _node_environment(settings)
    with _lock:
        if _node is not None and _node.is_running():
            if _node.settings != wanted:
                log.warning("this rank's node keeps the settings that it started with: restart SGLang to change them")
            return
        ranks = max(ranks_on_host, 1)
        siblings = Siblings(os.getppid() or os.getpid(), ranks, pools_to_come_bytes(ranks, host_pool_bytes))
        _node = _RankNode(wanted, siblings)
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
    def __init__(self, settings: dict[str, str], siblings: Siblings) -> None:
        self.settings = settings
        self._owner_pid = os.getpid()
        self._process: subprocess.Popen[str] | None = None
        self._is_ready = False
        self._outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None for ready, else why not.
        self._lines_heard = 0
        # Other KVSTORE_ variables are meant for a daemon started by hand: every rank would want its metrics port.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}
        environment = inherited | settings | siblings.as_environment()
        threading.Thread(target=self._keep, args=(environment,), name="kvstore-rank-node", daemon=True).start()
        atexit.register(self._stop)

    def is_running(self) -> bool:
        return self._owner_pid == os.getpid() and self._process is not None and self._process.poll() is None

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

    def _keep(self, environment: dict[str, str]) -> None:
        """Starts the child and stays until it ends: the kernel signals it when the *thread* that started it ends."""
        try:
            self._process = subprocess.Popen(
                ending_with_us(_NODE_MODULE),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the engine, which may still write while it drains.
            )
        except OSError as error:
            self._outcome.put(str(error))
            return
        with self._process as process:
            assert process.stdout is not None
            last_words = self._relay(process.stdout)
        if not self._is_ready:
            self._outcome.put(last_words or f"it ended with status {process.returncode}")
        elif process.returncode:
            log.warning("this rank's node ended with status %d, and its pages are lost", process.returncode)

    def _relay(self, output: IO[str]) -> str:
        """Copies the child's lines to our standard error until it ends, and returns its refusal if it made one."""
        refusal: deque[str] = deque(maxlen=20)
        for line in output:
            self._lines_heard += 1
            if line.startswith("ready ") and not self._is_ready:
                self._is_ready = True
                self._outcome.put(None)
            if not self._is_ready and (refusal or line.startswith("kvstore-node: ")):
                refusal.append(line.removeprefix("kvstore-node: "))
                continue
            with contextlib.suppress(OSError, ValueError):  # With our stderr closed, the pipe must still be drained.
                sys.stderr.write(line)
        return "".join(refusal).rstrip()

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        if self._process is not None and self.is_running():
            self._process.terminate()
            try:
                self._process.wait(_STOP_LIMIT_S)
            except subprocess.TimeoutExpired:
                self._process.kill()
