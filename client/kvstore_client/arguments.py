"""Turns the arguments of `Client`'s calls into batches, and names the one that is wrong.

Callers catch these errors by type, so the types are fixed. docs/client.md lists them.
"""

import ctypes
import operator
import sys
from array import array
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from kvstore_client.parts import Batch, Key, Part
from kvstore_proto import native
from kvstore_proto.limits import MAX_PART_BYTES

WHOLE_PAGE = Part()

# A CPU tensor, a numpy array, anything else that `memoryview` takes, or a list of such: the page is their bytes joined.
Page = Any

_PLAIN = frozenset({bytes, bytearray})
_END_OF_MEMORY = 1 << 64
_NOT_CONTIGUOUS = "is not contiguous: pass {}, or a list of its contiguous pieces"
_NO_MEMORY = (
    "is a tensor whose elements are not all in memory of its own, such as a fake or freed one: pass a plain one"
)
_OBJECTS = "holds references to Python objects, not their bytes: convert it to a dtype of numbers or fixed-size strings"


def checked_keys(keys: Sequence[Key]) -> Sequence[Key]:
    """A wrong key among them is found when they are hashed, which saves a pass."""
    if isinstance(keys, list | tuple):
        return keys
    if isinstance(keys, str | bytes) and keys:
        raise TypeError("keys must be a list of str or bytes, not one string: pass [key]")
    try:
        each = iter(keys)
    except TypeError:
        raise TypeError(f"keys must be a list of str or bytes, not {_kind(keys)}") from None
    return list(each)


def checked_prefix(prefix: Sequence[Key] | None) -> Sequence[Key]:
    """Only the last key is ever read, so only that one is checked."""
    if prefix is None or not (count := _length("prefix", prefix, "str or bytes")):
        return ()
    if isinstance(prefix, str | bytes):
        raise TypeError("prefix must be a list of str or bytes, not one string: pass [key]")
    try:
        last: object = prefix[-1]
    except TypeError:
        raise TypeError(f"prefix must be a list of str or bytes, not {_kind(prefix)}") from None
    if not isinstance(last, str | bytes):
        raise TypeError(f"prefix[{count - 1}] must be a str or bytes, not {_kind(last)}: convert it")
    return (last,)


def batch_of_pages(keys: Sequence[Key], pages: Sequence[Page], writable: bool) -> tuple[Batch, list[memoryview]]:
    """The addresses are good for as long as the views are kept."""
    keys = checked_keys(keys)
    if isinstance(pages, Mapping) and pages:  # Its keys, if they are bytes, would be stored as the pages.
        raise TypeError(f"pages must be a list of pages, not {_kind(pages)}: pass [pages[key] for key in keys]")
    if _length("pages", pages, "pages") != len(keys):
        raise ValueError(f"{len(keys)} keys came with {len(pages)} pages: pass a list with one page for each key")
    try:
        if _PLAIN.issuperset(map(type, pages)):
            views, counts = [memoryview(page) for page in pages], None
        else:
            by_page = [page if isinstance(page, list | tuple) else (page,) for page in pages]
            views = [memoryview(each) if type(each) in _PLAIN else _view(each) for page in by_page for each in page]
            counts = list(map(len, by_page))
        addresses = array("Q", native.addresses_of(views, writable))
    except (TypeError, ValueError, BufferError):
        _name_wrong_piece(pages, writable)
        raise
    return Batch(WHOLE_PAGE, keys, addresses, [view.nbytes for view in views], counts), views


def batch_of_addresses(keys: Sequence[Key], addresses: Sequence[int], sizes: Sequence[int]) -> Batch:
    batch = Batch(WHOLE_PAGE, checked_keys(keys), _numbers("addresses", addresses), _numbers("sizes", sizes))
    if not all(batch.addresses):
        _name_wrong_address(batch)
    return batch


def name_wrong_size(batch: Batch, is_by_address: bool) -> None:
    """Raises for what made the session refuse this batch, if that was a page's size or a piece past memory's end."""
    pages, pieces = len(batch.keys), len(batch.sizes)
    if batch.piece_counts is None and (not pages or pieces < pages or pieces % pages or len(batch.addresses) != pieces):
        return  # The session's own message is about these counts.
    counts = batch.piece_counts or [pieces // pages] * pages
    for index, (start, stop) in enumerate(pairwise([0, *accumulate(counts)])):
        if not 0 < (size_bytes := sum(batch.sizes[start:stop])) <= MAX_PART_BYTES:
            sizes = f"sizes[{start}]" if stop == start + 1 else f"sizes[{start}:{stop}]"
            name = f"the page of {sizes}" if is_by_address else f"pages[{index}]"
            remedy = "split it among several keys" if size_bytes else "leave it out"
            raise ValueError(
                f"{name} has {size_bytes} bytes, and a page must have from 1 to {MAX_PART_BYTES}: {remedy}"
            ) from None
    _name_wrong_address(batch)


def _name_wrong_address(batch: Batch) -> None:
    for index, (address, size_bytes) in enumerate(zip(batch.addresses, batch.sizes)):
        if size_bytes and not 0 < address < _END_OF_MEMORY - size_bytes:
            raise ValueError(
                f"addresses[{index}] is {address:#x}, where {size_bytes} bytes cannot be: pass an address in CPU memory"
            ) from None


def _name_wrong_piece(pages: Sequence[Page], writable: bool) -> None:
    for index, page in enumerate(pages):
        is_in_pieces = isinstance(page, list | tuple)
        for at, piece in enumerate(page if is_in_pieces else (page,)):
            name = f"pages[{index}][{at}]" if is_in_pieces else f"pages[{index}]"
            try:
                view = _view(piece)
            except (TypeError, ValueError, BufferError) as error:
                raise type(error)(f"{name} {error}") from None
            if not view.c_contiguous:
                raise BufferError(f"{name} {_NOT_CONTIGUOUS.format('numpy.ascontiguousarray(array)')}") from None
            if writable and view.readonly:
                raise TypeError(f"{name} is read-only: pass a writable buffer, such as a bytearray") from None


def _view(piece: Any) -> memoryview:
    """Its bytes, with no copy. An error's message reads on from the piece's name."""
    try:
        view = memoryview(piece)
    except TypeError:
        if _is_a(piece, "torch", "Tensor"):
            return _view_of_tensor(piece)
        remedy = "encode it" if isinstance(piece, str) else "pass bytes, a bytearray, a numpy array or a CPU tensor"
        raise TypeError(f"is of type {_kind(piece)}, which is not a buffer: {remedy}") from None
    except (ValueError, BufferError) as error:
        if _is_a(piece, "numpy", "ndarray"):
            return _view_of_array(piece)
        kind = ValueError if isinstance(error, ValueError) else BufferError
        raise kind(f"cannot be used ({error}): pass a buffer that is still open") from None
    # In a struct's format, the names of fields stand between colons.
    if "O" in view.format and "O" in "".join(view.format.split(":")[::2]):
        raise ValueError(_OBJECTS)
    return view


def _view_of_array(values: Any) -> memoryview:
    """For dtypes that the buffer protocol cannot describe, such as datetime64 and the bfloat16 of ml_dtypes."""
    if values.dtype.hasobject:
        raise ValueError(_OBJECTS)
    if not values.flags.c_contiguous:
        raise BufferError(_NOT_CONTIGUOUS.format("numpy.ascontiguousarray(array)"))
    return memoryview(sys.modules["numpy"].asarray(values).reshape(-1).view("u1"))


def _view_of_tensor(tensor: Any) -> memoryview:
    """It goes by address, because `Tensor.numpy` would stop the storage from ever being resized."""
    if tensor.device.type != "cpu":
        remedy = "pass one that has data" if tensor.is_meta else "pass tensor.cpu(), or get into a CPU tensor"
        raise TypeError(f"is a tensor on the device {tensor.device}, not in CPU memory: {remedy}")
    if tensor.is_nested:
        raise TypeError("is a nested tensor: pass list(tensor.unbind())")
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(f"is a tensor with the layout {tensor.layout}: pass tensor.to_dense()")
    try:
        storage = tensor.untyped_storage()
        start, address, size_bytes = storage.data_ptr(), tensor.data_ptr(), tensor.numel() * tensor.element_size()
    except (RuntimeError, ValueError):
        raise TypeError(_NO_MEMORY) from None
    if not tensor.is_contiguous():
        raise TypeError(_NOT_CONTIGUOUS.format("tensor.contiguous()"))
    if tensor.is_conj() or tensor.is_neg():
        kind, method = ("conjugate", "resolve_conj") if tensor.is_conj() else ("negated", "resolve_neg")
        raise TypeError(f"is a {kind} view, whose memory holds other values: pass tensor.{method}()")
    if size_bytes and not 0 < start <= address <= start + storage.nbytes() - size_bytes:
        raise TypeError(_NO_MEMORY)
    memory: Any = (ctypes.c_char * size_bytes).from_address(address)
    memory.storage = storage  # The view keeps the memory alive, also of a tensor that the caller's sequence just made.
    return memoryview(memory)


def _is_a(value: object, module: str, name: str) -> bool:
    """Whoever made such a value has imported its module, so this never needs to."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _numbers(name: str, values: Sequence[int]) -> "array[int]":
    _length(name, values, "int")
    if isinstance(values, bytes | bytearray) and values:  # `array` would take them as packed numbers.
        raise ValueError(f"{name} must be a list of int, not {_kind(values)}: put and get take buffers")
    try:
        return array("Q", values)
    except (TypeError, OverflowError):
        for index, value in enumerate(values):
            try:
                number = operator.index(value)
            except TypeError:
                raise TypeError(f"{name}[{index}] must be an int, not {_kind(value)}: convert it") from None
            if not 0 <= number < _END_OF_MEMORY:
                problem = "negative" if number < 0 else "too large"
                raise ValueError(f"{name}[{index}] is {problem}: pass a number from 0 to 2**64 - 1") from None
        raise


def _length(name: str, values: Any, items: str) -> int:
    try:
        return len(values)
    except TypeError:
        raise TypeError(f"{name} must be a list of {items}, not {_kind(values)}") from None


def _kind(value: object) -> str:
    return type(value).__name__
