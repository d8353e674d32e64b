"""The routes of a running SGLang server that `kvstore verify` and `kvstore why` call."""

import http.client
import json
import math
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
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


class BusyError(RefusedError):
    """HTTP 400, which is also how SGLang refuses a flush while it is busy."""


class SGLangApi:
    def __init__(self, url: str, api_key: str | None = None, admin_api_key: str | None = None) -> None:
        if not url.startswith(("http://", "https://")):
            raise SettingsError(f"{url!r} is not the URL of an SGLang server. Write it as http://127.0.0.1:30000.")
        self.url = url.rstrip("/")
        self.dp_rank: int | None = None  # The data-parallel rank that gets every prompt.
        self._api_key = api_key
        self._admin_api_key = admin_api_key or api_key

    def call(self, route: str, body: object = None, *, method: str | None = None, admin: bool = False) -> str:
        with self._open(route, body, method, admin) as reply:
            return reply.read().decode(errors="replace")

    def info(self) -> dict[str, Any]:
        """The server's settings and sizes."""
        try:
            info: dict[str, Any] = json.loads(self.call("/server_info"))
            int(info["max_total_num_tokens"])
        except (ValueError, KeyError, TypeError):
            raise RefusedError(
                f"{self.url}/server_info does not describe an SGLang server. Name a server itself, not a router."
            ) from None
        return info

    def generate(self, prompt: Sequence[int]) -> Answer:
        body = {
            "input_ids": prompt,
            "sampling_params": {"temperature": 0, "max_new_tokens": ANSWER_TOKENS, "ignore_eos": True},
            "return_logprob": True,
            "top_logprobs_num": TOP_LOGPROBS,
            "stream": True,
        }
        tokens: list[int] = []
        logprobs: list[dict[int, float]] = []
        cached: dict[str, int] = {}
        first_token_s = 0.0
        started = time.perf_counter()
        with self._open("/generate", body) as reply:
            for line in reply:
                if not line.startswith(b"data: {"):
                    continue
                first_token_s = first_token_s or time.perf_counter() - started
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise RefusedError(f"{self.url}/generate failed: {event['error']!r}")
                meta = event["meta_info"]
                # An event repeats the steps before it, unless the server streams increments.
                first = meta["completion_tokens"] - len(meta["output_token_logprobs"])
                tokens[first:] = [entry[1] for entry in meta["output_token_logprobs"]]
                logprobs[first:] = [
                    {token: math.nan if logprob is None else logprob for logprob, token, _ in step}
                    for step in meta["output_top_logprobs"]
                ]
                cached = meta.get("cached_tokens_details") or cached
        if not tokens:
            raise RefusedError(f"{self.url}/generate returned no tokens. Read the server's log.")
        return Answer(tokens, logprobs, {tier: cached.get(tier) or 0 for tier in TIERS}, first_token_s)

    def tokenize(self, request: dict[str, Any]) -> list[int]:
        try:
            return [int(token) for token in json.loads(self.call("/tokenize", request))["tokens"]]
        except (ValueError, KeyError, TypeError):
            raise RefusedError(f"{self.url}/tokenize did not answer with tokens. Give them with --tokens.") from None

    def prefill(self, prompt: Sequence[int]) -> None:
        self.call("/generate", {"input_ids": prompt, "sampling_params": {"max_new_tokens": 1}})

    def flush(self) -> None:
        """Empties L1 and L2. SGLang refuses until it is idle, so every write to L3 has ended by the return."""
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while time.monotonic() < deadline:
            try:
                self.call("/flush_cache", {}, admin=True)
                return
            except BusyError:
                time.sleep(0.1)
        raise RefusedError(f"{self.url} was too busy to flush for {FLUSH_TIMEOUT_S} s. Stop its other traffic first.")

    @contextmanager
    def _open(self, route: str, body: object, method: str | None = None, admin: bool = False) -> Iterator[IO[bytes]]:
        key = self._admin_api_key if admin else self._api_key
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        if route == "/generate" and self.dp_rank is not None and isinstance(body, dict):
            body = body | {"routed_dp_rank": self.dp_rank}
        data = None if body is None else json.dumps(body).encode()
        try:
            request = urllib.request.Request(self.url + route, data, headers, method=method)
            with _OPENER.open(request, timeout=REQUEST_TIMEOUT_S) as reply:
                yield reply
        except urllib.error.HTTPError as error:
            with error:
                found = f"{self.url}{route} answered {error.code}: {error.read(500).decode(errors='replace')!r}."
            if error.code in (401, 403):
                found += f" Set {'SGLANG_ADMIN_API_KEY' if admin else 'SGLANG_API_KEY'} to the server's key."
            raise (BusyError if error.code == 400 else RefusedError)(found) from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise UnavailableError(f"No SGLang server answers at {self.url}: {reason}. Check --url.") from None
