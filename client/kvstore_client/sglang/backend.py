"""`KVStoreBackend`: SGLang's storage calls, turned into a namespace, parts and (address, size) pieces."""

import contextlib
import io
import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from sglang.srt.mem_cache.hicache_storage import HiCacheStorage, PoolTransfer, PoolTransferResult
from sglang.srt.observability.metrics_collector import StorageMetrics

from kvstore_client.engine.embedded_node import ensure_embedded_node
from kvstore_client.engine.patching import caller, wrap
from kvstore_client.engine.samples import Samples
from kvstore_client.engine.serving import Launch, Serving
from kvstore_client.engine.sharding import Rank
from kvstore_client.parts import Batch, Part
from kvstore_client.session import Session
from kvstore_client.sglang import adapters, compat, decode_offload, hooks, scheduler
from kvstore_client.sglang import namespace as naming
from kvstore_client.sglang.hit_policies import ALL_PAGES, BLOCK_GROUPS, Hit, SidePool, longest_hit
from kvstore_client.sglang.host_pools import HostPool, open_pool
from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import BackendSettings, load

KV = "kv"
_DECODE_PROBE = "__storage_hit_query__"  # A PD decode server gives this request id to all of its own lookups.
_ROLE_SWITCH = "sglang.srt.disaggregation.role_switch"
_HYBRID_CONTROLLER = "sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller"
_PAGE_SIZE_1 = (
    "SGLang's page size is 1, so kvstore keeps, looks up and checks every token as a page of its own. That takes 64"
    " times the memory and work in the metadata service, and SGLang copies a prompt's keys again for every 128 tokens"
    " that it stores. Start SGLang with --page-size 64."
)

log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    host: HostPool
    parts: list[Part]
    shared: bool  # Whether other ranks read the same bytes.


class KVStoreBackend(HiCacheStorage):  # type: ignore[misc]
    """Each rank has one, and a second under decode offload. SGLang calls it from four threads at once."""

    rank_keyed_mha_drafts = True

    def __init__(self, storage_config: Any, _unused: object = None) -> None:
        self._config = storage_config
        extra_config = storage_config.extra_config
        settings = load(BackendSettings, overrides=extra_config)
        # SGLang's Mooncake backend reads a map of NICs by this rank too.
        own_nics = ",".join(settings.device_names(storage_config.tp_rank))
        self._settings = settings.model_copy(update={"device_name": own_nics or None})
        # SGLang reads this once we are built. Without it every page would take a second copy.
        extra_config["interface_v1"] = 1
        self._rank = compat.rank_of(storage_config)
        self._pools: dict[str, _Stored] = {}
        self._reads, self._writes = Samples(), Samples()
        self._nameless_lookups = itertools.count()
        self._engine = self._settings.engine_name or compat.server_name()
        self._session = Session(self._settings, self._engine, compat.global_rank(), self._rank.leads)
        self._serving = Serving(self._session, self._settings, hooks.weights)
        self.publishes_kv_events = settings.kv_events
        self._announcer = None
        if settings.kv_events:
            from kvstore_client.sglang.kv_events import Announcer

            self._announcer = Announcer(self._session, self._serving, self._rank.pp_size)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        compat.check_version(mem_pool_host)
        self.mem_pool_host = mem_pool_host
        self._register(KV, mem_pool_host)
        rank = self._rank_for(mem_pool_host)
        # SGLang elects the writer of replicated pages by TP rank alone, which would leave other CP ranks' unwritten.
        self.requires_rank_local_backup = rank.cp_size > 1 and rank.cp_within_tp
        is_replicated = compat.is_replicated(self._config, mem_pool_host)
        self.kv_event_shard, self.kv_event_shard_count = self._rank.among_shards(rank, is_replicated)
        self._is_first = not hooks.weights.listeners
        _hook_into_callers()
        launch = self._at_launch(mem_pool_host, rank, is_replicated)
        if mem_pool_host.page_size == 1 and self._is_first and self._rank.leads and compat.global_rank() == 0:
            log.warning(_PAGE_SIZE_1)
        self._serving.follow(launch)
        if not hasattr(HiCacheStorage, "on_host_pools_registered"):  # SGLang 0.5.10 does not call it.
            self.on_host_pools_registered()

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: Any) -> None:
        if host_pool is self.mem_pool_host:
            self._pools[str(host_pool_name)] = self._pools[KV]
            return
        with _detaching_on_error():
            self._register(str(host_pool_name), host_pool)

    def on_host_pools_registered(self) -> None:
        pool_bytes = sum(host.size_bytes for host in {stored.host for stored in self._pools.values()})
        # Beside HiCache's pools, decode offload makes another of the anchor's size, and attaches it next.
        has_later_pool = self._is_first and compat.offloads_decode() and compat.flag("enable_hierarchical_cache")
        with _detaching_on_error():
            ensure_embedded_node(
                self._settings,
                ranks_on_host=compat.ranks_on_host(),
                host_pool_bytes=pool_bytes,
                later_pool_bytes=self._pools[KV].host.size_bytes if has_later_pool else 0,
            )

    def batch_exists(self, keys: list[str], extra_info: Any = None) -> int:
        # A logical anchor stores no bytes, so it cannot tell by itself whether a page is stored.
        return self._lookup(keys, (), extra_info).pages if self._pools[KV].parts else 0

    def batch_exists_v2(self, keys: list[str], pool_transfers: Any = None, extra_info: Any = None) -> Any:
        return PoolTransferResult(*self._lookup(keys, pool_transfers or (), extra_info))

    def batch_get_v1(self, keys: list[str], host_indices: Any, extra_info: Any = None) -> list[bool]:
        return self.batch_get_v2([PoolTransfer(KV, host_indices, keys=keys)], extra_info)[KV]

    def batch_set_v1(self, keys: list[str], host_indices: Any, extra_info: Any = None) -> list[bool]:
        return self.batch_set_v2([PoolTransfer(KV, host_indices, keys=keys)], extra_info)[KV]

    def batch_get_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        return self._move(transfers, None, extra_info)

    def batch_set_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        # The prefix is sure to end at the first key's parent only where a transfer covers a whole tree node.
        whole_node = any(transfer.hit_policy == ALL_PAGES for transfer in transfers)
        return self._move(transfers, _prefix(extra_info)[-1:] if whole_node else (), extra_info)

    def get_stats(self) -> Any:
        """The scheduler calls this at every step."""
        if not (self._reads or self._writes):
            return None
        (read_pages, read_speeds), (written_pages, write_speeds) = self._reads.take(), self._writes.take()
        return StorageMetrics(read_pages, written_pages, read_speeds, write_speeds)

    def pending_kv_events(self) -> int:
        return self._announcer.pending() if self._announcer else 0

    def take_kv_events(self) -> list[Any]:
        return self._announcer.take() if self._announcer else []

    def clear(self) -> None:
        """Empties the namespace that this engine uses, or used last. Every rank is asked, and one is enough."""
        if not self._rank.leads:
            return
        if caller(_ROLE_SWITCH):
            log.info("kvstore keeps its pages through this PD role switch: other servers share them.")
        elif namespace := self._serving.last_namespace:
            self._session.clear(namespace, who=f"SGLang {self._engine}")

    def close(self) -> None:
        self._serving.stop()
        if announcer := self._announcer:
            self._announcer = None
            announcer.close()
        self._session.close()

    def _copying_call(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError('kvstore takes only the zero-copy calls. Put "interface_v1": 1 in the extra config.')

    get = set = exists = batch_get = batch_set = _copying_call

    def _register(self, name: str, pool: Any) -> None:
        rank, replicated = self._rank_for(pool), compat.is_replicated(self._config, pool)
        slices = 1 if replicated else self._head_slices(pool, rank)
        host = open_pool(name, pool, slices, needs_a_part=name == KV and rank.pp_size > 1)
        parts = rank.parts(name, host.shape, is_anchor=name == KV, replicated=replicated, head_slices=slices)
        shared = rank.cp_size < self._rank.cp_size or (replicated and rank.copies > 1)
        self._pools[name] = _Stored(host, parts[: host.slices], shared)
        log.info("kvstore stores the %s pool: %s", name, host.shape)

    def _at_launch(self, anchor: Any, rank: Rank, is_replicated: bool) -> Launch:
        tp_shards = 1 if is_replicated else rank.tp_size * max(1, self._pools[KV].host.slices)
        traits = {"tp_shards": tp_shards, "cp_size": rank.cp_size, "lora_paths": adapters.key_by_content()}
        return naming.at_launch(self._config, self._settings, anchor, traits)

    def _rank_for(self, pool: Any) -> Rank:
        """CP ranks that hold the same bytes name them as a server without CP does, and so store them once."""
        is_replicated = self._rank.cp_size > 1 and compat.is_replicated_over_cp(self._config, pool)
        return self._rank.without_cp() if is_replicated else self._rank

    def _head_slices(self, pool: Any, rank: Rank) -> int:
        """Servers of different TP sizes share pages by cutting them as a server of size `tp_lcm_size` would."""
        slices: int = (self._config.tp_lcm_size or rank.tp_size) // rank.tp_size
        if slices > 1 and (pool.layout != "page_head" or rank.cp_size > 1):
            log.warning("tp_lcm_size has no effect: it needs --hicache-mem-layout page_head, and KV not sharded by CP.")
            return 1
        return slices

    def _lookup(self, keys: list[str], transfers: Sequence[Any], extra_info: Any) -> Hit:
        """Asks about every pool in one call. A transfer's own keys are placeholders, and only their number matters."""
        namespace = self._serving.namespace
        if namespace is None or not keys:
            return Hit(0, {}, [])
        needed = {KV: True} | {str(transfer.name): transfer.hit_policy == ALL_PAGES for transfer in transfers}
        dense = [part for name in needed if needed[name] for part in self._pools[name].parts]
        sparse = [part for name in needed if not needed[name] for part in self._pools[name].parts]
        request_id = self._request_id(keys, extra_info)
        found = self._session.lookup(namespace, keys, dense, sparse, _prefix(extra_info), request_id)
        by_part = dict(zip(dense + sparse, found))
        stored = {name: _in_all([by_part[part] for part in self._pools[name].parts], len(keys)) for name in needed}
        side_pools = [
            SidePool(str(transfer.name), stored[str(transfer.name)], transfer.hit_policy, _policy_pages(transfer))
            for transfer in transfers
        ]
        return longest_hit(stored[KV], side_pools)

    def _request_id(self, keys: list[str], extra_info: Any) -> str:
        request_id = (getattr(extra_info, "extra_info", None) or {}).get("request_id", _DECODE_PROBE)
        if request_id == _DECODE_PROBE:
            # Ranks make the same lookups in the same order.
            request_id = f"{next(self._nameless_lookups)} {keys[-1]}"
        return f"{self._engine} {request_id}"

    def _move(
        self, transfers: Sequence[Any], write_after: Sequence[str] | None, extra_info: Any
    ) -> dict[str, list[bool]]:
        """Reads the transfers, or writes them after the given prefix, all in one call."""
        started_s = time.perf_counter()
        namespace, writing = self._serving.namespace, write_after is not None
        transfers_with_keys = [transfer for transfer in transfers if transfer.keys]
        results: dict[str, list[bool]] = {str(transfer.name): [] for transfer in transfers}
        if namespace is None:
            for transfer in transfers_with_keys:
                results[str(transfer.name)] += [False] * len(transfer.keys)
            return results

        moves = []
        batches: list[Batch] = []
        for transfer in transfers_with_keys:
            host, parts, shared = self._pools[str(transfer.name)]
            pages = host.pages(transfer.host_indices, len(transfer.keys))
            buffers = host.sources(pages) if writing else host.targets(pages)
            moves.append((transfer, host, parts, pages, buffers))
            for part, (addresses, sizes, _) in zip(parts, buffers):
                batch = Batch(part, transfer.keys, addresses, sizes, None, shared, self._counts(transfer, batches))
                # A block's key is its last page's, so the key before it is not its parent.
                batches += _page_by_page(batch) if writing and transfer.hit_policy == BLOCK_GROUPS else [batch]

        if not batches:
            outcomes = []
        elif write_after is None:
            outcomes = self._session.read(namespace, batches)
        else:
            outcomes = self._session.write(namespace, batches, write_after)
        (self._writes if writing else self._reads).add(batches, outcomes, started_s)

        flags = io.BytesIO(b"".join(outcomes))
        for transfer, host, parts, pages, buffers in moves:
            done = list(map(bool, _in_all([flags.read(len(pages)) for _ in buffers], len(pages))))
            if not writing:
                host.finish_read(pages, buffers, done)
            results[str(transfer.name)] += done
            if (announcer := self._announcer) and parts and self._stands_for_page(transfer):
                announcer.note(namespace, parts, itertools.compress(transfer.keys, done), extra_info)
        return results

    def _counts(self, transfer: Any, earlier: list[Batch]) -> bool:
        """Whether stats count this part as the page. Only one part of one rank may, or pages would count twice."""
        is_counted = any(batch.counts_as_page for batch in earlier)
        return self._rank.leads and not is_counted and self._stands_for_page(transfer)

    def _stands_for_page(self, transfer: Any) -> bool:
        """The KV does, or else any full pool. A window or a recurrent state is stored for only some of the pages."""
        anchor = self._pools[KV]
        return self._pools[str(transfer.name)] is anchor if anchor.parts else bool(transfer.hit_policy == ALL_PAGES)


def _hook_into_callers() -> None:
    """SGLang tells a backend neither who calls it nor why, so the call stack is the only sign of either."""
    if not hooks.install():
        log.warning("kvstore cannot see live weight updates in this SGLang. Restart it to change its weights.")
    if calling := caller(scheduler.MODULE):
        scheduler.current.attach(calling["self"])
    if calling := caller(decode_offload.MODULE):
        wrap(calling["self"], "_trigger_backup", decode_offload.write_with_parent)


@contextlib.contextmanager
def _detaching_on_error() -> Iterator[None]:
    """SGLang undoes a failed attach only up to the anchor pool, and would refuse the next attach as a second one."""
    try:
        yield
    except KVStoreError:
        if calling := caller(_HYBRID_CONTROLLER):
            calling["self"].detach_storage_backend()
        raise


def _prefix(extra_info: Any) -> Sequence[str]:
    keys = getattr(extra_info, "prefix_keys", None)
    return keys if keys and keys[0] is not None else ()  # The default in SGLang 0.5.10 is (None,).


def _policy_pages(transfer: Any) -> int:
    return int(transfer.block_pages) if transfer.hit_policy == BLOCK_GROUPS else len(transfer.keys or ())


def _in_all(flags: Sequence[bytes], count: int) -> bytes:
    """Has 1 for each page for which every one of `flags` has 1."""
    if len(flags) == 1:
        return flags[0]
    both = int.from_bytes(b"\1" * count, "little")
    for one in flags:
        both &= int.from_bytes(one, "little")
    return both.to_bytes(count, "little")


def _page_by_page(batch: Batch) -> list[Batch]:
    pieces = len(batch.sizes) // len(batch.keys)
    return [
        batch._replace(keys=[key], addresses=batch.addresses[at : at + pieces], sizes=batch.sizes[at : at + pieces])
        for key, at in zip(batch.keys, itertools.count(0, pieces))
    ]
