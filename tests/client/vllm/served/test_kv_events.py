"""The first server of the pair announces its host's pages. The stream is read as a router would read it."""

import pytest

from tests.support import wait_until
from tests.support.engines import CACHED_TOKENS, random_prompt, write_new_prompt

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


class Index:
    """The blocks that the stream says are in storage, by their parents and tokens."""

    def __init__(self, socket):
        self._socket, self._blocks = socket, {}

    def tokens_of(self, prompt):
        import msgspec

        while self._socket.poll(0):
            for event in msgspec.msgpack.decode(self._socket.recv_multipart()[-1])[1]:
                hashes = event.get("block_hashes")
                if event["type"] == "AllBlocksCleared":
                    self._blocks = {}
                elif (event["type"], event["medium"]) == ("BlockStored", "STORAGE"):
                    (self._blocks[event["parent_block_hash"], tuple(event["token_ids"])],) = hashes
                elif event["medium"] == "STORAGE":
                    self._blocks = {key: own for key, own in self._blocks.items() if own not in hashes}
        tokens, parent = 0, None
        while parent := self._blocks.get((parent, tuple(prompt[tokens : tokens + 16]))):
            tokens += 16
        return tokens


@pytest.fixture
def index(fleet, pair):
    import zmq

    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe(b"")
        socket.connect(f"ipc://{fleet.folder}/events")
        wait_until(lambda: pair[0].prefill(random_prompt(32)) or socket.poll(1000), 60)
        yield Index(socket)


def test_pages_that_are_written_or_read_are_announced_until_they_are_cleared(fleet, pair, index):
    written, _ = write_new_prompt(pair[0])  # This empties vLLM's own caches, which withdraws everything.
    read, _ = write_new_prompt(pair[1])
    wait_until(lambda: index.tokens_of(written) == CACHED_TOKENS)
    assert index.tokens_of(read) == 0
    pair[0].generate(read)
    wait_until(lambda: index.tokens_of(read) == CACHED_TOKENS)

    assert fleet.command("clear", "--all", "--yes").returncode == 0
    wait_until(lambda: index.tokens_of(written) == index.tokens_of(read) == 0)
