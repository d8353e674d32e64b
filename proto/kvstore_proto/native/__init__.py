"""The C kernel: copies, checksums and socket I/O for a whole batch, with one release of the GIL.

Arguments are `bytes` of packed little-endian numbers:

- `addresses` and `sizes` (u64 each) are spans of memory, and `counts` (u32) says how many in a row make each part.
- `digests` has 16 bytes a part. A part's checksum is `crc32c(its bytes, crc32c(its digest, seed))`.
- `segments` (`<QQ`) are mapped address and size; `extents` (`<QQ`) are `segment << 48 | offset` and length.

Sockets must be non-blocking, and deadlines are on `time.monotonic()`'s clock. Nothing that a peer sends is trusted,
but the caller's addresses are. No call touches them after it has returned.
"""

from kvstore_proto.native._native import (
    addresses_of,
    checksums,
    copy,
    crc32c,
    exchange,
    paths,
    read,
    receive,
    send,
    use_path,
    write,
)

__all__ = [
    "addresses_of",
    "checksums",
    "copy",
    "crc32c",
    "exchange",
    "paths",
    "read",
    "receive",
    "send",
    "use_path",
    "write",
]
