"""Keeps an RDMA agent running for a node or a rank.

The agent is a process of its own, so that Mooncake Transfer Engine shares no GIL, variable or crash with its owner.
"""

import contextlib
import json
import logging
import os
import select
import socket
import subprocess
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from functools import cache

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.host import libc
from kvstore_proto.host.daemons import child_command
from kvstore_proto.rdma import nics
from kvstore_proto.rdma.lanes import Lane, Lanes, Offer
from kvstore_proto.rdma.staging import Layout
from kvstore_proto.settings import Address
from kvstore_proto.settings.models import TransportSettings

log = logging.getLogger("kvstore")

_TICK_S = 0.5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 30.0
_STUCK_AFTER_S = 30.0
_SLOW_START_S, _LONGEST_START_S = 60.0, 900.0  # Registering a large donation may take minutes.
_MAX_MESSAGE_BYTES = 1 << 16
# The operator's own values win.
_VARIABLES = {
    # Mooncake polls on a full core for as long as it waits, which by default is 30 s.
    "MC_TRANSFER_TIMEOUT": "5",
    "MC_TCP_STATUS_TIMEOUT_SEC": "2",
    "MC_TCP_PROGRESS_TIMEOUT_SEC": "2",
    "MC_RDMA_RAIL_PAUSE_SECONDS": "5",
}


def why_barred(settings: TransportSettings) -> str:
    """Why the settings themselves keep their protocol from being used, if they do."""
    if settings.protocol in ("device_sdma", "device_urma", "host_urma"):
        return "it is an Ascend fabric that kvstore does not drive"
    if settings.rdma_transport and settings.auth != "off" and not settings.rdma_open_port:
        return "Mooncake Transfer Engine lets in anyone on any interface; set rdma_open_port to accept that"
    return ""


def has_agent(settings: TransportSettings) -> bool:
    return bool(settings.rdma_transport) and not why_barred(settings)


@cache
def warn_once_of_fallback(protocol: str, why: str) -> None:
    _warn_of_fallback(protocol, why)


def _warn_of_fallback(protocol: str, why: str) -> None:
    log.warning("protocol %s is not used: %s. Using auto: shared memory on this host, TCP beyond.", protocol, why)


class Agent:
    """It uses the NICs named, or else the nearest. Peers may read the segments, and `check` may refuse each start."""

    def __init__(
        self,
        settings: TransportSettings,
        layout: Layout,
        nic_names: Sequence[str],
        segment_fds: Sequence[int] = (),
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.host = ""
        self.offer: Offer | None = None
        self.lanes: Lanes | None = None
        self.why_down = "its RDMA agent has yet to start"  # It holds while there is no offer.
        self.has_tried = threading.Event()
        self._settings, self._layout, self._nic_names = settings, layout, nic_names
        self._segment_fds, self._check = segment_fds, check
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = threading.Event()

    def start(self, host: str) -> None:
        """Peers will reach it at this host. Called again, it starts anew at the other."""
        is_running, self.host = bool(self.host), host
        if not is_running:
            threading.Thread(target=self._supervise, name="kvstore-rdma-agent", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if process := self._process:
            process.kill()

    def _supervise(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while not self._closed.is_set():
            started_at, host = time.monotonic(), self.host
            try:
                self._run(host)
            except (OSError, KVStoreError) as error:
                self._note_down(cause(error))
                pause_s = _FIRST_PAUSE_S if time.monotonic() - started_at > _LONGEST_PAUSE_S else pause_s
                self._closed.wait(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _run(self, host: str) -> None:
        """Returns if the agent is no longer wanted at this host, and raises if it fails."""
        chosen, troubles = self._choose_nics()
        self._check()
        with contextlib.ExitStack() as stack:
            fd = libc.call("memfd_create", b"kvstore-rdma-staging", libc.MFD_CLOEXEC)
            stack.callback(os.close, fd)
            lanes = stack.enter_context(contextlib.closing(Lanes(self._layout, fd)))
            control = self._spawn(stack, host, chosen, [fd, *self._segment_fds])
            started_at, poller = time.monotonic(), select.poll()
            poller.register(control, select.POLLIN)
            while not self._closed.is_set() and host == self.host:
                if not poller.poll(1000 * _TICK_S):
                    self._tick(lanes, time.monotonic() - started_at)
                    continue
                message, ancillary, _, _ = control.recvmsg(_MAX_MESSAGE_BYTES, 64, socket.MSG_CMSG_CLOEXEC)
                if ancillary and self.offer:
                    lane = socket.socket(fileno=array("i", ancillary[0][2])[0])
                    lane.setblocking(False)
                    Lane(message[0], lane, self.offer, lanes).give_back()
                    self.has_tried.set()
                elif self.offer or not message:
                    raise KVStoreError("its RDMA agent ended, or this process has no file descriptor left")
                else:
                    self.lanes, self.offer = lanes, _parse_offer(message, host)
                    stack.callback(self._withdraw)
                    log.info("the RDMA agent listens at %s, and uses %s", self.offer.engine, ", ".join(chosen) or "TCP")
                    for trouble in troubles:
                        log.warning("the RDMA agent leaves out a NIC: %s", trouble)

    def _tick(self, lanes: Lanes, age_s: float) -> None:
        lanes.erase_idle()
        if (lanes.all_busy_for_s > _STUCK_AFTER_S) if self.offer else (age_s > _LONGEST_START_S):
            raise KVStoreError("its RDMA agent was stuck")
        if not self.offer and age_s > _SLOW_START_S:
            self._note_down(f"its RDMA agent has yet to start after {_SLOW_START_S:.0f} s")

    def _note_down(self, why: str) -> None:
        if why != self.why_down and not self._closed.is_set():
            _warn_of_fallback(self._settings.protocol, why)
        self.why_down = why
        self.has_tried.set()

    def _withdraw(self) -> None:
        self.offer, self.lanes, self.why_down = None, None, "its RDMA agent is starting again"

    def _choose_nics(self) -> tuple[list[str], list[str]]:
        if self._settings.rdma_transport != "rdma":
            return [], []
        chosen, troubles = nics.choose_nics(nics.read_nics(), self._nic_names, nics.own_numa_nodes())
        if not chosen:
            raise KVStoreError("; ".join(troubles))
        return chosen, troubles

    def _spawn(self, stack: contextlib.ExitStack, host: str, chosen: list[str], fds: list[int]) -> socket.socket:
        # Its memory is the host's, and a build for CUDA must not take any of a GPU's.
        env = _VARIABLES | dict(os.environ) | {"CUDA_VISIBLE_DEVICES": ""}
        env.pop("MC_FORCE_TCP", None)  # That one is meant for the engine's own transfers.
        env |= ({} if chosen else {"MC_FORCE_TCP": "1"}) | ({"MC_USE_IPV6": "1"} if ":" in host else {})
        plan = {"host": host, "nics": chosen, "fds": fds, "sends": self._layout.sends}
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(control)
        with theirs:
            command = [*child_command("kvstore_proto.rdma.process"), str(theirs.fileno()), json.dumps(plan)]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=env,
                pass_fds=[theirs.fileno(), *fds],
                start_new_session=True,
            )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        return control


def _parse_offer(message: bytes, host: str) -> Offer:
    fields = json.loads(message)
    if "refusal" in fields:
        raise KVStoreError(fields["refusal"])
    return Offer(str(Address(host, fields["port"])), fields["staging"], fields["segments"])
