"""How much of the service's own memory its directory may take."""

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings.sizes import MIB, format_size
from kvstore_server.memory.host import Host

# The interpreter and its libraries, and the tables whose size does not follow the directory's.
FIXED_BYTES = 160 * MIB
_LEAST_DIRECTORY_BYTES = 8 * MIB
# A container is taken to be the service's own. A host is shared with a node and engines.
_CONTAINER_SHARE, _HOST_SHARE = 0.75, 0.25


def directory_budget(limit_bytes: int | None, host: Host) -> int:
    """Raises KVStoreError for a limit that is too low to run in, or that the host or container could not honour."""
    least_bytes, most_bytes = FIXED_BYTES + _LEAST_DIRECTORY_BYTES, host.capacity_bytes
    is_container = most_bytes < host.memory.total_bytes
    if limit_bytes is None:
        return max(int(most_bytes * (_CONTAINER_SHARE if is_container else _HOST_SHARE)), least_bytes) - FIXED_BYTES
    if limit_bytes < least_bytes:
        raise KVStoreError(f"memory_limit is {format_size(limit_bytes)}: make it {format_size(least_bytes)} or more")
    if limit_bytes > most_bytes:
        raise KVStoreError(
            f"memory_limit is {format_size(limit_bytes)}, and this {'container' if is_container else 'host'} has"
            f" {format_size(most_bytes)}: lower it, or leave it out"
        )
    return limit_bytes - FIXED_BYTES
