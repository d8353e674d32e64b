"""The routes of a running SGLang server that `kvstore verify` and `kvstore why` call."""

import json
import math
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from kvstore_cli.common.engine_api import ANSWER_TOKENS, TIERS, TOP_LOGPROBS, Answer, Attachment, EngineApi, StatusError
from kvstore_client.engine.traits import model_label
from kvstore_proto.errors import RefusedError

DEFAULT_PREFETCH_THRESHOLD = 256

_BUSY = 400  # This is how SGLang refuses a flush.
_THIS_HOST = ("127.0.0.1", "localhost", "::1", "0.0.0.0")
_DEFAULT_NAME = re.compile(r"\S+:\d+|\S+ pid \d+|vLLM on .*")  # That of SGLang, of a Client or of vLLM.
_HOW_TO_ATTACH = (
    "Start it with --enable-hierarchical-cache --hicache-storage-backend kvstore. If kvstore was attached at run time,"
    " set SGLANG_ADMIN_API_KEY, so that this command can see it."
)
_WRITES_LATE = {"write_back": "when it leaves L1", "write_through_selective": "once it has been used again"}


class SGLangApi(EngineApi):
    trait = "sglang"
    how_to_be_known = (
        "the host's own name in --url. If its extra config has an engine_name, make that unique and set"
        " SGLANG_ADMIN_API_KEY"
    )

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

    def attachment(self) -> Attachment:
        info = self.info()
        # The extra config, and a backend attached at run time, show only here and only to the holder of an admin key.
        with suppress(RefusedError, ValueError, TypeError):
            info |= json.loads(self.call("/hicache/storage-backend", admin=True))
        backend, extra = info.get("hicache_storage_backend"), _extra_config(info)
        settings = extra or {}
        module = str(settings.get("module_path", "kvstore_client"))
        is_attached = backend == "kvstore" or (backend == "dynamic" and module.startswith("kvstore_client"))
        path, port, policy = str(info.get("model_path")), info.get("port"), str(info.get("hicache_write_policy"))
        threshold = settings.get("prefetch_threshold", DEFAULT_PREFETCH_THRESHOLD)
        remedy = (
            f"This server's write policy is {policy}, so it stores a page only {_WRITES_LATE.get(policy)}."
            " Use --hicache-write-policy write_through."
        )
        given_name = settings.get("engine_name")
        name = given_name or info.get("dist_init_addr")

        def may_be_named(other: str) -> bool:
            """The server does not show its host's name, nor an engine_name that it has from a variable or a file."""
            return not given_name and (other.endswith(f":{port}") or not _DEFAULT_NAME.fullmatch(other))

        return Attachment(
            label=model_label(str(info.get("served_model_name") or path), path),
            engine_names=(str(name),) if name else self._default_names(port),
            may_be_named=may_be_named,
            how_to_attach=None if is_attached else _HOW_TO_ATTACH,
            meta_service_url=settings.get("meta_service_url"),
            prefetch_threshold=threshold if extra is not None and isinstance(threshold, int) else None,
            writing_remedies=(remedy,) if policy in _WRITES_LATE else (),
        )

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

    def _default_names(self, port: object) -> tuple[str, ...]:
        """The backend names itself HOST:PORT. Behind a forwarded port, the URL's host need not be the server's."""
        url = urlsplit(self.url)
        if url.port != port or not url.hostname:
            return ()
        hosts = [socket.gethostname()] if url.hostname in _THIS_HOST else [url.hostname, url.hostname.split(".")[0]]
        return tuple(f"{host}:{port}" for host in hosts)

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


def _extra_config(info: dict[str, Any]) -> dict[str, Any] | None:
    """It is None if the server keeps it in a file, or hides it."""
    try:
        return dict(json.loads(info.get("hicache_storage_backend_extra_config") or "{}"))
    except (ValueError, TypeError):
        return None
