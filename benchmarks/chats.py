"""One engine's traffic: chats under a shared system prompt. It uses only `Client`, so any release can run it."""

import itertools
import random
import time
from typing import NamedTuple

from tests.support.pages import KIB, chain, get, put

SYSTEM_PROMPT = chain("system", 8)
PAGE_BYTES = 16 * KIB
REQUESTS_PER_S = 10
_CHATS, _PAGES_A_TURN, _TURNS = 16, 2, (4, 12)


class Request(NamedTuple):
    ended_at: float
    took_s: float
    known_pages: int  # that an earlier request had, so a perfect cache would hit them
    hit_pages: int
    put_pages: int
    stored_pages: int


def run(client, name):
    """Prints a line for each request, for ever. Time that a slow request took is not made up for."""
    chats = [_turns(f"{name} {number}") for number in range(_CHATS)]
    for chat in itertools.cycle(chats):
        keys, started_at = next(chat), time.monotonic()
        found = client.lookup(keys)
        hits = [*get(client, keys[:found], PAGE_BYTES), False].index(False)
        stored = put(client, keys[hits:], PAGE_BYTES, keys[:hits])
        took_s = time.monotonic() - started_at
        request = Request(started_at + took_s, took_s, len(keys) - _PAGES_A_TURN, hits, len(stored), sum(stored))
        print(" ".join(map(str, ["request", *request])) + "\n", end="")  # One write, so no log line lands inside it.
        time.sleep(max(0, 1 / REQUESTS_PER_S - took_s))


def requests_in(log):
    lines = [line.split()[1:] for line in log.splitlines() if line.startswith("request ")]
    return [Request(*map(float, words)) for words in lines]


def _turns(name):
    """Yields the keys of each turn, of one chat after another."""
    rng = random.Random(name)
    for chat in itertools.count():
        for turn in range(1, rng.randint(*_TURNS) + 1):
            yield SYSTEM_PROMPT + chain(f"{name} {chat}", turn * _PAGES_A_TURN)
