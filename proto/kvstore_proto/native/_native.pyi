from collections.abc import Sequence
from mmap import mmap
from typing import Generic, TypeAlias, TypeVar

_Span = TypeVar("_Span")

# (fd, message, seed, digests, addresses, sizes, counts, segments). Without segments, the bytes travel on the socket.
_Request: TypeAlias = tuple[int, bytes, int, bytes, bytes, bytes, bytes, bytes | None]
# The same, followed by the node's entries if the caller has them already. The socket is then not used.
_Answered: TypeAlias = tuple[int, bytes, int, bytes, bytes, bytes, bytes, bytes, bytes]
# (the socket to this process's RDMA agent, the peer agent's name, the buffer's address, the longest wait for a chunk)
_Lane: TypeAlias = tuple[int, bytes, int, float]
# A request followed by its lane, as in staging.h. A read has the segments of the node's agent, and a write has none.
_Staged: TypeAlias = tuple[int, bytes, int, bytes, bytes, bytes, bytes, bytes | None, _Lane]
# (errno or 0, a status byte for each part, the payload of a message that came in place of the entries, seconds taken)
_Result: TypeAlias = tuple[int, bytes, bytes, float]

STAGED_CHUNK_BYTES: int

def crc32c(data: bytes, seed: int = 0) -> int:
    """CRC32C of `data`, continuing from `seed` as `zlib.crc32` does."""

def checksums(seed: int, digests: bytes, addresses: bytes, sizes: bytes, counts: bytes, /) -> bytes:
    """The checksum of each part, as packed u32."""

def addresses_of(views: list[memoryview], writable: bool) -> bytes:
    """The address of each C-contiguous view, as packed u64. It is valid for as long as the caller keeps the view."""

def exchange(fd: int, request: bytes, deadline: float, stall_s: float = 0, /) -> tuple[int, int, bytes]:
    """Send `request` as it is, receive exactly one frame, and return its version, kind and payload.

    Raises TimeoutError at the deadline, or once no byte has moved for `stall_s` if that is given. Raises
    ConnectionError if the stream ends, and OSError(EPROTO) for a bad prefix.
    """

def read(
    requests: Sequence[_Request | _Answered | _Staged], deadline: float, threads: int, stall_s: float = 0, /
) -> list[_Result]:
    """Fill the parts of all node requests at once, with `threads` copy threads in all but at least one a request.

    Parts finished before an error keep their status and the rest are FAILED. After an error the connection must be
    closed.
    """

def write(
    requests: Sequence[_Request | _Staged], deadline: float, threads: int, stall_s: float = 0, /
) -> list[_Result]:
    """Store the parts of all node requests at once, as `read` fills them. After an error no part is OK or PRESENT."""

def send(
    fd: int, head: bytes, extents: bytes, segments: bytes, segment_fds: bytes, deadline: float, stall_s: float = 0, /
) -> None:
    """Send `head`, then the bytes of `extents`. Raises as `exchange` does.

    `segment_fds` (packed i32) has the file that each segment maps from offset 0, or -1. Bytes are not snapshotted: an
    extent that is overwritten after the call may arrive with its new content.
    """

def receive(
    fd: int,
    seed: int,
    digests: bytes,
    extents: bytes,
    counts: bytes,
    segments: bytes,
    trailer_size: int,
    deadline: float,
    stall_s: float = 0,
    lane: _Lane = ...,
    sources: bytes = ...,
    /,
) -> tuple[bytes, bytes]:
    """Receive parts into their extents, then a trailer. Returns their checksums and it. Raises as `exchange` does.

    With a lane, the parts are pulled from `sources` (`<QQ`) as in staging.h. The socket is the writer's, or -1.
    """

def erase(extents: bytes, segments: bytes, /) -> None:
    """Overwrite the extents with zeros."""

def paths() -> list[str]:
    """The code paths that this CPU can run. The first is the default and the last is "portable"."""

def use_path(name: str, /) -> None:
    """Switch the whole process to another path, for tests. No other call may be running."""

def split_digests(digests: bytes, /) -> list[bytes]: ...
def chains(digests: bytes, parents: bytes, /) -> list[tuple[int, int]]:
    """Covers the pages with the longest (start, stop) ranges in which each is the parent of the next."""

def sample_digests(digests: bytes, salt: int, below: int, /) -> list[int]:
    """Each digest's second u64 xor the salt, where that is below the bound."""

def holder_ranges(holders: bytes, /) -> list[tuple[int, int, int]]:
    """(node number, start, stop) for each range of pages with one holder, from packed u16."""

def measure_sizes(sizes: bytes, /) -> tuple[int, int, int]:
    """The sum, the least and the most of packed u32. With none, the least is 2**32 - 1 and the most is 0."""

def piece_addresses(pages: bytes, firsts: bytes, strides: bytes, /) -> bytes:
    """`first + page * stride` for each piece, page after page. All are packed u64. numpy would release the GIL."""

def join_slices(records: Sequence[bytes], start: int, stop: int = ..., /) -> bytes:
    """`record[start:stop]` of each, end to end."""

def interleave(rows: int, columns: tuple[bytes | list[bytes], ...], /) -> list[bytes]:
    """A record for each row, of its field from each of up to 8 columns. A column that is no list has equal fields."""

def add_ghosts(table: mmap, bloom_filter: mmap, digests: bytes, salt: int, note: int, /) -> None:
    """Puts the pages in both. The table has buckets of 64 bytes, each for its 8 latest pages and their u32 notes.

    A page's places are remainders, so two copies of a table or a filter end to end hold all that one did.
    """

def find_ghost(table: mmap, digest: bytes, salt: int, /) -> int | None:
    """The page's latest note."""

def is_in_filter(bloom_filter: mmap, digest: bytes, salt: int, /) -> bool: ...

class Index(Generic[_Span]):
    """Maps pages' digests to spans. A span is any object whose `digests` has all the pages that map to it."""

    def __len__(self) -> int: ...
    def get(self, digest: bytes, /) -> _Span | None: ...
    def add(self, digests: bytes, span: _Span, /) -> int:
        """Maps the pages up to the first that is mapped already, which may be a repeat. Returns how many."""

    def move(self, digests: bytes, span: _Span, /) -> int:
        """Maps all the pages, whatever they mapped to."""

    def remove(self, digests: bytes, /) -> None:
        """Raises KeyError at a page that is not mapped."""

    def matches(self, digests: bytes, start: int = 0, most: int = ..., /) -> list[tuple[_Span | None, int, int, int]]:
        """Covers the pages from `start` with at most that many of the longest (span, offset, first page, pages).

        The pages stand in the span from that offset, or are in none.
        """
