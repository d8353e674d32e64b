"""The node that a rank starts for itself when its settings have a `dram_size`."""

import atexit
import logging
import os
import subprocess
import threading
import time

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.daemons import Daemon
from kvstore_proto.host.siblings import Siblings, pools_to_come_bytes
from kvstore_proto.settings import BackendSettings, NodeSettings
from kvstore_proto.settings.layers import VARIABLE_PREFIX

log = logging.getLogger("kvstore")

_SILENCE_TIMEOUT_S = 120  # A node reports progress every few seconds while it takes its memory.
_FIRST_RESTART_DELAY_S, _LONGEST_RESTART_DELAY_S = 1.0, 60.0

_lock = threading.Lock()
_nodes: dict[int, "_EmbeddedNode"] = {}  # By the id of the owning process, since a forked child needs its own.


def ensure_embedded_node(
    settings: BackendSettings, *, ranks_on_host: int, host_pool_bytes: int, later_pool_bytes: int = 0
) -> None:
    """Returns once this process has a node that serves, or at once without a `dram_size`. Raises the node's refusal.

    This rank has taken `host_pool_bytes` of host pools, and every rank takes `later_pool_bytes` after it has attached.
    """
    if settings.dram_size is None:
        return
    variables = _as_variables(settings)
    with _lock:
        if (node := _nodes.get(os.getpid())) is None:
            to_come_bytes = pools_to_come_bytes(ranks_on_host, host_pool_bytes) + ranks_on_host * later_pool_bytes
            siblings = Siblings(os.getppid() or os.getpid(), ranks_on_host, to_come_bytes)
            _nodes[os.getpid()] = _EmbeddedNode(variables, siblings)
        elif node.variables != variables:
            log.warning("this rank's node keeps the settings that it started with: restart the engine to change them")


def _as_variables(settings: BackendSettings) -> dict[str, str]:
    """The node's settings as environment variables, which keeps the token off its command line."""
    values = settings.model_dump(mode="json", include=set(NodeSettings.model_fields), exclude_none=True)
    if settings.token is not None:
        values["token"] = settings.token.get_secret_value()
    return {VARIABLE_PREFIX + key.upper(): str(value) for key, value in values.items()}


class _EmbeddedNode:
    """Starts a node and waits for it. From then on it restarts the node whenever that ends, until this process does."""

    def __init__(self, variables: dict[str, str], siblings: Siblings) -> None:
        self.variables = variables
        self._is_stopped = threading.Event()
        try:
            self._start(siblings)
            atexit.register(self._stop, os.getpid())
            refusal = self._daemon.wait_until_ready(_SILENCE_TIMEOUT_S)
        except OSError as error:
            refusal = str(error)
        if refusal is not None:
            raise KVStoreError(f"the node for this rank's dram_size did not start: {refusal}")
        # By the time of a restart the other ranks have taken their pools, and the host's free memory shows it.
        siblings = siblings._replace(pools_to_come_bytes=0)
        threading.Thread(target=self._supervise, args=(siblings,), name="kvstore-embedded-node", daemon=True).start()

    def _start(self, siblings: Siblings) -> None:
        # Other KVSTORE_ variables are meant for a daemon started by hand: every rank would want its metrics port.
        env = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}
        env |= self.variables | siblings.as_environment()
        self._daemon = Daemon("node", {}, echo=True, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)

    def _supervise(self, siblings: Siblings) -> None:
        why_ended, delay_s = self._daemon.wait_until_ended(), _FIRST_RESTART_DELAY_S
        while not self._is_stopped.is_set():
            log.warning("this rank's node is down, and starts again, empty, in %.0f s: %s", delay_s, why_ended)
            if self._is_stopped.wait(delay_s):
                return
            started_at = time.monotonic()
            try:
                self._start(siblings)
                why_ended = self._daemon.wait_until_ended()
            except Exception as error:  # The host may lack a process, a descriptor or a thread for a while.
                why_ended = str(error)
            has_lasted = time.monotonic() - started_at > _LONGEST_RESTART_DELAY_S
            delay_s = _FIRST_RESTART_DELAY_S if has_lasted else min(2 * delay_s, _LONGEST_RESTART_DELAY_S)

    def _stop(self, owner_pid: int) -> None:
        if os.getpid() == owner_pid:  # A forked child inherits this exit handler.
            self._is_stopped.set()
            self._daemon.stop()
