"""`kvstore demo`: two processes stand in for engines and share prompts through a cluster of their own."""

import json
import multiprocessing
import random
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import typer

from kvstore_cli.common import admin
from kvstore_cli.common.daemons import private_cluster
from kvstore_cli.common.options import Json
from kvstore_cli.common.text import percent, table
from kvstore_client import Client
from kvstore_proto.settings import ClientSettings
from kvstore_proto.settings.sizes import KIB, format_size

_PAGE_BYTES = 256 * KIB
_SYSTEM_PAGES, _CONVERSATIONS, _TURNS, _TURN_PAGES = 16, 8, 6, 12

_client: Client


class _Served(NamedTuple):
    asked_pages: int
    hit_pages: int
    wrong_pages: int
    read_s: float
    write_s: float


def demo(as_json: Json = False) -> None:
    """See it work without an engine: two processes share prompts, and every byte is checked."""
    context = multiprocessing.get_context("spawn")
    with (
        private_cluster("256MB") as url,
        ProcessPoolExecutor(1, context, _attach, (url, "engine A")) as first,
        ProcessPoolExecutor(1, context, _attach, (url, "engine B")) as second,
    ):
        # Each turn of a conversation goes to the engine that did not serve the one before.
        turns = [
            [[first, second][(turn + chat) % 2].submit(_serve, chat, turn).result() for chat in range(_CONVERSATIONS)]
            for turn in range(_TURNS)
        ]
        stats = admin.inspect(ClientSettings(meta_service_url=url), "stats")

    by_turn = [_Served(*map(sum, zip(*served))) for served in turns]
    asked, hit, wrong, read_s, write_s = map(sum, zip(*by_turn))
    read_speed, write_speed = hit * _PAGE_BYTES / read_s / 1e9, (asked - hit) * _PAGE_BYTES / write_s / 1e9
    if as_json:
        counts = {"lookup_pages": asked, "hit_pages": hit, "wrong_pages": wrong}
        print(json.dumps(counts | {"get_gb_per_s": read_speed, "put_gb_per_s": write_speed}))
    else:
        rows = [[turn, pages, hits, percent(hits, pages)] for turn, (pages, hits, *_) in enumerate(by_turn, 1)]
        print(f"Two processes take turns serving {_CONVERSATIONS} conversations that share a system prompt.\n")
        print("\n".join(table(["Turn", "Pages asked", "Hit", "Hit rate"], rows)))
        print(f"\nHit rate {percent(hit, asked)}, with {stats['pages']} pages ({format_size(stats['used_bytes'])}).")
        print(f"Read at {read_speed:.1f} GB/s and wrote at {write_speed:.1f} GB/s, over shared memory.")
        print(f"Checked every byte of {format_size(hit * _PAGE_BYTES)}: {wrong} wrong pages.")
    if wrong or not hit:
        raise typer.Exit(1)


def _attach(url: str, name: str) -> None:
    global _client
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    _client = Client(url, namespace="demo", engine_name=name)


def _serve(chat: int, turn: int) -> _Served:
    keys = [f"system/{page}" for page in range(_SYSTEM_PAGES)]
    keys += [f"chat {chat}/{page}" for page in range((turn + 1) * _TURN_PAGES)]
    expected = [random.Random(key).randbytes(4 * KIB) * (_PAGE_BYTES // (4 * KIB)) for key in keys]
    found = _client.lookup(keys)
    pages = [bytearray(b"?") * _PAGE_BYTES for _ in range(found)]
    started = time.perf_counter()
    got = _client.get(keys[:found], pages)
    read = time.perf_counter()
    _client.put(keys[found:], expected[found:], prefix=keys[:found])
    written = time.perf_counter()
    wrong = sum(is_got and page != right for is_got, page, right in zip(got, pages, expected))
    return _Served(len(keys), sum(got), wrong, read - started, written - read)
