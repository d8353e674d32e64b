"""From a prompt to the keys that SGLang gives its pages."""

import hashlib
import json
import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from kvstore_cli.sglang.http import SGLangApi
from kvstore_proto.errors import RefusedError, SettingsError
from kvstore_proto.pages.names import Namespace

_SALT_DOMAIN = b"sglang-cache-namespace-v1"


def parse_tokens(text: str) -> list[int]:
    words = text.strip().strip("[]").replace(",", " ").split()
    for word in words:
        if not (word.isascii() and word.isdigit() and len(word) <= 10 and int(word) < 2**32):
            raise SettingsError(f"{word[:40]!r} is not a token id: give whole numbers, separated by commas or spaces")
    return list(map(int, words))


def tokenize(server: SGLangApi, request: dict[str, Any]) -> list[int]:
    try:
        return [int(token) for token in json.loads(server.call("/tokenize", request))["tokens"]]
    except (ValueError, KeyError, TypeError):
        raise RefusedError(f"{server.url}/tokenize did not answer with tokens. Give them with --tokens.") from None


def page_keys(tokens: Sequence[int], namespace: Namespace, extra_key: str | None, cache_salt: str | None) -> list[str]:
    """Of the full pages. Each is the hash of the one before and of its own tokens."""
    # EAGLE's draft reads one token ahead, so SGLang keys its pages by pairs of tokens.
    in_pairs = namespace.traits.get("speculative_algorithm", "").upper().startswith(("EAGLE", "NEXTN", "FROZEN_KV_MTP"))
    units = list(pairwise(tokens)) if in_pairs else [(token,) for token in tokens]
    keys, digest, size = [], _seed(extra_key, cache_salt), namespace.page_tokens
    for start in range(0, len(units) - size + 1, size):
        page = [token for unit in units[start : start + size] for token in unit]
        digest = hashlib.sha256(digest + struct.pack(f"<{len(page)}I", *page)).digest()
        keys.append(digest.hex())
    return keys


def _seed(*names: str | None) -> bytes:
    if all(name is None for name in names):
        return b""
    encoded = [None if name is None else name.encode(errors="surrogateescape") for name in names]
    fields = [b"\0" if name is None else b"\1" + len(name).to_bytes(8, "little") + name for name in encoded]
    return hashlib.sha256(_SALT_DOMAIN + b"".join(fields)).digest()
