"""The routes of a running vLLM server that `kvstore verify` and `kvstore why` call."""

import json
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from kvstore_cli.common.engine_api import ANSWER_TOKENS, TOP_LOGPROBS, Answer, Attachment, EngineApi
from kvstore_client.engine.traits import model_label
from kvstore_proto.errors import RefusedError

_SOURCES = {"device": "device", "host": "host", "storage": "disk"}
_CACHED, _FINISHED = "vllm:prompt_tokens_cached_by_source_total", "vllm:request_success_total"
_OUR_INFO, _ITS_INFO = "vllm:kvstore_info", "vllm:cache_config_info"
_HOW_TO_ATTACH = "Start it with the --kv-transfer-config that `kvstore up` prints."
_ONLY_READS = "This server's access_mode is read, so it stores nothing. Set it to readwrite."
_METRICS_TIMEOUT_S = 10
# vLLM copies a step's KV to its host tier during the next steps, and a reset gives up the copies that are under way.
_PREFILL_ANSWER_TOKENS = 4


class VLLMApi(EngineApi):
    trait = "vllm"
    how_to_be_known = "run it without --disable-log-stats, and with no engine_name that another server has"

    def __init__(self, url: str, api_key: str | None = None) -> None:
        super().__init__(url)
        self.model: str | None = None  # An adapter's name, or None for the model itself.
        self._api_key = api_key

    def samples(self) -> list[Sample]:
        return [sample for family in text_string_to_metric_families(self.call("/metrics")) for sample in family.samples]

    def attachment(self) -> Attachment:
        """The connector describes itself among vLLM's metrics, since /server_info needs the developers' mode."""
        shown: dict[str, dict[str, str]] = {}
        with suppress(RefusedError, ValueError):
            shown = {sample.name: sample.labels for sample in self.samples()}
        label = None
        with suppress(RefusedError, ValueError, LookupError, TypeError):
            model = json.loads(self.call("/v1/models"))["data"][0]
            label = model_label(model["id"], model["root"])
        if (ours := shown.get(_OUR_INFO)) is None:  # With its metrics off, vLLM shows neither.
            return Attachment(label, how_to_attach=_HOW_TO_ATTACH if _ITS_INFO in shown else None)
        return Attachment(
            label,
            (ours["engine_name"],),
            may_be_named=lambda name: not ours["engine_name"],
            meta_service_url=ours["meta_service_url"],
            access_mode=ours["access_mode"],
            writing_remedies=(_ONLY_READS,) if ours["access_mode"] == "read" else (),
        )

    def generate(self, prompt: Sequence[int]) -> Answer:
        """Only the metrics say which tier a hit came from, so the server must have no other traffic."""
        before = self._counts()
        tokens, logprobs, first_token_s = self._complete(prompt, ANSWER_TOKENS)
        counted = self._counts_after(before) - before
        return Answer(tokens, logprobs, {tier: counted[source] for tier, source in _SOURCES.items()}, first_token_s)

    def prefill(self, prompt: Sequence[int]) -> None:
        before = self._counts()
        self._complete(prompt, _PREFILL_ANSWER_TOKENS)
        self._counts_after(before)

    def empty_device(self) -> None:
        self._flush_when_idle(partial(self._try_to_reset, "false"))

    def flush(self) -> None:
        self.empty_device()  # vLLM would empty its host tier even while it is too busy for this.
        self._flush_when_idle(partial(self._try_to_reset, "true"))

    def _complete(self, prompt: Sequence[int], most_tokens: int) -> tuple[list[int], list[dict[int, float]], float]:
        body: dict[str, Any] = {"model": self.model, "prompt": prompt, "max_tokens": most_tokens, "stream": True}
        body |= {"temperature": 0, "ignore_eos": True, "logprobs": TOP_LOGPROBS, "return_tokens_as_token_ids": True}
        tokens: list[int] = []
        logprobs: list[dict[int, float]] = []
        first_token_s = 0.0
        for elapsed_s, event in self._stream("/v1/completions", body):
            first_token_s = first_token_s or elapsed_s
            for steps in (choice["logprobs"] for choice in event["choices"] if choice.get("logprobs")):
                tokens += map(_token_id, steps["tokens"])
                logprobs += [
                    {_token_id(token): math.nan if logprob is None else logprob for token, logprob in step.items()}
                    for step in steps["top_logprobs"]
                ]
        if not tokens:
            raise RefusedError(f"{self.url}/v1/completions returned no tokens. Read the server's log.")
        return tokens, logprobs, first_token_s

    def _counts(self) -> Counter[str]:
        """The tokens that each source has served, and the requests that have ended."""
        counts: Counter[str] = Counter()
        for sample in self.samples():
            if sample.name in (_CACHED, _FINISHED):
                counts[sample.labels.get("source", _FINISHED)] += int(sample.value)
        return counts

    def _counts_after(self, before: Counter[str]) -> Counter[str]:
        """vLLM counts a request just after it has answered."""
        deadline = time.monotonic() + _METRICS_TIMEOUT_S
        while (counts := self._counts())[_FINISHED] == before[_FINISHED]:
            if time.monotonic() > deadline:
                raise RefusedError(f"{self.url}/metrics does not count requests. Remove --disable-log-stats.")
            time.sleep(0.05)
        return counts

    def _try_to_reset(self, external: str) -> bool:
        return bool(json.loads(self.call(f"/reset_prefix_cache?reset_external={external}", {}))["success"])

    def _key(self, admin: bool) -> tuple[str, str | None]:
        return "VLLM_API_KEY", self._api_key

    def _headers(self) -> Mapping[str, str]:
        return {} if self.dp_rank is None else {"X-data-parallel-rank": str(self.dp_rank)}


def _token_id(token: str) -> int:
    return int(token.removeprefix("token_id:"))
