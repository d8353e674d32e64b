"""What `kvstore verify` and `kvstore why` ask of a running engine, over HTTP."""

import http.client
import json
import math
import time
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from kvstore_proto.errors import RefusedError, SettingsError, UnavailableError

REQUEST_TIMEOUT_S = 600
FLUSH_TIMEOUT_S = 60
ANSWER_TOKENS = 8
TOP_LOGPROBS = 5
TIERS = ("device", "host", "storage")

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Answer(NamedTuple):
    """One greedy generation."""

    tokens: list[int]
    logprobs: list[dict[int, float]]  # Those of the likeliest tokens, at each step.
    cached_tokens: dict[str, int]  # How many came from each tier.
    first_token_s: float

    def drift_from(self, other: "Answer") -> float:
        """The largest difference of logprobs, up to the first step at which the two chose different tokens.

        So a near tie that fell the other way is a small drift, and the steps after it, which follow other tokens,
        do not count.
        """
        drift = 0.0
        for token, other_token, mine, theirs in zip(self.tokens, other.tokens, self.logprobs, other.logprobs):
            for candidate in (mine.keys() & theirs.keys()) | {token, other_token}:
                difference = abs(mine.get(candidate, -math.inf) - theirs.get(candidate, -math.inf))
                drift = max(drift, math.inf if math.isnan(difference) else difference)
            if token != other_token:
                break
        return drift


class Attachment(NamedTuple):
    """What a server shows of how it uses kvstore. What it does not show is None."""

    label: str | None = None  # That of its namespaces.
    engine_names: tuple[str, ...] = ()  # An engine that reports under one of these is this server.
    may_be_named: Callable[[str], bool] = lambda name: True  # Whether one with another name could be.
    how_to_attach: str | None = None  # It is set only if the server shows that kvstore is not attached.
    meta_service_url: str | None = None
    prefetch_threshold: int | None = None
    access_mode: str | None = None
    writing_remedies: tuple[str, ...] = ()  # One for each setting that holds back its writes.


class StatusError(RefusedError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class EngineApi(ABC):
    trait: str  # Every namespace of this kind of engine has it.
    how_to_be_known: str  # What lets `kvstore why` find the server among a cluster's engines.

    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise SettingsError(f"{url!r} is not the URL of an engine. Write it as http://127.0.0.1:30000.")
        self.url = url.rstrip("/").removesuffix("/v1")  # That is how OpenAI's clients are given it.
        self.dp_rank: int | None = None  # The data-parallel rank that gets every prompt.

    @abstractmethod
    def attachment(self) -> Attachment: ...

    @abstractmethod
    def generate(self, prompt: Sequence[int]) -> Answer: ...

    @abstractmethod
    def prefill(self, prompt: Sequence[int]) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Empties L1 and L2. Every write to L3 has ended by the return."""

    def call(self, route: str, body: object = None, *, method: str | None = None, admin: bool = False) -> str:
        with self._open(route, body, method, admin) as reply:
            return reply.read().decode(errors="replace")

    def tokenize(self, request: dict[str, Any]) -> list[int]:
        try:
            return [int(token) for token in json.loads(self.call("/tokenize", request))["tokens"]]
        except (ValueError, KeyError, TypeError):
            raise RefusedError(f"{self.url}/tokenize did not answer with tokens. Give them with --tokens.") from None

    @abstractmethod
    def _key(self, admin: bool) -> tuple[str, str | None]:
        """The variable that holds the key for such a route, and the key."""

    def _headers(self) -> Mapping[str, str]:
        return {}

    def _stream(self, route: str, body: object) -> Iterator[tuple[float, dict[str, Any]]]:
        """The server-sent events of a generation, each with the time since it was asked for."""
        started = time.perf_counter()
        with self._open(route, body) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    elapsed_s, event = time.perf_counter() - started, json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise RefusedError(f"{self.url}{route} failed: {event['error']!r}")
                    yield elapsed_s, event

    def _flush_when_idle(self, try_to_flush: Callable[[], bool]) -> None:
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while not try_to_flush():
            if time.monotonic() > deadline:
                raise RefusedError(f"{self.url} was too busy to flush for {FLUSH_TIMEOUT_S} s. Stop its other traffic.")
            time.sleep(0.1)

    @contextmanager
    def _open(self, route: str, body: object, method: str | None = None, admin: bool = False) -> Iterator[IO[bytes]]:
        variable, key = self._key(admin)
        headers = {"Content-Type": "application/json", **self._headers()}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        data = None if body is None else json.dumps(body).encode()
        try:
            request = urllib.request.Request(self.url + route, data, headers, method=method)
            with _OPENER.open(request, timeout=REQUEST_TIMEOUT_S) as reply:
                yield reply
        except urllib.error.HTTPError as error:
            with error:
                found = f"{self.url}{route} answered {error.code}: {error.read(500).decode(errors='replace')!r}."
            if error.code in (401, 403):
                found += f" {variable} is not the server's key." if key else f" Set {variable} to the server's key."
            raise StatusError(error.code, found) from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise UnavailableError(f"No engine answers at {self.url}: {reason}. Check --url.") from None
