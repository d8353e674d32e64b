"""Where the pages of one of SGLang's host pools lie in memory. Pools are probed, never recognised by name."""

import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from kvstore_client.engine.addresses import AddressError, Piece, checked
from kvstore_proto import native
from kvstore_proto.errors import SettingsError

# What SGLang's pools raise for a call that their layout does not support.
_UNSUPPORTED = (NotImplementedError, ValueError, AssertionError, AttributeError)


class Buffers(NamedTuple):
    """The address and size of each piece of one part, page after page."""

    addresses: Sequence[int]
    sizes: Sequence[int]
    staging: Any = None  # The tensor behind the addresses, if that is not the pool itself.


class HostPool:
    """The base class. By itself it is a pool with no bytes on this rank, such as DeepSeek-V4's logical anchor."""

    route = "no bytes"
    slices = 0  # How many parts a page is cut into.
    piece_sizes: Sequence[int] = ()

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.slots_per_page = int(getattr(pool, "storage_page_span", None) or pool.page_size)
        self.page_count: int = pool.size // self.slots_per_page

    @property
    def size_bytes(self) -> int:
        return self.page_count * self.slices * sum(self.piece_sizes)

    @property
    def shape(self) -> str:
        """All that decides a part's bytes and is not in the namespace."""
        sizes = "+".join(f"{len(list(same))}x{size}" for size, same in itertools.groupby(self.piece_sizes))
        dtypes = sorted({str(value) for value in vars(self.pool).values() if isinstance(value, torch.dtype)})
        layers = f"{getattr(self.pool, 'start_layer', None)}-{getattr(self.pool, 'end_layer', None)}"
        return f"{self.route}, {self.pool.layout}, layers {layers}, {sizes} bytes, {'/'.join(dtypes)}"

    def pages(self, slots: Any, count: int) -> list[int]:
        """The page numbers of SGLang's `host_indices`. They are checked, because they become raw addresses."""
        step = self.slots_per_page
        # This uses numpy, since each torch operator releases the GIL, and getting it back can take 5 ms.
        all_slots = slots.numpy(force=not slots.is_cpu)
        first_slots = all_slots[::step].tolist()
        pages = [slot // step for slot in first_slots]
        is_whole = len(all_slots) == count * step and sum(first_slots) == step * sum(pages)
        if not is_whole or min(pages) < 0 or max(pages) >= self.page_count:
            raise ValueError(f"{len(all_slots)} slots are not {count} whole pages of {step} inside the pool")
        return pages

    def sources(self, pages: list[int]) -> list[Buffers]:
        """Where a write finds these pages, by slice."""
        return []

    def targets(self, pages: list[int]) -> list[Buffers]:
        """Where a read puts these pages, by slice. Call `finish_read` after the read."""
        return self.sources(pages)

    def finish_read(self, pages: list[int], targets: list[Buffers], arrived: list[bool]) -> None:
        """Brings the pages that arrived into the pool, unless they were read straight into it."""


class AddressedPool(HostPool):
    """A pool that is read and written in place.

    SGLang is asked for addresses only at attach, because it can spend a torch operator on each page. Each piece lies a
    fixed stride after the same piece of the page before, and that is checked at the pool's last page.
    """

    route = "zero-copy"

    def __init__(self, pool: Any, locate: Callable[[Any], Any], slices: int) -> None:
        super().__init__(pool)
        last = self.page_count - 1
        first, second, far = (self._probe(locate, page) for page in (0, min(1, last), last))
        pieces = [Piece(address, after - address, size) for (address, size), (after, _) in zip(first, second)]
        if far != [(piece.first_address + last * piece.stride_bytes, piece.size_bytes) for piece in pieces]:
            raise NotImplementedError("its pages are not evenly spaced")
        whole = checked(pieces, _tensors(pool), self.page_count)
        if slices > 1 and whole != pieces:
            raise AddressError("its slices of heads leave bytes out")
        count = len(whole) // slices
        self.slices = slices if whole else 0
        self.piece_sizes = self._sizes = array("Q", [piece.size_bytes for piece in whole[:count]])
        firsts, strides = (array("Q", [piece[field] for piece in whole]) for field in range(2))
        cuts = [slice(i * count, (i + 1) * count) for i in range(self.slices)]
        self._slices = [(firsts[cut].tobytes(), strides[cut].tobytes()) for cut in cuts]

    def sources(self, pages: list[int]) -> list[Buffers]:
        sizes, packed = self._sizes * len(pages), array("Q", pages).tobytes()
        return [Buffers(array("Q", native.piece_addresses(packed, *pieces)), sizes) for pieces in self._slices]

    def _probe(self, locate: Callable[[Any], Any], page: int) -> list[tuple[int, int]]:
        addresses, sizes = locate(torch.arange(page * self.slots_per_page, (page + 1) * self.slots_per_page))
        return [(address, size) for address, size in zip(_flat(addresses), _flat(sizes), strict=True) if size]


class CopiedPool(HostPool):
    """A pool whose layout gives no addresses. Its pages are copied through SGLang's flat pages."""

    route = "copied"
    slices = 1

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        page = pool.get_data_page(0)
        self._dtype, self._numel = page.dtype, page.numel()
        self.piece_sizes = [page.numel() * page.element_size()]

    def sources(self, pages: list[int]) -> list[Buffers]:
        return _staged(torch.stack([self.pool.get_data_page(page * self.slots_per_page) for page in pages]))

    def targets(self, pages: list[int]) -> list[Buffers]:
        return _staged(torch.empty((len(pages), self._numel), dtype=self._dtype))

    def finish_read(self, pages: list[int], targets: list[Buffers], arrived: list[bool]) -> None:
        for page, flat in itertools.compress(zip(pages, targets[0].staging), arrived):
            self.pool.set_from_flat_data_page(page * self.slots_per_page, flat)


class MarkedPool(HostPool):
    """A pipeline stage with no KV layer. It stores one byte a page, since a page needs a part from every stage."""

    route = "marker"
    slices = 1
    piece_sizes = (1,)

    def sources(self, pages: list[int]) -> list[Buffers]:
        return _staged(torch.zeros((len(pages), 1), dtype=torch.uint8))


def open_pool(name: str, pool: Any, head_slices: int = 1, needs_a_part: bool = False) -> HostPool:
    """Chooses the fastest route that the pool allows."""
    refusal = f"kvstore cannot store the {name!r} pool ({type(pool).__name__}) in the {pool.layout} layout"
    try:
        return _open(pool, head_slices, needs_a_part, refusal)
    except AddressError as error:
        raise SettingsError(
            f"{refusal}: SGLang's addresses for its pages are wrong ({error}), so a read would corrupt them."
            " Use another --hicache-mem-layout, or another version of SGLang."
        ) from None


def _open(pool: Any, head_slices: int, needs_a_part: bool, refusal: str) -> HostPool:
    if head_slices > 1:
        if pool.head_num % head_slices:
            raise SettingsError(
                f"tp_lcm_size cuts this rank's {pool.head_num} KV heads into {head_slices} slices."
                " Choose one that divides the model's KV heads."
            )
        return AddressedPool(pool, lambda slots: pool.get_split_heads_page_buffer_meta(slots, head_slices), head_slices)
    try:
        if pool.get_page_buffer_meta(torch.arange(HostPool(pool).slots_per_page)) is None:
            return HostPool(pool)
        addressed = AddressedPool(pool, pool.get_page_buffer_meta, 1)
        return MarkedPool(pool) if needs_a_part and not addressed.slices else addressed
    except _UNSUPPORTED as error:
        no_addresses = error
    try:
        return CopiedPool(pool)
    except _UNSUPPORTED as no_pages:
        raise SettingsError(
            f"{refusal}: it gives neither addresses ({no_addresses}) nor flat pages ({no_pages})."
            " Use --hicache-mem-layout page_first."
        ) from None


def _tensors(pool: Any) -> list[Any]:
    """The tensors that hold the pool's pages."""
    listed = pool.get_hybrid_pool_buffer() if hasattr(pool, "get_hybrid_pool_buffer") else [pool.kv_buffer]
    # The NPU's ModelSlim MXFP8 pool leaves K's scales out of that list, and out of its addresses.
    listed = [*listed, getattr(pool, "k_scale_host", None)]
    return list({each.data_ptr(): each for each in listed if torch.is_tensor(each) and each.numel()}.values())


def _staged(rows: Any) -> list[Buffers]:
    """`rows` is a new tensor with a row for each page."""
    size_bytes = rows.nbytes // len(rows)
    return [Buffers([rows.data_ptr() + i * size_bytes for i in range(len(rows))], [size_bytes] * len(rows), rows)]


def _flat(values: Sequence[Any]) -> Iterator[int]:
    for value in values:
        yield from value if isinstance(value, list | tuple) else (value,)
