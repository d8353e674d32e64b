"""Computes the keys that vLLM gives to the pages of a prompt of text."""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from functools import partial

from xxhash import xxh3_128_digest

from kvstore_proto.errors import RefusedError
from kvstore_proto.pages.names import Namespace

_DEFAULT_SEED = "vllm-none-hash"
_PICKLE_PROTOCOL = 5


def page_keys(tokens: Sequence[int], namespace: Namespace, adapter: str | None, cache_salt: str | None) -> list[str]:
    """Each block's hash covers the one before, its own tokens and its extra keys. A page takes its last block's."""
    traits = namespace.traits
    size, lookahead = int(traits["hash_tokens"]), int(traits.get("hash_lookahead", 0))
    hash_of = _hash_function(traits["hash_algorithm"])
    keys, digest = [], hash_of(traits.get("hash_seed", _DEFAULT_SEED))
    for end in range(size, len(tokens) - lookahead + 1, size):
        named: list[object] = [("lora", adapter, "")] if adapter else []
        named += [("cache_salt", cache_salt)] if cache_salt and end == size else []
        extra_keys = tuple(named) or None
        if lookahead:  # A draft's KV depends on the tokens that follow the block too.
            extra_keys = (extra_keys, *tokens[end : end + lookahead])
        digest = hash_of((digest, tuple(tokens[end - size : end]), extra_keys))
        if end % namespace.page_tokens == 0:
            keys.append(digest.hex())
    return keys


def _hash_function(algorithm: str) -> Callable[[object], bytes]:
    encode: Callable[[object], bytes] = partial(pickle.dumps, protocol=_PICKLE_PROTOCOL)
    if algorithm.endswith("_cbor"):
        try:
            import cbor2
        except ImportError:
            raise RefusedError(
                f"a vLLM here hashes by {algorithm}. Run this in its environment, or install cbor2."
            ) from None
        encode = partial(cbor2.dumps, canonical=True)
    if algorithm.startswith("xxhash"):
        return lambda value: xxh3_128_digest(encode(value))
    return lambda value: hashlib.sha256(encode(value)).digest()
