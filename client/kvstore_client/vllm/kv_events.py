"""Announces the pages on this engine's host in vLLM's own stream of KV events."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from vllm.distributed.kv_events import BlockRemoved, BlockStored
from vllm.v1.core.kv_cache_utils import maybe_convert_block_hash
from vllm.v1.engine import EngineCoreRequestType

from kvstore_client.engine.inventory import Inventory
from kvstore_client.engine.serving import Serving
from kvstore_client.parts import Namespace
from kvstore_client.session import Session
from kvstore_client.vllm.pages import Chunk, Pages, page_key

_MEDIUM = "STORAGE"


class Announcer:
    """Events describe the anchor group, whose blocks have `block_tokens` each. `engine` is the EngineCore."""

    def __init__(
        self, session: Session, serving: Serving, engine: Any, pages: Pages, block_tokens: int, hash_tokens: int
    ) -> None:
        self._group, self._block_tokens, self._hash_tokens = pages.anchor, block_tokens, hash_tokens
        self._parts = tuple(group.part for group in pages.dense or [pages.anchor])
        # An idle engine waits for input, and would publish no removal until its next request.
        inputs = getattr(engine, "input_queue", None)
        wake = partial(inputs.put_nowait, (EngineCoreRequestType.WAKEUP, None)) if inputs else lambda: None
        self.inventory: Inventory[Any] = Inventory(session, serving, wake)

    def note(self, namespace: Namespace, request: Any, chunks: Sequence[Chunk]) -> None:
        """A router knows a block by its tokens, so it could not tell these requests' blocks from others'."""
        if request.cache_salt or request.mm_features or request.prompt_embeds is not None or request.resumable:
            return
        own = sorted(chunk for chunk in chunks if chunk.key.endswith(self._group.suffix))
        pages = [(page_key(chunk), self._describe(request, chunk.end_token)) for chunk in own]
        self.inventory.offer(namespace, self._parts, pages)

    def take(self) -> list[Any]:
        removed, stored = self.inventory.take()
        return [BlockRemoved(event.block_hashes, _MEDIUM, event.group_idx) for event in removed] + stored

    def _describe(self, request: Any, end_token: int) -> Any:
        def hash_at(token: int) -> Any:
            return maybe_convert_block_hash(request.block_hashes[token // self._hash_tokens - 1]) if token else None

        start, size, lora = end_token - self._group.chunk_tokens, self._block_tokens, request.lora_request
        return BlockStored(
            block_hashes=list(map(hash_at, range(start + size, end_token + 1, size))),
            parent_block_hash=hash_at(start),
            token_ids=list(request.all_token_ids[start:end_token]),
            block_size=size,
            lora_id=lora.adapter_id if lora else None,
            lora_name=lora.name if lora else None,
            medium=_MEDIUM,
            group_idx=int.from_bytes(self._group.suffix, "big"),
        )
