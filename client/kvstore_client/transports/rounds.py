"""Runs a round in one native call, so that the GIL is given up once however many nodes and pages there are.

Only requests that find no RDMA lane free are left for another call.
"""

import errno
import os

from kvstore_client.core.effects import Outcome, RunRound
from kvstore_client.transports.interface import NativeRequest
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net import wire


def run_round(this: RunRound) -> list[Outcome]:
    call = native.write if this.op == "write" else native.read
    outcomes, waiting = [Outcome(b"", None)] * len(this.requests), dict(enumerate(this.requests))
    while waiting:
        begun: dict[int, NativeRequest] = {}
        for at, (request, connection) in waiting.items():
            if share := connection.transport.begin(connection, request, this, is_first=not begun):
                begun[at] = share
        results = call(list(begun.values()), this.deadline, this.threads, this.stall_s)
        for at, (error_number, statuses, message, elapsed_s) in zip(begun, results):
            request, connection = waiting.pop(at)
            if error_number:
                connection.close()
            error = _failure(error_number, message) if error_number else None
            outcome = Outcome(statuses, error, elapsed_s, connection.path)
            outcomes[at] = connection.transport.finish(connection, request, this, outcome)
    return outcomes


def _failure(error_number: int, message: bytes) -> Exception:
    if error_number == errno.EPROTO and message:
        try:
            wire.parse_message(message)
        except KVStoreError as refusal:
            return refusal
    return OSError(error_number, os.strerror(error_number))
