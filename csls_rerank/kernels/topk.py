"""Exact top k from bounds on the cosines.

A column stays pending while its upper bound reaches the row's bar, the k-th best lower bound,
and only the columns still pending at the end are computed in float32. Each row has two lists,
filled in the same pass: one by cosine, and one by cosine minus half the column's penalty.

A scan may guess lower bounds too high, to keep fewer columns. No column was lost if the k-th best
exact value reaches the bar in the end. Otherwise the row has FAILED, and needs another scan.
"""

from typing import NamedTuple

import numpy as np

from ..support.arrays import aligned_zeros
from .compiling import (
    CubeOut,
    IntCubeOut,
    IntMatrixOut,
    MatrixOut,
    large_step,
    rare_step,
    step,
    vector_step,
)
from .heap import clear, keep, sort_best_first
from .simd import dot_and_square, insert_sorted, larger, prefetch
from .tiles import PANEL
from .vectors import inverse_length

PLAIN, PENALISED = 0, 1
FAILED = -2  # as a failed row's count of cosines, and in the end as its first columns
_SORTED_LIMIT = 32  # for a larger k, the bar rises only when the pending list is full
_UPPER, _LOWER = 0, 1
COLUMN, ADDRESS = 0, 1
_SPENT = 2


class Found(NamedTuple):
    """Each row's two lists, best first. A short one ends in -inf and -1."""

    plain_values: MatrixOut
    plain_columns: IntMatrixOut
    penalised_values: MatrixOut
    penalised_columns: IntMatrixOut


class Pending(NamedTuple):
    """List `2 * row + kind` belongs to a row, with kind PLAIN or PENALISED."""

    bounds: CubeOut  # (list, _UPPER or _LOWER, capacity)
    places: IntCubeOut  # (list, COLUMN or ADDRESS of the float32 vector, capacity)
    lowers: MatrixOut  # of each list: the k best lower bounds ascending, then infinities
    bars: MatrixOut  # (row, kind): what an upper bound must reach
    counts: IntMatrixOut  # of each row: the lengths of its lists, then its float32 cosines so far


def new_pending(rows: int, room: int) -> Pending:
    """Each list is thinned when it holds more than `room` columns."""
    return Pending(
        np.empty((2 * rows, 2, room + PANEL + 1), np.float32),
        np.empty((2 * rows, 2, room + PANEL + 1), np.int64),
        aligned_zeros((2 * rows, _SORTED_LIMIT + 16), np.float32),
        np.empty((rows, 2), np.float32),
        np.empty((rows, 3), np.int64),
    )


@step
def _best(found: Found, row: int, kind: int) -> tuple[np.ndarray, np.ndarray]:
    if kind == PLAIN:
        return found.plain_values[row], found.plain_columns[row]
    return found.penalised_values[row], found.penalised_columns[row]


@rare_step
def start_lists(pending: Pending, found: Found) -> None:
    for row in range(len(found.plain_values)):
        pending.counts[row, _SPENT] = 0
        for kind in range(2):
            values, columns = _best(found, row, kind)
            clear(values, columns, len(values))
            for i in range(pending.lowers.shape[1]):
                pending.lowers[2 * row + kind, i] = -np.inf if i < len(values) else np.inf
            pending.bars[row, kind] = -np.inf if len(values) else np.inf
            pending.counts[row, kind] = 0


@step
def offer(
    pending: Pending, row: int, kind: int, k: int, upper: np.float32, lower: np.float32,
    column: int, address: int,
) -> None:  # fmt: skip
    """Keeps the column if it reaches the bar. A branch on that would often be mispredicted."""
    which, count = np.uint64(2 * row + kind), np.uint64(pending.counts[row, kind])
    pending.bounds[which, _UPPER, count], pending.bounds[which, _LOWER, count] = upper, lower
    pending.places[which, COLUMN, count], pending.places[which, ADDRESS, count] = column, address
    bar = pending.bars[row, kind]
    pending.counts[row, kind] += upper >= bar
    if k <= _SORTED_LIMIT and lower > bar:
        insert_sorted(pending.lowers[which], k, lower)
        pending.bars[row, kind] = max(bar, pending.lowers[which, 0])


@step
def is_full(pending: Pending, row: int, kind: int) -> bool:
    return pending.counts[row, kind] + PANEL >= pending.bounds.shape[2]


@step
def has_failed(pending: Pending, row: int) -> bool:
    return pending.counts[row, _SPENT] == FAILED


@vector_step
def _reached_by(values: np.ndarray, k: int) -> np.float32:
    """A level that at least k of the values reach, and few more. There must be k."""
    below, high = -values[0], values[0]
    for i in range(len(values)):
        below, high = larger(below, -values[i]), larger(high, values[i])
    low = -below
    for _ in range(12):
        middle, count = np.float32(0.5) * (low + high), np.int32(0)
        for i in range(len(values)):
            count = np.int32(count + (values[i] >= middle))
        low, high = (middle, high) if count >= k else (low, middle)
    return low


@rare_step
def _drop_below(
    bounds: np.ndarray, places: np.ndarray, start: int, stop: int, bar: np.float32
) -> int:
    """Closes up a list's `start:stop` to those that reach the bar, and returns where they end."""
    end = np.uint64(start)
    for i in range(np.uint64(start), np.uint64(stop)):
        reaches = bounds[_UPPER, i] >= bar
        for plane in range(2):
            bounds[plane, end], places[plane, end] = bounds[plane, i], places[plane, i]
        end += np.uint64(reaches)
    return np.int64(end)


@step
def _leaders_first(bounds: np.ndarray, places: np.ndarray, count: int, bar: np.float32) -> int:
    """Those whose lower bound reaches the bar. Returns their number."""
    end = np.uint64(0)
    for i in range(np.uint64(count)):
        if bounds[_LOWER, i] >= bar:
            for plane in range(2):
                bounds[plane, end], bounds[plane, i] = bounds[plane, i], bounds[plane, end]
                places[plane, end], places[plane, i] = places[plane, i], places[plane, end]
            end += np.uint64(1)
    return np.int64(end)


@rare_step
def _compute(
    bounds: np.ndarray, places: np.ndarray, start: int, stop: int, unit: np.ndarray,
    penalties: np.ndarray, values: np.ndarray, columns: np.ndarray,
) -> None:  # fmt: skip
    """Offers the exact values of a list's `start:stop` to the heap of the best."""
    for i in range(start - 3, stop):
        if i + 3 < stop and bounds[_UPPER, i + 3] != bounds[_LOWER, i + 3]:
            for position in range(0, len(unit) + 15, 16):
                prefetch(places[ADDRESS, i + 3], position)
        if i < start:
            continue
        value, column = bounds[_UPPER, i], places[COLUMN, i]
        if value != bounds[_LOWER, i]:
            dot, square = dot_and_square(unit, 0, places[ADDRESS, i], 0, len(unit))
            value = dot * inverse_length(square)
            if len(penalties):
                value -= np.float32(0.5) * penalties[column]
        keep(values, columns, len(values), value, column)


@rare_step
def thin(
    pending: Pending, found: Found, row: int, kind: int, units: np.ndarray,
    penalties: np.ndarray, room: int, budget: int,
) -> None:  # fmt: skip
    """Drops outdated pending columns. If more than `room` remain, settles them in float32, or
    fails the row if that would take it past `budget` float32 cosines."""
    values, columns = _best(found, row, kind)
    bounds, places = pending.bounds[2 * row + kind], pending.places[2 * row + kind]
    bar, count, zero = pending.bars[row, kind], pending.counts[row, kind], np.int64(0)
    if _SORTED_LIMIT < len(values) <= count:
        bar = max(bar, _reached_by(bounds[_LOWER, :count], len(values)))
    count = _drop_below(bounds, places, zero, count, bar)
    pending.bars[row, kind], pending.counts[row, kind] = bar, count
    if count <= room:
        return
    pending.counts[row, kind] = 0
    if pending.counts[row, _SPENT] + count > budget:
        pending.counts[row, 1 - kind], pending.counts[row, _SPENT] = 0, FAILED
        pending.bars[row, PLAIN] = pending.bars[row, PENALISED] = np.inf
        return
    # The leaders go first: their exact values rule out many of the others.
    offsets = penalties[: len(penalties) * kind]
    leaders = _leaders_first(bounds, places, count, bar)
    _compute(bounds, places, zero, leaders, units[row], offsets, values, columns)
    count = _drop_below(bounds, places, leaders, count, values[0])
    _compute(bounds, places, leaders, count, units[row], offsets, values, columns)
    pending.counts[row, _SPENT] += count
    pending.bars[row, kind] = max(bar, values[0])


@large_step
def finish_lists(pending: Pending, found: Found, units: np.ndarray, penalties: np.ndarray) -> int:
    """Returns how many rows have failed."""
    failures, zero, unlimited = 0, np.int64(0), np.int64(1 << 62)
    for row in range(len(units)):
        failed = False
        for kind in range(2):
            values, columns = _best(found, row, kind)
            if len(values):
                thin(pending, found, row, kind, units, penalties, zero, unlimited)
                failed |= values[0] < pending.bars[row, kind]
                sort_best_first(values, columns, len(values))
        if failed and found.plain_columns.shape[1]:
            found.plain_columns[row, 0] = FAILED
        if failed and found.penalised_columns.shape[1]:
            found.penalised_columns[row, 0] = FAILED
        failures += failed
    return failures
