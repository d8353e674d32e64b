"""Tells SGLang from vLLM, at a URL and in a namespace."""

import json
import os
from collections.abc import Sequence

from kvstore_cli.common.engine_api import StatusError
from kvstore_cli.sglang import page_keys as sglang_keys
from kvstore_cli.sglang.http import SGLangApi
from kvstore_cli.vllm import page_keys as vllm_keys
from kvstore_cli.vllm.http import VLLMApi
from kvstore_proto.pages.names import Namespace


def engine_at(url: str) -> SGLangApi | VLLMApi:
    """Only vLLM has /version, which needs no key. So neither engine's key is ever sent to the other."""
    try:
        json.loads(VLLMApi(url).call("/version"))["version"]
    except (StatusError, ValueError, KeyError, TypeError):
        return SGLangApi(url, os.environ.get("SGLANG_API_KEY"), os.environ.get("SGLANG_ADMIN_API_KEY"))
    return VLLMApi(url, os.environ.get("VLLM_API_KEY"))


def page_keys(tokens: Sequence[int], namespace: Namespace, extra_key: str | None, cache_salt: str | None) -> list[str]:
    keys_of = vllm_keys.page_keys if VLLMApi.trait in namespace.traits else sglang_keys.page_keys
    return keys_of(tokens, namespace, extra_key, cache_salt)
