"""Runs a round in one native call, so that the GIL is given up once however many nodes and pages there are."""

import errno
import os

from kvstore_client.core.effects import Outcome, RunRound
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net import wire


def run_round(this: RunRound) -> list[Outcome]:
    begun = [connection.transport.begin(connection, request, this) for request, connection in this.requests]
    call = native.write if this.op == "write" else native.read
    direct = [share for share in begun if not callable(share)]
    results = iter(call(direct, this.deadline, this.threads, this.stall_s) if direct else ())
    outcomes = []
    for share, (_, connection) in zip(begun, this.requests):
        if callable(share):
            outcomes.append(share())
            continue
        error_number, statuses, message, elapsed_s = next(results)
        if error_number:
            connection.close()
        outcomes.append(Outcome(statuses, _failure(error_number, message) if error_number else None, elapsed_s))
    return outcomes


def _failure(error_number: int, message: bytes) -> Exception:
    if error_number == errno.EPROTO and message:
        try:
            wire.parse_message(message)
        except KVStoreError as refusal:
            return refusal
    return OSError(error_number, os.strerror(error_number))
