"""`KVStoreConnector`: vLLM's OffloadingConnector, with kvstore behind its host tier.

vLLM builds one in each worker and one in the scheduler. Only the scheduler's speaks to kvstore, for all of them.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.config import build_offloading_config
from vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector import OffloadingConnector
from vllm.v1.core import kv_cache_utils

from kvstore_client.engine.embedded_node import ensure_embedded_node
from kvstore_client.engine.patching import caller, wrap
from kvstore_client.engine.serving import Serving
from kvstore_client.session import Session
from kvstore_client.vllm import config, identity, namespace, reused_blocks, rows
from kvstore_client.vllm.adapters import Adapters
from kvstore_client.vllm.kv_events import Announcer
from kvstore_client.vllm.pages import Pages
from kvstore_client.vllm.tier import KVStoreTier
from kvstore_client.vllm.weight_updates import ServedWeights
from kvstore_proto.errors import SettingsError
from kvstore_proto.settings.sizes import format_size

_ENGINE_CORE = "vllm.v1.engine.core"

log = logging.getLogger(__name__)


class KVStoreConnector(OffloadingConnector):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        for name in ("kvstore", "kvstore_client"):  # vLLM shows only what its own logger gets.
            logging.getLogger(name).parent = logging.getLogger("vllm")
        extra_config = vllm_config.kv_transfer_config.kv_connector_extra_config
        config.add_tier(extra_config)
        config.check_engine(vllm_config)
        self._settings = config.settings_in(extra_config)
        if self._settings.kv_events and not getattr(vllm_config.kv_events_config, "enable_kv_cache_events", False):
            raise SettingsError("kv_events needs a stream: add --kv-events-config '{\"enable_kv_cache_events\": true}'")
        if len(stages := kv_cache_config.pipeline_stages) > 1:
            extra_config[config.STAGE_BYTES] = max(stage.bytes_per_block for stage in stages)
        super().__init__(vllm_config, role, kv_cache_config)
        self._share: rows.Share | None = None
        self._pages: Pages | None = None
        if role == KVConnectorRole.SCHEDULER:
            self._tier = next(tier for tier in self.scheduler.manager.secondary_tiers if isinstance(tier, KVStoreTier))
            if not (calling := caller(_ENGINE_CORE)):
                raise SettingsError("kvstore cannot see weight updates in this vLLM, where no EngineCore builds it")
            self._engine = calling["self"]

    @classmethod
    def build_prom_metrics(cls, vllm_config: Any, metric_types: Any, *args: Any, **kwargs: Any) -> Any:
        """The API server has its own copy of the configuration, and builds no connector."""
        config.add_tier(vllm_config.kv_transfer_config.kv_connector_extra_config)
        identity.publish(vllm_config, metric_types)
        return super().build_prom_metrics(vllm_config, metric_types, *args, **kwargs)

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        super().register_kv_caches(kv_caches)
        if self._share is None:
            reused_blocks.save_first()
        self._share = rows.share_of(self.connector_worker, kv_caches)

    def get_handshake_metadata(self) -> rows.Share | None:
        return self._share

    def set_xfer_handshake_metadata_pp_aware(self, metadata: Mapping[tuple[int, int], rows.Share]) -> None:
        """The last step of an engine's start. It is repeated after a sleep, with the same rows."""
        if self._pages is None:
            with self._freeing_host_tier_on_error():
                self._attach([metadata[place] for place in sorted(metadata)])

    def on_new_request(self, request: Any) -> None:
        if is_shared := self._adapters.admit(request):
            self._tier.admit(request, is_shared)
        super().on_new_request(request)

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> Any:
        self._weights.note_request(has_media=bool(request.mm_features))
        matched = super().get_num_new_matched_tokens(request, num_computed_tokens)
        # vLLM keeps a window or a state where prompts fork, but sees only the forks in its own tiers.
        fork_token = min(self._tier.fork_token(request), request.num_tokens - 1)
        request.shared_prefix_boundary = max(request.shared_prefix_boundary, fork_token)
        return matched

    def _max_loadable_tokens(self, request: Any, num_computed_tokens: int) -> int | None:
        """The tail of a hit that is longer than the host tier would push out its head, and all of it would be lost."""
        limit: int | None = super()._max_loadable_tokens(request, num_computed_tokens)
        if self._most_hit_tokens is None or self._pages is None:
            return limit
        fitting = self._most_hit_tokens - num_computed_tokens % self._pages.page_tokens  # It must end with a page.
        return fitting if limit is None else min(limit, fitting)

    def take_events(self) -> Iterator[Any]:
        yield from super().take_events()
        if self._tier.announcer:
            yield from self._tier.announcer.take()

    def _reset(
        self, original: Callable[..., bool], reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        if is_done := original(reset_running_requests, reset_connector):
            if reset_connector:
                self._adapters.caches_emptied()
            if self._tier.announcer:
                self._tier.announcer.inventory.repeat()
        return is_done

    def _attach(self, shares: list[rows.Share]) -> None:
        vllm_config, settings, tier = self._vllm_config, self._settings, self._tier
        offloading = build_offloading_config(vllm_config, self._kv_cache_config)
        groups = rows.groups_of(offloading, shares, tier.block_size_bytes)
        files, parallel = namespace.LaunchFiles(vllm_config), vllm_config.parallel_config
        # Each data-parallel rank has requests that no other counts.
        session = Session(
            settings, identity.engine_name(vllm_config, settings), parallel.data_parallel_index, leads=True
        )
        self._pages = pages = Pages(session, groups, offloading.cache.tokens_per_hash)
        self._most_hit_tokens = pages.tokens_that_fit(tier.rows)
        self._check_host_tier(vllm_config.model_config.max_model_len)
        ensure_embedded_node(settings, ranks_on_host=parallel.data_parallel_size_local or 1, host_pool_bytes=0)

        self._weights = ServedWeights(files.model, files.traits["weights"], files.checkpoint, files.has_draft)
        self._weights.follow(self._engine)
        self._adapters = Adapters()
        if vllm_config.lora_config:
            self._adapters.follow(self._engine, kv_cache_utils)
        wrap(self._engine, "reset_prefix_cache", self._reset)
        serving = Serving(session, settings, self._weights)
        serving.follow(namespace.at_launch(vllm_config, offloading, settings, files, shares, pages.page_tokens))
        tier.start(session, serving, pages, settings.lookup_timeout_s)
        if settings.kv_events:
            block_tokens = pages.page_tokens // offloading.cache.blocks_per_chunk
            sizes = block_tokens, offloading.cache.tokens_per_hash
            tier.announcer = Announcer(session, serving, self._engine, pages, *sizes)
            log.info("kvstore publishes KV events for the pages on this host that this engine writes or reads.")
        for group in groups:
            log.info("kvstore stores %s: %s", group.part.group, group.part.shape)

    def _check_host_tier(self, longest_tokens: int) -> None:
        size = format_size(self._tier.rows * self._tier.block_size_bytes)
        if self._most_hit_tokens == 0:
            raise SettingsError(f"vLLM's host tier has {size}, which is too small for any hit. Raise cpu_bytes_to_use.")
        if self._most_hit_tokens is not None and self._most_hit_tokens < longest_tokens:
            log.warning(
                "A hit must fit in vLLM's host tier, whose %s hold %d of the %d tokens that a prompt may have."
                " Raise cpu_bytes_to_use for longer hits.",
                size,
                self._most_hit_tokens,
                longest_tokens,
            )

    @contextlib.contextmanager
    def _freeing_host_tier_on_error(self) -> Iterator[None]:
        """vLLM does not stop its workers if it fails this late, and their files in /dev/shm would outlive them."""
        try:
            yield
        except Exception:
            self.shutdown()
            self._engine.model_executor.shutdown()
            raise
