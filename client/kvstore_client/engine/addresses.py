"""Checks an engine's addresses for a pool's pages against the pool's own tensors, and corrects those that it can.

An engine works them out by hand for each pool and layout. A mistake there makes a read overwrite another page, and no
checksum can notice.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

_MOST_SPARE_PAGES = 2  # DSA's indexer has one, or two at page size 1.


class AddressError(Exception):
    """Says what is wrong with a pool's addresses."""


class Piece(NamedTuple):
    """A range of bytes that every page has, at a fixed stride from page to page."""

    first_address: int
    stride_bytes: int
    size_bytes: int

    def end(self, pages: int) -> int:
        return self.first_address + (pages - 1) * self.stride_bytes + self.size_bytes


def checked(pieces: Sequence[Piece], tensors: Sequence[Any], pages: int) -> list[Piece]:
    """Returns pieces with which the pages stay inside the tensors, never overlap and leave nothing out, or raises."""
    pieces = list(pieces)
    if not all(any(_starts_in(piece, tensor) for tensor in tensors) for piece in pieces):
        raise AddressError("some lie outside the pool")
    for tensor in tensors:
        own = sorted(piece for piece in pieces if _starts_in(piece, tensor))
        if problem := _problem(own, tensor, pages):
            if len(own) > 1 or len(tensor) != pages or not tensor[0].is_contiguous():
                raise AddressError(f"in a buffer of shape {tuple(tensor.shape)}, {problem}")
            # The tensor has a row for each page, which says where the pages really are.
            at = pieces.index(own[0]) if own else len(pieces)
            pieces[at : at + 1] = [Piece(tensor.data_ptr(), tensor.stride(0) * tensor.element_size(), tensor[0].nbytes)]
    return pieces


def _problem(pieces: Sequence[Piece], tensor: Any, pages: int) -> str | None:
    """What is wrong with one tensor's pieces, which are sorted by address."""
    if any(piece.stride_bytes < 0 or piece.end(pages) > _end(tensor) for piece in pieces):
        return "they run past its end"
    if _overlap(pieces, pages):
        return "pages overlap"
    page_bytes = sum(piece.size_bytes for piece in pieces)
    if tensor.nbytes not in [(pages + spare) * page_bytes for spare in range(_MOST_SPARE_PAGES + 1)]:
        return f"they cover {pages * page_bytes} of its {tensor.nbytes} bytes"
    return None


def _overlap(pieces: Sequence[Piece], pages: int) -> bool:
    """Sound pieces are either interleaved within one stride, or each has a range of its own, as a layer may."""
    leader = previous = None
    for piece in pieces:
        if leader is None or previous is None or piece.first_address >= previous.end(pages):
            leader = piece
        elif piece.stride_bytes != leader.stride_bytes or piece.first_address < previous.end(1):
            return True
        if pages > 1 and piece.end(1) > leader.first_address + leader.stride_bytes:
            return True
        previous = piece
    return False


def _starts_in(piece: Piece, tensor: Any) -> bool:
    return bool(tensor.data_ptr() <= piece.first_address < _end(tensor))


def _end(tensor: Any) -> int:
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    return int(tensor.data_ptr() + (last + 1) * tensor.element_size())
