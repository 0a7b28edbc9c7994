"""A list of int64 entries, best first, in whole blocks and padded with NOTHING.

An entry sorts by its score. Below that it holds a tag, and two flags that the walk uses.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..compiling import step
from ..emitter import I32, I64, Emitter, lowered
from ..simd import lowest_bit

NOTHING = -(2**63)
EXPANDED, ELIGIBLE = 1, 2
BLOCK = 8
_ENTRIES = ir.VectorType(I64, BLOCK)
_SHORT = 128  # entries, which are quicker to pass over than to search


@step
def _ordered(bits: int) -> int:
    """A float32's bits as an integer in the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@step
def entry_of(score: np.float32, tag: int) -> int:
    """Of equal scores, the lower uint32 tag is better."""
    return _ordered(np.int64(np.float32(score).view(np.int32))) << 32 | 0xFFFFFFFF ^ np.int64(tag)


@step
def score_of(entry: int) -> np.float32:
    return np.int32(_ordered(entry >> 32)).view(np.float32)


@step
def tag_of(entry: int) -> int:
    return ~entry & 0xFFFFFFFF


@step
def entry_at(score: np.float32, place: int) -> int:
    """For a place in the trail, with both flags clear."""
    return entry_of(score, np.int64(place) << 2 | 3)


@step
def place_of(entry: int) -> np.uint64:
    return np.uint64(tag_of(entry) >> 2)


def _merge(_: Any, entries: Any, start: Any, stop: Any, entry: Any) -> Any:
    """Each place takes the middle one of itself, its better neighbour and the new entry."""

    def emit(e: Emitter, entries: Any, start: Any, stop: Any, entry: Any) -> None:
        builder, entry = e.builder, e.splat(entry, BLOCK)
        one_down = ir.VectorType(I32, BLOCK)(list(range(BLOCK - 1, 2 * BLOCK - 1)))

        def body(position: Any, before: list[Any]) -> list[Any]:
            block = e.load(_ENTRIES, entries, position)
            moved = builder.shuffle_vector(before[0], block, one_down)
            moved = e.call(f"llvm.smin.v{BLOCK}i64", _ENTRIES, moved, entry)
            e.store(e.call(f"llvm.smax.v{BLOCK}i64", _ENTRIES, block, moved), entries, position)
            return [block]

        e.fold(start, stop, BLOCK, [entry], body)

    return lowered(types.none, (entries, start, stop, entry), emit)


def _expanded(_: Any, entries: Any, start: Any) -> Any:
    """The EXPANDED flags of 32 entries, as bits."""

    def emit(e: Emitter, entries: Any, start: Any) -> Any:
        block = e.load(ir.VectorType(I64, 32), entries, start)
        flags = e.builder.trunc(block, ir.VectorType(ir.IntType(1), 32))
        return e.builder.zext(e.builder.bitcast(flags, I32), I64)

    return lowered(types.int64, (entries, start), emit)


merge: Any = intrinsic(_merge)
expanded: Any = intrinsic(_expanded)


@step
def first_unexpanded(entries: np.ndarray) -> int:
    start = 0
    while expanded(entries, start) == 0xFFFFFFFF:
        start += 32
    return start + lowest_bit(~expanded(entries, start))


@step
def clear(entries: np.ndarray, size: int) -> None:
    for i in range(size + BLOCK):
        entries[i] = NOTHING


@step
def insert(entries: np.ndarray, size: int, entry: int) -> None:
    """Keeps the best `size`."""
    start, span = 0, size
    while span > _SHORT:
        half = span >> 1
        start += half if entries[np.uint64(start + half - 1)] > entry else 0
        span -= half
    merge(entries, start & -BLOCK, size, entry)
