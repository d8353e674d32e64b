"""Namespaces and parts. Their canonical JSON is their identity on the wire, in checksums and in stored epochs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_LABEL_CHARS, MAX_NAME_BYTES, MAX_NAMESPACE_PARTS

VERSION_TRAIT = "weight_version"


@dataclass(frozen=True)
class Namespace:
    """What decides a page's bytes besides its key, and is the same on every rank.

    The CLI shows the label, and which trait sets two namespaces apart.
    """

    label: str
    traits: Mapping[str, str] = field(default_factory=dict)
    page_tokens: int = 0  # for hit rates in tokens; 0 when unknown

    @property
    def is_version(self) -> bool:
        """Whether it is one of a series, each of which is of no use once its clients have moved to the next."""
        return VERSION_TRAIT in self.traits

    @cached_property
    def encoded(self) -> bytes:
        if len(self.label) > MAX_LABEL_CHARS:
            raise RefusedError(f"a namespace's label has {len(self.label)} characters; the most is {MAX_LABEL_CHARS}")
        return _encode([self.label, dict(self.traits), self.page_tokens])

    @cached_property
    def salt(self) -> int:
        """Sets its digests apart where those of all namespaces are kept together."""
        return int(namespace_id(self.encoded)[:16], 16)

    def differences(self, other: "Namespace") -> dict[str, dict[str, str | None]]:
        ours, theirs = ({"label": namespace.label, **namespace.traits} for namespace in (self, other))
        names = sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
        return {name: {"this": ours.get(name), "other": theirs.get(name)} for name in names}

    @classmethod
    def decode(cls, encoded: bytes) -> "Namespace":
        match _decode(encoded):
            case [str(label), dict(traits), int(page_tokens)] if page_tokens >= 0:
                namespace = cls(label, {name: str(value) for name, value in traits.items()}, page_tokens)
                if namespace.encoded == encoded:
                    return namespace
        raise RefusedError("a namespace is malformed")


class Part(NamedTuple):
    """One pool's bytes of a page on one shard. All four fields are its identity.

    Its siblings are the parts with the same `group` and `shards`. A page has the group once it has every shard.
    """

    group: str = "page"
    shard: int = 0
    shards: int = 1
    shape: str = ""  # whatever else decides this shard's bytes: layer range, piece sizes

    @property
    def encoded(self) -> bytes:
        return _encode_part(self)

    @classmethod
    def decode(cls, encoded: bytes) -> "Part":
        match _decode(encoded):
            case [str(group), int(shard), int(shards), str(shape)] if 0 <= shard < shards <= MAX_NAMESPACE_PARTS:
                return cls(group, shard, shards, shape)
        raise RefusedError("a part's name is malformed")


def namespace_id(encoded: bytes) -> str:
    return xxh3_128_hexdigest(encoded)


def short_id(encoded: bytes) -> str:
    """The id that people and routers see, and name a namespace by."""
    return namespace_id(encoded)[:8]


@lru_cache(maxsize=1024)
def _encode_part(part: Part) -> bytes:
    return _encode(part)


def _encode(value: object) -> bytes:
    return _within_limit(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def _decode(encoded: bytes) -> object:
    try:
        return json.loads(_within_limit(encoded))
    except (ValueError, RecursionError):
        return None


def _within_limit(encoded: bytes) -> bytes:
    if len(encoded) > MAX_NAME_BYTES:
        raise RefusedError(f"the name of a namespace or part takes {len(encoded)} bytes; the most is {MAX_NAME_BYTES}")
    return encoded
