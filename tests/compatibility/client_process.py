"""Runs under one release's Python, and makes the calls to `Client` that arrive pickled on standard input."""

import pickle
import sys

from kvstore_client import Client, KVStoreError

clients = []


def apply(method, target, *arguments):
    if method == "open":
        clients.append(Client(**target))
        return len(clients) - 1
    # The arguments go back too, since a get fills them.
    return getattr(clients[target], method)(*arguments), arguments


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        try:
            reply = None, apply(*pickle.load(sys.stdin.buffer))
        except KVStoreError as error:
            reply = str(error), None
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
