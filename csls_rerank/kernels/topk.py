"""Exact top k from approximate products.

A tile of products, int8 or BLAS, bounds each cosine from both sides. A column stays pending
while its upper bound reaches the row's k-th best lower bound, and only the columns still
pending at the end are computed in float32. Each row has two lists, filled in the same pass:
one by cosine, and one by cosine minus half the column's penalty.
"""

from typing import NamedTuple

import numpy as np

from .codes import Panels, next_tile
from .compiling import (
    Codes,
    CubeOut,
    Flags,
    Floats,
    FloatsOut,
    IntCubeOut,
    IntsOut,
    Matrix,
    MatrixOut,
    kernel,
    per_query_kernel,
    rare_step,
    step,
    vector_step,
)
from .heap import clear, keep, sort_best_first
from .products import PANEL, TILE_ROWS
from .simd import insert_sorted, lowest_bit, passing
from .vectors import cosine, prefetch_row

PLAIN, PENALISED = 0, 1
ROUNDING = 1e-5  # covers float32 rounding in the bounds and in the exact cosines
_SORTED_LIMIT = 32  # for a larger k, the bar rises only when the pending list is full
# Planes of Lists.values; Lists.columns has the first two.
BEST, PENDING, PENDING_LOWER, LOWER = 0, 1, 2, 3
# Rows of Lists.panel: half penalties, then error terms of zero for the BLAS path.
_OFFSETS, _ZEROS = 0, 1


class Lists(NamedTuple):
    """Selection state. List `2 * row + kind` belongs to a row, with kind PLAIN or PENALISED."""

    values: CubeOut  # (plane, list, capacity)
    columns: IntCubeOut
    counts: IntsOut  # pending columns of each list; last, the float32 cosines computed so far
    bars: MatrixOut  # (row, kind): what an upper bound must reach
    bounds: FloatsOut  # of one int8 tile
    panel: MatrixOut
    plain_k: int
    penalised_k: int


def new_lists(rows: int, plain_k: int, penalised_k: int) -> Lists:
    capacity = 3 * max(plain_k, penalised_k) + PANEL
    return Lists(
        np.empty((4, 2 * rows, capacity), np.float32),
        np.empty((2, 2 * rows, capacity), np.int64),
        np.zeros(2 * rows + 1, np.int64),
        np.empty((rows, 2), np.float32),
        np.empty(TILE_ROWS * PANEL, np.float32),
        np.zeros((5, PANEL), np.float32),
        plain_k,
        penalised_k,
    )


@step
def _size(lists: Lists, which: int) -> int:
    return lists.penalised_k if which & 1 else lists.plain_k


@rare_step
def _start(lists: Lists) -> None:
    for which in range(lists.values.shape[1]):
        k = _size(lists, which)
        clear(lists.values[BEST, which], lists.columns[BEST, which], k)
        for i in range(k + 16):
            lists.values[LOWER, which, i] = -np.inf if i < k else np.inf
        lists.bars[which >> 1, which & 1] = -np.inf if k else np.inf


@vector_step
def _reached_by(values: np.ndarray, k: int) -> np.float32:
    """A level that at least k of the values reach, and few more. There must be k."""
    low = high = values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    for _ in range(12):
        middle, count = np.float32(0.5) * (low + high), np.int32(0)
        for i in range(len(values)):
            count = np.int32(count + (values[i] >= middle))
        low, high = (middle, high) if count >= k else (low, middle)
    return low


@rare_step
def _thin(
    lists: Lists,
    which: int,
    rows: np.ndarray,
    vectors: np.ndarray,
    penalties: np.ndarray,
    room: int,
) -> None:
    """Drops outdated pending columns. If more than `room` remain, settles them in float32."""
    row, kind, k = which >> 1, which & 1, _size(lists, which)
    uppers, lowers = lists.values[PENDING, which], lists.values[PENDING_LOWER, which]
    pending = lists.columns[PENDING, which]
    bar, count = lists.bars[row, kind], 0
    if _SORTED_LIMIT < k <= lists.counts[which]:
        bar = lists.bars[row, kind] = max(bar, _reached_by(lowers[: lists.counts[which]], k))
    for i in range(lists.counts[which]):
        upper = uppers[i]
        uppers[count], lowers[count], pending[count] = upper, lowers[i], pending[i]
        count += upper >= bar
    lists.counts[which] = count
    if count <= room:
        return

    best, best_columns = lists.values[BEST, which], lists.columns[BEST, which]
    # The leaders go first: their exact values rule out most of the others.
    leaders = 0
    for i in range(count):
        if lowers[i] >= bar:
            uppers[leaders], uppers[i] = uppers[i], uppers[leaders]
            pending[leaders], pending[i] = pending[i], pending[leaders]
            leaders += 1
    i = 0
    while i < count:
        if i == leaders:
            rest, count = count, leaders
            for j in range(leaders, rest):
                upper = uppers[j]
                uppers[count], pending[count] = upper, pending[j]
                count += upper >= best[0]
            if i == count:
                break
        if i + 2 < count:
            prefetch_row(vectors, pending[i + 2])
        value = cosine(rows, row, vectors, pending[i])
        if kind == PENALISED:
            value -= np.float32(0.5) * penalties[pending[i]]
        keep(best, best_columns, k, value, pending[i])
        i += 1
    lists.counts[-1] += count
    lists.counts[which] = 0
    lists.bars[row, kind] = max(bar, best[0])


@step
def _open_panel(
    lists: Lists, first: int, stop: int, penalties: np.ndarray, eligible: np.ndarray
) -> int:
    """Loads the panel's offsets, and returns the mask of its columns that may be chosen."""
    width = min(PANEL, stop - first)
    if len(penalties):
        for lane in range(width):
            lists.panel[_OFFSETS, lane] = np.float32(0.5) * penalties[np.uint64(first + lane)]
    if not len(eligible):
        return -1 if width == PANEL else (1 << width) - 1
    mask = 0
    for lane in range(width):
        mask |= np.int64(eligible[np.uint64(first + lane)]) << lane
    return mask


@step
def _offer(
    lists: Lists,
    row: int,
    values: np.ndarray,
    start: int,
    first: int,
    open_lanes: int,
    slack: np.float32,
    row_terms: np.ndarray,
    terms: np.ndarray,
    rows: np.ndarray,
    vectors: np.ndarray,
    penalties: np.ndarray,
) -> None:
    """Offers a row the 64 columns from `first`. `values[start:] + slack` bounds them above."""
    bars, offsets = lists.bars[row], lists.panel[_OFFSETS]
    mask = open_lanes & passing(values, start, offsets, bars[0] - slack, bars[1] - slack)
    while mask:
        lane = lowest_bit(mask)
        mask &= mask - 1
        error = slack + row_terms[3] * terms[2, lane] + row_terms[2] * terms[3, lane]
        for kind in range(2):
            upper = values[start + lane] + slack - np.float32(kind) * offsets[lane]
            if upper < bars[kind]:
                continue
            which, lower = 2 * row + kind, upper - error - error
            count = lists.counts[which]
            lists.values[PENDING, which, count] = upper
            lists.values[PENDING_LOWER, which, count] = lower
            lists.columns[PENDING, which, count] = first + lane
            lists.counts[which] = count + 1
            lowers = lists.values[LOWER, which]
            if _size(lists, which) <= _SORTED_LIMIT:
                insert_sorted(lowers, _size(lists, which), lower)
                bars[kind] = max(bars[kind], lowers[0])
            if count + 1 == len(lowers):
                _thin(lists, which, rows, vectors, penalties, 3 * len(lowers) // 4)


@rare_step
def _finish(lists: Lists, rows: np.ndarray, vectors: np.ndarray, penalties: np.ndarray) -> None:
    for which in range(lists.values.shape[1]):
        _thin(lists, which, rows, vectors, penalties, np.int64(0))
        best = lists.values[BEST, which]
        sort_best_first(best, lists.columns[BEST, which], _size(lists, which))


@per_query_kernel
def screen_codes(
    rows: Matrix,
    codes: Codes,
    row_terms: MatrixOut,
    vectors: Matrix,
    panels: Panels,
    start: int,
    stop: int,
    penalties: Floats,
    eligible: Flags,
    lists: Lists,
    allowance: int,
) -> bool:
    """Fills the lists from columns `start` (a multiple of 64) to `stop`.

    Gives up, returning False, once the bounds prove too loose to pay: after `allowance`
    float32 cosines and one for every 32 pairs seen.
    """
    _start(lists)
    for first in range(start, stop, PANEL):
        open_lanes = _open_panel(lists, first, stop, penalties, eligible)
        words, terms = panels.words[first // PANEL], panels.terms[first // PANEL]
        row = 0
        while open_lanes and row < len(rows):
            height = next_tile(codes, row_terms, row, words, terms, lists.bounds)
            for i in range(height):
                _offer(
                    lists, row + i, lists.bounds, i * PANEL, first, open_lanes,
                    np.float32(ROUNDING), row_terms[row + i], terms, rows, vectors, penalties,
                )  # fmt: skip
            row += height
        if lists.counts[-1] > allowance + (first - start) * len(rows) // 32:
            return False
    _finish(lists, rows, vectors, penalties)
    return True


@kernel
def screen_products(
    rows: Matrix,
    products: Floats,
    vectors: Matrix,
    start: int,
    stop: int,
    slack: float,
    penalties: Floats,
    eligible: Flags,
    lists: Lists,
    is_first: bool,
    is_last: bool,
) -> None:
    """Offers one BLAS tile, flattened and followed by 64 spare values, to the lists."""
    if is_first:
        _start(lists)
    zeros = lists.panel[_ZEROS:]
    for first in range(start, stop, PANEL):
        open_lanes = _open_panel(lists, first, stop, penalties, eligible)
        for row in range(len(rows)):
            _offer(
                lists, row, products, row * (stop - start) + first - start, first, open_lanes,
                np.float32(slack), zeros[0], zeros, rows, vectors, penalties,
            )  # fmt: skip
    if is_last:
        _finish(lists, rows, vectors, penalties)
