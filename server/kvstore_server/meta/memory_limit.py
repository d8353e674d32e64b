"""How much of the service's own memory its directory may take."""

from kvstore_proto.errors import NeverFitsError
from kvstore_proto.limits import MIN_META_MEMORY_BYTES
from kvstore_proto.settings.sizes import MIB, format_size
from kvstore_server.memory.host import Host

# The interpreter and its libraries, and the tables whose size does not follow the directory's.
FIXED_BYTES = 160 * MIB
# A container is taken to be the service's own. A host is shared with a node and engines.
_CONTAINER_SHARE, _HOST_SHARE = 0.75, 0.25


def directory_budget(limit_bytes: int | None, host: Host) -> int:
    """Raises NeverFitsError for a limit that the host or container could not honour."""
    most_bytes = host.capacity_bytes
    is_container = most_bytes < host.memory.total_bytes
    if limit_bytes is None:
        limit_bytes = max(int(most_bytes * (_CONTAINER_SHARE if is_container else _HOST_SHARE)), MIN_META_MEMORY_BYTES)
    elif limit_bytes > most_bytes:
        raise NeverFitsError(
            f"memory_limit is {format_size(limit_bytes)}, and this {'container' if is_container else 'host'} has"
            f" {format_size(most_bytes)}: lower it, or leave it out"
        )
    return limit_bytes - FIXED_BYTES
