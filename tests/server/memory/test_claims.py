import contextlib
import re
import socket
from pathlib import Path

from kvstore_proto.settings.sizes import MIB
from kvstore_server.memory.budget import Claim
from kvstore_server.memory.claims import Publisher, read_claims

CLAIM = Claim(3 * MIB, MIB, 0xC1A1, frozenset([1]), frozenset([7]))
RELEASED_PATTERN = r" @kvstore-memory-1/\w+/3/1/c1a1/2/7,$"


def test_a_claim_with_untouched_huge_pages_is_read_whole_and_older_releases_read_the_rest():
    publisher, claim = Publisher(), CLAIM._replace(pending_huge_bytes=2 * MIB)
    with contextlib.ExitStack() as undo:
        undo.callback(publisher.withdraw)
        publisher.publish(claim)
        assert claim in read_claims()
        assert re.search(RELEASED_PATTERN, Path("/proc/net/unix").read_text(), re.MULTILINE)


def test_an_older_releases_claim_is_read():
    with socket.socket(socket.AF_UNIX) as older:
        older.bind("\0kvstore-memory-1/0badcafe/3/1/c1a1/2/7,")
        assert CLAIM in read_claims()
