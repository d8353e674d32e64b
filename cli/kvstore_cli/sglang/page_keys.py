"""Computes the keys that SGLang gives to the pages of a prompt."""

import hashlib
import struct
from collections.abc import Sequence
from itertools import pairwise

from kvstore_proto.pages.names import Namespace

_SALT_DOMAIN = b"sglang-cache-namespace-v1"


def page_keys(tokens: Sequence[int], namespace: Namespace, extra_key: str | None, cache_salt: str | None) -> list[str]:
    """Only full pages have keys. Each is the hash of the key before it and of the page's own tokens."""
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
