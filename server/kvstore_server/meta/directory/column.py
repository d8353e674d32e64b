"""A column is one part of a span's pages: who holds it, and its sizes."""

from array import array
from itertools import pairwise, zip_longest
from typing import NamedTuple

from kvstore_proto.pages.holders import HOLDER_BYTES, NOBODY, held_by, ranges, slice_holders

# The numbers of all the nodes that hold pages `start` to `stop`.
Run = tuple[tuple[int, ...], int, int]


class Column(NamedTuple):
    """A page that lacks the part has holder 0 and size 0. One with n holders has them in the first n layers."""

    holders: bytes
    sizes: "array[int]"
    replicas: tuple[bytes, ...] = ()  # further layers of holders, which few columns have

    @classmethod
    def empty(cls, pages: int) -> "Column":
        return cls(bytes(pages * HOLDER_BYTES), array("I", [0]) * pages)

    @classmethod
    def on(cls, numbers: tuple[int, ...], sizes: "array[int]") -> "Column":
        """Every page is on all of these nodes."""
        if not numbers:
            return cls.empty(len(sizes))
        first, *rest = [held_by(number, len(sizes)) for number in numbers]
        return cls(first, sizes, tuple(rest))

    def runs(self, start: int, stop: int) -> list[Run]:
        """Covers those pages with ranges that have the same holders."""
        found: list[Run] = []
        if not self.replicas:
            for number, first, end in ranges(self.holders[start * HOLDER_BYTES : stop * HOLDER_BYTES]):
                found.append(((number,) if number else (), start + first, start + end))
            return found
        layers = [slice_holders(layer, start, stop) for layer in (self.holders, *self.replicas)]
        numbers = [array("H", layer) for layer in layers]
        for first, end in pairwise(sorted({0, *[end for layer in layers for _, _, end in ranges(layer)]})):
            found.append((tuple([layer[first] for layer in numbers if layer[first]]), start + first, start + end))
        return found

    def held_bytes(self, start: int, stop: int) -> int:
        """On all their holders together."""
        if not self.replicas:
            return sum(self.sizes[start:stop])
        return sum(len(numbers) * sum(self.sizes[first:end]) for numbers, first, end in self.runs(start, stop))

    def cut(self, start: int, stop: int) -> "Column":
        replicas = self.replicas and tuple(
            layer for whole in self.replicas if (layer := slice_holders(whole, start, stop)).strip(b"\0")
        )
        return Column(slice_holders(self.holders, start, stop), self.sizes[start:stop], replicas)

    def joined(self, other: "Column") -> "Column":
        replicas = (self.replicas or other.replicas) and tuple(
            (ours or held_by(NOBODY, len(self.sizes))) + (theirs or held_by(NOBODY, len(other.sizes)))
            for ours, theirs in zip_longest(self.replicas, other.replicas)
        )
        return Column(self.holders + other.holders, self.sizes + other.sizes, replicas)

    def replaced(self, start: int, new: "Column") -> "Column":
        if len(new.sizes) == len(self.sizes):
            return new
        return self.cut(0, start).joined(new).joined(self.cut(start + len(new.sizes), len(self.sizes)))
