"""The C extension. It copies, checksums and does socket I/O for a whole batch, with one release of the GIL at most.
It also has the directory's index, and the loops over a call's pages.

_native.pyi describes each function. Their arguments are `bytes` of packed little-endian numbers:

- `addresses` and `sizes` (u64 each) are pieces of memory, and `counts` (u32) says how many in a row make each part.
- `digests` has 16 bytes a part. A part's checksum is `crc32c(its bytes, crc32c(its digest, seed))`.
- `segments` (`<QQ`) are mapped address and size; `extents` (`<QQ`) are `segment << 48 | offset` and length.

Sockets must be non-blocking, and deadlines are on `time.monotonic()`'s clock. Nothing that arrives on a socket is
trusted, but the caller's addresses are. No call touches them after it has returned.
"""

from kvstore_proto.native._native import *  # noqa: F403
