"""Keys that other systems put in the files and the environment that we read."""

import os

from kvstore_proto.settings.sizes import GIB, MIB

MEMCACHE_CONFIG_VARIABLE = "SGLANG_HICACHE_MEMCACHE_CONFIG_PATH"

_SGLANG_KEYS = {
    "allocator",
    "backend_name",
    "class_name",
    "file_storage_path",
    "hicache_storage_pass_prefix_keys",
    "interface_v1",
    "module_path",
    "tp_lcm_size",
}

_NO_DEVICE_MEMORY = "only host memory is pooled"
_NO_LOG_FILES = "logs go to standard error"
_ATTACH_WAITS = "attach and attach_timeout_s say how to wait for the cluster"

# Ascend MemCache's settings that mean nothing here, each with the reason. They are accepted.
MEMCACHE_KEYS = {
    "check_server": _ATTACH_WAITS,
    "conf_file_path": "MemCache does not read it either",
    "config_store_url": "the metadata service needs no config store",
    "device_id": _NO_DEVICE_MEMORY,
    "hbm_size": _NO_DEVICE_MEMORY,
    "hcom_url": "a node picks its own address, or takes data_url",
    "init_bm": "every client can read and write",
    "log_path": _NO_LOG_FILES,
    "log_rotation_file_count": _NO_LOG_FILES,
    "log_rotation_file_size": _NO_LOG_FILES,
    "max_dram_size": "nodes may differ in size",
    "max_hbm_size": _NO_DEVICE_MEMORY,
    "memcache_metrics_url": _ATTACH_WAITS,
}

# Mooncake Store's settings, each with what to do instead. They are refused: ignoring one would change its meaning.
MOONCAKE_KEYS = {
    "client_server_address": "remove it: a node on this host is found by itself",
    "global_segment_size": "use dram_size, which is for each rank or node and not a total",
    "local_buffer_size": "remove it: pages are copied in place",
    "local_hostname": "use data_url, or remove it",
    "master_metrics_port": "use metrics_url on kvstore-meta",
    "master_server_address": "use meta_service_url",
    "metadata_server": "remove it: meta_service_url is the only service",
    "standalone_storage": "run kvstore-node and leave dram_size out",
    "tenant_id": "use extra_backend_tag",
}


def belongs_to_sglang(key: str) -> bool:
    return key in _SGLANG_KEYS or key.startswith("prefetch_")


def sglang_huge_page_bytes() -> int:
    """The size of the huge pages that an SGLang with this environment wants for its host pools, or 0."""
    if os.environ.get("SGLANG_HUGEPAGE_MODE", "").strip().lower() == "off":
        return 0
    return {"2MB": 2 * MIB, "1GB": GIB}.get(os.environ.get("SGLANG_HUGEPAGE_SIZE", "").strip().upper(), 0)
