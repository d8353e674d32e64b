"""The routes of a running SGLang server that `kvstore verify` and `kvstore why` call."""

import json
import math
from collections.abc import Sequence
from typing import Any

from kvstore_cli.common.engine_api import ANSWER_TOKENS, TIERS, TOP_LOGPROBS, Answer, EngineApi, StatusError
from kvstore_proto.errors import RefusedError

_BUSY = 400  # This is how SGLang refuses a flush.


class SGLangApi(EngineApi):
    trait = "sglang"

    def __init__(self, url: str, api_key: str | None = None, admin_api_key: str | None = None) -> None:
        super().__init__(url)
        self._api_key = api_key
        self._admin_api_key = admin_api_key or api_key

    def info(self) -> dict[str, Any]:
        """The server's settings and sizes."""
        try:
            info: dict[str, Any] = json.loads(self.call("/server_info"))
            int(info["max_total_num_tokens"])
        except (ValueError, KeyError, TypeError):
            raise RefusedError(
                f"{self.url}/server_info describes no SGLang or vLLM server. Name a server itself, not a router."
            ) from None
        return info

    def generate(self, prompt: Sequence[int]) -> Answer:
        body = {
            **self._input(prompt),
            "sampling_params": {"temperature": 0, "max_new_tokens": ANSWER_TOKENS, "ignore_eos": True},
            "return_logprob": True,
            "top_logprobs_num": TOP_LOGPROBS,
            "stream": True,
        }
        tokens: list[int] = []
        logprobs: list[dict[int, float]] = []
        cached: dict[str, int] = {}
        first_token_s = 0.0
        for elapsed_s, event in self._stream("/generate", body):
            first_token_s, meta = first_token_s or elapsed_s, event["meta_info"]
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

    def prefill(self, prompt: Sequence[int]) -> None:
        self.call("/generate", {**self._input(prompt), "sampling_params": {"max_new_tokens": 1}})

    def flush(self) -> None:
        self._flush_when_idle(self._try_to_flush)

    def _try_to_flush(self) -> bool:
        """SGLang refuses until it is idle, which includes its writes to L3."""
        try:
            self.call("/flush_cache", {}, admin=True)
        except StatusError as error:
            if error.status != _BUSY:
                raise
            return False
        return True

    def _input(self, prompt: Sequence[int]) -> dict[str, Any]:
        return {"input_ids": prompt} | ({} if self.dp_rank is None else {"routed_dp_rank": self.dp_rank})

    def _key(self, admin: bool) -> tuple[str, str | None]:
        return ("SGLANG_ADMIN_API_KEY", self._admin_api_key) if admin else ("SGLANG_API_KEY", self._api_key)
