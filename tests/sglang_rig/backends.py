"""Builds kvstore's backend through SGLang's own factory, with no server."""

from contextlib import contextmanager

from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, PoolHitPolicy, PoolTransfer
from sglang.srt.mem_cache.storage import StorageBackendFactory
from sglang.srt.runtime_context import get_context

from kvstore_client.sglang.plugin import AS_DYNAMIC
from tests.sglang_rig.pools import slots

ONE_RANK = {"tp_rank": 0, "tp_size": 1, "pp_rank": 0, "pp_size": 1, "attn_cp_rank": 0, "attn_cp_size": 1}


@contextmanager
def attached(url, pools, model, settings=None, flags=None, **config):
    """`settings` are kvstore's, `flags` SGLang's launch flags, and `config` fields of its storage config."""
    extra_config = {"meta_service_url": url, "lookup_timeout_s": 10, "weights_tag": "test", **AS_DYNAMIC}
    fields = {"is_mla_model": False, "enable_storage_metrics": True, "is_page_first_layout": True, "model_name": model}
    config = HiCacheStorageConfig(**ONE_RANK | fields | config, extra_config=extra_config | (settings or {}))
    with get_context().override_server_args(**{"served_model_name": model, "device": "cpu"} | (flags or {})):
        backend = StorageBackendFactory.create_backend("dynamic", config, pools["kv"])
        try:
            backend.register_mem_pool_host(pools["kv"])
            for name, pool in pools.items():
                backend.register_mem_host_pool_v2(pool, name)
            backend.on_host_pools_registered()
        except BaseException:
            backend.close()
            raise
    backend.pools = pools
    try:
        yield backend
    finally:
        backend.close()


def transfer(backend, name, keys, pages=None, policy="all_pages", **fields):
    indices = slots(backend.pools[name], *(pages or range(len(keys))))
    return PoolTransfer(name, indices, keys=list(keys), hit_policy=PoolHitPolicy(policy), **fields)


def probe(name, policy="all_pages", trailing=0, **fields):
    """A side pool as a lookup names it."""
    return PoolTransfer(name, keys=["placeholder"] * trailing or None, hit_policy=PoolHitPolicy(policy), **fields)


def write(backend, keys, name="kv", pages=None, **fields):
    return _move(backend.batch_set_v1, backend.batch_set_v2, transfer(backend, name, keys, pages, **fields))


def read(backend, keys, name="kv", pages=None, **fields):
    return _move(backend.batch_get_v1, backend.batch_get_v2, transfer(backend, name, keys, pages, **fields))


def _move(v1, v2, transfer):
    return v1(transfer.keys, transfer.host_indices) if transfer.name == "kv" else v2([transfer])[transfer.name]
