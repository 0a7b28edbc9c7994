"""The one tiling loop: some rows meet 64 columns, and the pairs that may matter go to `topk`.

multiply (int8 codes, or float32 vectors) -> sift (bounds against the bars) -> offer
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..support.arrays import aligned_zeros
from . import isa
from .codes import ROUNDING, SCALE, SHIFT, SLACK, code_bytes
from .compiling import (
    Codes,
    CubeOut,
    FloatsOut,
    IntMatrixOut,
    IntsOut,
    MatrixOut,
    large_step,
    rare_step,
    step,
)
from .emitter import F32, FLOATS, I64, LANES, Emitter, lowered
from .simd import dot_and_square, dot_tile, lane_mask, lowest_bit, prefetch
from .tiles import PANEL, TILE_ROWS, code_row, code_tile
from .topk import ADDRESS, COLUMN, PENALISED, PLAIN, Found, Pending, is_full, offer, thin
from .vectors import inverse_length

HALF_PENALTY = 3  # after SCALE, SHIFT and SLACK
FROM_FLOATS, FROM_CODES = 0, 1
GROUP = 2 * TILE_ROWS  # rows whose products with a panel stay in the nearest cache
_DOT_ROWS, _DOT_COLUMNS = isa.chosen().DOTS


class Bench(NamedTuple):
    """Scratch space: the rows' codes, and the 64 columns that they are meeting."""

    codes: Codes
    row_terms: CubeOut  # (FROM_FLOATS or FROM_CODES, row, term)
    members: IntsOut  # numbers of rows. Tiles read a few past the last, so all are valid
    centred: FloatsOut
    terms: MatrixOut  # (term, lane)
    places: IntMatrixOut  # (COLUMN or ADDRESS, lane)
    products: MatrixOut  # (place in a group, lane)
    hits: IntMatrixOut  # a place in a group, and the mask of lanes that passed
    waiting: IntsOut  # columns that are still to be put on the bench


def new_bench(rows: int, d: int, width: int, members: int) -> Bench:
    row_terms = np.zeros((2, rows, 3), np.float32)
    row_terms[FROM_FLOATS, :, SCALE] = 1
    return Bench(
        np.empty((rows, code_bytes(width)), np.int8),
        row_terms,
        np.zeros(members + TILE_ROWS, np.int64),
        np.empty(d, np.float32),
        np.zeros((4, PANEL), np.float32),
        np.empty((2, PANEL), np.int64),
        aligned_zeros((min(rows, GROUP) + TILE_ROWS, PANEL), np.float32),
        np.empty((GROUP + 1, 2), np.int64),
        np.empty(2 * PANEL, np.int64),
    )


@step
def multiply_codes(
    codes: np.ndarray,
    members: np.ndarray,
    words: np.ndarray,
    width: int,
    products: np.ndarray,
    ahead: int,
) -> int:
    """Meanwhile it asks for the next panel's memory, from word `ahead`. Returns how far it got."""
    done, stride, groups = 0, codes.shape[1], (width + 3) // 4
    while len(members) - done > TILE_ROWS // 2:
        if ahead < groups * PANEL:
            for line in range(8):
                prefetch(words, len(words) + ahead + 16 * line)
            ahead += 16 * 8
        code_tile(codes, stride, members[done:], words, groups, products[done])
        done += TILE_ROWS
    for i in range(done, len(members)):
        code_row(codes, stride, members[i:], words, groups, products[i])
    return ahead


@rare_step
def multiply_floats(
    units: np.ndarray, members: np.ndarray, addresses: np.ndarray, lanes: int,
    terms: np.ndarray, products: np.ndarray,
) -> None:  # fmt: skip
    """Also sets the columns' terms, so that both bounds are the exact cosine."""
    d = units.shape[1]
    for lane in range(lanes, PANEL):
        addresses[lane] = addresses[0]
    for first in range(0, lanes, _DOT_COLUMNS):
        for lane in range(first, first + _DOT_COLUMNS):
            products[0, lane], square = dot_and_square(units, members[0] * d, addresses[lane], 0, d)
            terms[SCALE, lane] = inverse_length(square)
            terms[SHIFT, lane] = terms[SLACK, lane] = 0
        for i in range(1, len(members), _DOT_ROWS):
            dot_tile(units, d, members[i:], addresses[first:], products[i, first:])


def _emit_sift(
    e: Emitter, products: Any, members: Any, count: Any, row_terms: Any, bars: Any, terms: Any,
    open_lanes: Any, hits: Any,
) -> Any:  # fmt: skip
    builder, parts = e.builder, range(0, PANEL, LANES)
    columns = [[e.load(FLOATS, terms, PANEL * term + part) for term in range(4)] for part in parts]

    def body(i: Any, state: list[Any]) -> list[Any]:
        row = e.load(I64, members, i)
        own = [e.load(F32, row_terms, builder.mul(row, I64(3)), term) for term in range(3)]
        margin = builder.fadd(own[SHIFT], F32(ROUNDING))
        plain, penalised = (
            e.splat(builder.fsub(e.load(F32, bars, builder.mul(row, I64(2)), kind), margin))
            for kind in (PLAIN, PENALISED)
        )
        passed = []
        for part, column in zip(parts, columns, strict=True):
            product = e.load(FLOATS, products, builder.mul(i, I64(PANEL)), part)
            upper = e.fma(column[SLACK], e.splat(own[SLACK]), column[SHIFT])
            upper = e.fma(builder.fmul(product, column[SCALE]), e.splat(own[SCALE]), upper)
            bar = e.extreme("<", plain, builder.fadd(penalised, column[HALF_PENALTY]))
            passed.append(builder.fcmp_ordered(">=", upper, bar))
        mask, hit = builder.and_(lane_mask(e, passed), open_lanes), builder.mul(state[0], I64(2))
        e.store(i, hits, hit)
        e.store(mask, hits, hit, 1)
        return [builder.add(state[0], builder.zext(builder.icmp_signed("!=", mask, I64(0)), I64))]

    return e.fold(I64(0), count, 1, [I64(0)], body)[0]


@intrinsic
def _sift(
    _: Any, products: Any, members: Any, count: Any, row_terms: Any, bars: Any, terms: Any,
    open_lanes: Any, hits: Any,
) -> Any:  # fmt: skip
    """Lists the rows with an upper bound that reaches one of their bars, and counts them."""
    kinds = products, members, count, row_terms, bars, terms, open_lanes, hits
    return lowered(types.int64, kinds, _emit_sift)


@large_step
def meet(
    bench: Bench, pending: Pending, found: Found, units: np.ndarray, penalties: np.ndarray,
    members: np.ndarray, open_lanes: int, words: np.ndarray, width: int, caution: np.float32,
    budget: int,
) -> bool:  # fmt: skip
    """Offers the open lanes of the bench to the rows in `members`. True if a list was thinned.

    It multiplies `width` dimensions of the panel's `words`; or, for a width of 0, the float32
    vectors, which must fill the first lanes. A lower bound is `caution` times the slack below
    the estimate, so anything less than 1 is a guess.
    """
    terms, places, thinned, ahead = bench.terms, bench.places, False, np.int64(0)
    row_terms = bench.row_terms[FROM_CODES if width else FROM_FLOATS]
    sizes = found.plain_values.shape[1], found.penalised_values.shape[1]
    for first in range(0, len(members), GROUP):
        group = members[first : first + GROUP]
        if width:
            ahead = multiply_codes(bench.codes, group, words, width, bench.products, ahead)
        else:
            lanes = lowest_bit(~open_lanes)
            multiply_floats(units, group, places[ADDRESS], lanes, terms, bench.products)
        count = _sift(
            bench.products, group, len(group), row_terms, pending.bars, terms, open_lanes,
            bench.hits,
        )  # fmt: skip
        for hit in range(count):
            i, mask = np.uint64(bench.hits[hit, 0]), bench.hits[hit, 1]
            row = np.int64(np.uint32(group[i]))
            scale, shift = row_terms[row, SCALE], row_terms[row, SHIFT]
            while mask:
                lane = np.uint64(lowest_bit(mask))
                mask &= mask - 1
                value = bench.products[i, lane] * terms[SCALE, lane] * scale
                value += shift + terms[SHIFT, lane]
                slack = row_terms[row, SLACK] * terms[SLACK, lane]
                upper, lower = value + slack, value - caution * slack
                for kind in range(2):
                    if sizes[kind]:
                        less = terms[HALF_PENALTY, lane] if kind else np.float32(0)
                        offer(
                            pending, row, kind, sizes[kind], upper - less, lower - less,
                            places[COLUMN, lane], places[ADDRESS, lane],
                        )  # fmt: skip
            for kind in range(2):
                if is_full(pending, row, kind):
                    room = 3 * (pending.bounds.shape[2] - PANEL) // 4
                    thin(pending, found, row, kind, units, penalties, room, budget)
                    thinned = True
    return thinned
