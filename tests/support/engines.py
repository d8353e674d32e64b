"""What the rigs of SGLang and vLLM share: running a server, and asking it for a prompt that only kvstore has."""

import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kvstore_proto.errors import KVStoreError
from tests.support import CHECKOUT

START_TIMEOUT_S = 900
CACHED_TOKENS = 1024
TOLERANCE = 1e-4


class EngineProcess:
    """A subclass sets `command` and `env`, and has a `probe` that raises until the server is ready."""

    def __init__(self, model, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix=f"{model}-", dir=folder))

    def start(self):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, cwd=self.folder, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(KVStoreError):
                return self.probe()
            time.sleep(0.5)
        raise RuntimeError(f"The engine did not start. Its log ends:\n{self.log()[-12000:]}")

    def stop(self):
        """Kills the server and every process that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text(errors="replace")


@contextmanager
def serving(*servers):
    """A start takes up to a minute of one core, so they start side by side."""
    with ExitStack() as stack:
        for server in servers:
            server.start()
            stack.callback(server.stop)
        for server in servers:
            server.wait_until_ready()
        yield servers


def python_path(*first):
    return ":".join(map(str, [*first, *(CHECKOUT / package for package in ("proto", "server", "client", "cli"))]))


def random_prompt(cached_tokens):
    """A new prompt of which so many tokens fill whole pages."""
    return [random.randrange(100, 20000) for _ in range(cached_tokens + 8)]


def write_new_prompt(writer, tokens=CACHED_TOKENS):
    """The prompt and its cold answer. All of it is in kvstore on return."""
    prompt = random_prompt(tokens)
    cold = writer.generate(prompt)
    assert not any(cold.cached_tokens.values())
    writer.flush()
    return prompt, cold


def read_from_storage(reader, prompt):
    """A flush leaves bytes in place, so another prompt first dirties the very slots that this one will get."""
    reader.flush()
    reader.prefill(random_prompt(CACHED_TOKENS))
    reader.flush()
    return reader.generate(prompt)


def is_same(answer, cold):
    return answer.tokens == cold.tokens and answer.drift_from(cold) <= TOLERANCE


def check_sharing(writer, reader):
    prompt, cold = write_new_prompt(writer)
    warm = read_from_storage(reader, prompt)
    assert warm.cached_tokens == {"device": 0, "host": 0, "storage": CACHED_TOKENS}
    assert is_same(warm, cold)
    return prompt, cold


def check_damage_shows(reader, prompt, cold, pool):
    """The check above can fail: pages corrupted past the checksum give another answer."""
    with reader.damaging(pool):
        damaged = read_from_storage(reader, prompt)
    assert damaged.cached_tokens["storage"] == CACHED_TOKENS
    assert not is_same(damaged, cold)
