"""Where the pages of one of SGLang's host pools lie in memory. Pools are probed, never recognised by name."""

import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from kvstore_client.engine.addresses import AddressError, Piece, checked, tensors_of
from kvstore_proto.errors import SettingsError

# What SGLang's pools raise for a call that their layout does not support.
_UNSUPPORTED = (NotImplementedError, ValueError, AssertionError, AttributeError)


class Runs(NamedTuple):
    """One part's pieces, page after page."""

    addresses: Sequence[int]
    sizes: Sequence[int]
    staging: Any = None  # the tensor behind the addresses, where that is not the pool itself


class HostPool:
    """A pool that holds no bytes on this rank, such as DeepSeek-V4's logical anchor; and the base of the others."""

    route = "no bytes"
    slices = 0  # parts that a page is cut into

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.slots_per_page = int(getattr(pool, "storage_page_span", None) or pool.page_size)
        self.page_count: int = pool.size // self.slots_per_page
        self.piece_sizes: list[int] = []

    @property
    def size_bytes(self) -> int:
        return self.page_count * self.slices * sum(self.piece_sizes)

    @property
    def shape(self) -> str:
        """All that decides a part's bytes and is not in the namespace."""
        sizes = "+".join(f"{len(list(run))}x{size}" for size, run in itertools.groupby(self.piece_sizes))
        dtypes = sorted({str(value) for value in vars(self.pool).values() if isinstance(value, torch.dtype)})
        layers = f"{getattr(self.pool, 'start_layer', None)}-{getattr(self.pool, 'end_layer', None)}"
        return f"{self.route}, {self.pool.layout}, layers {layers}, {sizes} bytes, {'/'.join(dtypes)}"

    def pages(self, slots: Any, count: int) -> list[int]:
        """The page numbers of SGLang's `host_indices`. Checked, because they become raw addresses."""
        span = self.slots_per_page
        # Through numpy, since each torch operator lets go of the GIL, and getting it back can take 5 ms.
        all_slots = slots.numpy(force=not slots.is_cpu)
        first_slots = all_slots[::span].tolist()
        pages = [slot // span for slot in first_slots]
        is_whole = len(all_slots) == count * span and sum(first_slots) == span * sum(pages)
        if not is_whole or min(pages) < 0 or max(pages) >= self.page_count:
            raise ValueError(f"{len(all_slots)} slots are not {count} whole pages of {span} inside the pool")
        return pages

    def sources(self, pages: list[int]) -> list[Runs]:
        """Where a write finds these pages, by slice."""
        return []

    def targets(self, pages: list[int]) -> list[Runs]:
        """Where a read puts these pages, by slice. `land` must follow."""
        return self.sources(pages)

    def land(self, pages: list[int], targets: list[Runs], arrived: list[bool]) -> None:
        """Brings the pages that arrived into the pool, unless they were read straight into it."""


class AddressedPool(HostPool):
    """Read and written in place.

    SGLang is asked for addresses only at attach: its own sums take up to a torch operator a page. Each piece lies a
    fixed stride after the same piece of the page before, and that is checked at the pool's far end.
    """

    route = "zero-copy"

    def __init__(self, pool: Any, locate: Callable[[Any], Any], slices: int) -> None:
        super().__init__(pool)
        last = self.page_count - 1
        first, second, far = (self._probe(locate, page) for page in (0, min(1, last), last))
        pieces = [Piece(address, after - address, size) for (address, size), (after, _) in zip(first, second)]
        if far != [(piece.first_address + last * piece.stride_bytes, piece.size_bytes) for piece in pieces]:
            raise NotImplementedError("its pages are not evenly spaced")
        whole = checked(pieces, tensors_of(pool), self.page_count)
        if slices > 1 and whole != pieces:
            raise AddressError("its slices of heads leave bytes out")
        pieces = whole
        count = len(pieces) // slices
        self.slices = slices if pieces else 0
        self.piece_sizes = [piece.size_bytes for piece in pieces[:count]]
        self._sizes = array("Q", self.piece_sizes)
        self._slices = [pieces[i * count : (i + 1) * count] for i in range(self.slices)]

    def sources(self, pages: list[int]) -> list[Runs]:
        sizes = self._sizes * len(pages)
        return [
            Runs(array("Q", [first + page * stride for page in pages for first, stride, _ in pieces]), sizes)
            for pieces in self._slices
        ]

    def _probe(self, locate: Callable[[Any], Any], page: int) -> list[tuple[int, int]]:
        addresses, sizes = locate(torch.arange(page * self.slots_per_page, (page + 1) * self.slots_per_page))
        return [(address, size) for address, size in zip(_flat(addresses), _flat(sizes), strict=True) if size]


class CopiedPool(HostPool):
    """Passed through SGLang's flat pages, for the layouts that give no addresses."""

    route = "copied"
    slices = 1

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        page = pool.get_data_page(0)
        self._dtype, self._numel = page.dtype, page.numel()
        self.piece_sizes = [page.numel() * page.element_size()]

    def sources(self, pages: list[int]) -> list[Runs]:
        return self._runs(torch.stack([self.pool.get_data_page(page * self.slots_per_page) for page in pages]))

    def targets(self, pages: list[int]) -> list[Runs]:
        return self._runs(torch.empty((len(pages), self._numel), dtype=self._dtype))

    def land(self, pages: list[int], targets: list[Runs], arrived: list[bool]) -> None:
        for page, flat in itertools.compress(zip(pages, targets[0].staging), arrived):
            self.pool.set_from_flat_data_page(page * self.slots_per_page, flat)

    def _runs(self, staging: Any) -> list[Runs]:
        size, count = self.piece_sizes[0], len(staging)
        return [Runs([staging.data_ptr() + i * size for i in range(count)], [size] * count, staging)]


class MarkedPool(HostPool):
    """Stores one byte a page for a pipeline stage with no KV layer, since the other stages' parts need a sibling."""

    route = "marker"
    slices = 1

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        self.piece_sizes = [1]

    def sources(self, pages: list[int]) -> list[Runs]:
        marks = torch.zeros(len(pages), dtype=torch.uint8)
        return [Runs(list(range(marks.data_ptr(), marks.data_ptr() + len(pages))), [1] * len(pages), marks)]


def open_pool(name: str, pool: Any, head_slices: int = 1, needs_a_part: bool = False) -> HostPool:
    """The quickest route that the pool allows."""
    try:
        return _open(name, pool, head_slices, needs_a_part)
    except AddressError as error:
        raise SettingsError(
            f"kvstore cannot store the {name!r} pool ({type(pool).__name__}) in the {pool.layout} layout: SGLang's"
            f" addresses for its pages are wrong ({error}), so a read would corrupt them."
            " Use another --hicache-mem-layout, or another version of SGLang."
        ) from None


def _open(name: str, pool: Any, head_slices: int, needs_a_part: bool) -> HostPool:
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
            f"kvstore cannot store the {name!r} pool ({type(pool).__name__}) in the {pool.layout} layout: it gives"
            f" neither addresses ({no_addresses}) nor flat pages ({no_pages}). Use --hicache-mem-layout page_first."
        ) from None


def _flat(values: Sequence[Any]) -> Iterator[int]:
    for value in values:
        yield from value if isinstance(value, list | tuple) else (value,)
