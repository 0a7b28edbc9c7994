"""Rows against a range of columns: their exact top k, or an estimate of every cosine."""

from typing import NamedTuple

import numpy as np

from .codes import LEAD_SLACK, SCALE, SHIFT, SLACK, Panels, encode_rows
from .compiling import Flags, Floats, Ints, Matrix, MatrixOut, kernel, per_query_kernel, step
from .screen import FROM_CODES, GROUP, HALF_PENALTY, Bench, meet, multiply_codes
from .tiles import PANEL
from .topk import ADDRESS, COLUMN, Found, Pending, finish_lists, has_failed, start_lists


class Screen(NamedTuple):
    """How a scan bounds the cosines, and when it gives up on a row whose bounds are too loose."""

    width: int  # dimensions of the codes to multiply, or 0 for the float32 vectors
    caution: np.float32
    allowance: int  # of float32 cosines for a row, and one more for every
    columns_per_cosine: int


@step
def load_terms(terms: np.ndarray, slack: int, target: np.ndarray) -> None:
    for lane in range(PANEL):
        target[SCALE, lane], target[SHIFT, lane] = terms[SCALE, lane], terms[SHIFT, lane]
        target[SLACK, lane] = terms[slack, lane]


@step
def _open_range(
    bench: Bench, vectors: np.ndarray, first: int, lanes: int, penalties: np.ndarray,
    eligible: np.ndarray,
) -> int:  # fmt: skip
    """Puts consecutive columns on the bench, and returns the mask of the eligible ones."""
    base, stride = np.int64(vectors.ctypes.data), 4 * vectors.shape[1]
    for lane in range(PANEL):
        bench.places[COLUMN, lane] = first + lane
        bench.places[ADDRESS, lane] = base + (first + lane) * stride
    if len(penalties):
        for lane in range(lanes):
            bench.terms[HALF_PENALTY, lane] = np.float32(0.5) * penalties[np.uint64(first + lane)]
    if not len(eligible):
        return first_lanes(lanes)
    mask = 0
    for lane in range(lanes):
        mask |= np.int64(eligible[np.uint64(first + lane)]) << lane
    return mask


@step
def open_listed(
    bench: Bench, vectors: np.ndarray, columns: np.ndarray, penalties: np.ndarray
) -> int:
    base, stride = np.int64(vectors.ctypes.data), 4 * vectors.shape[1]
    for lane in range(len(columns)):
        place_column(bench, lane, columns[lane], base + columns[lane] * stride, penalties)
    return first_lanes(len(columns))


@step
def first_lanes(count: int) -> int:
    return -1 if count == PANEL else (1 << count) - 1


@step
def place_column(bench: Bench, lane: int, column: int, address: int, penalties: np.ndarray) -> None:
    bench.places[COLUMN, lane], bench.places[ADDRESS, lane] = column, address
    if len(penalties):
        bench.terms[HALF_PENALTY, lane] = np.float32(0.5) * penalties[np.uint64(column)]


@per_query_kernel
def scan_columns(
    units: Matrix,
    turned: Matrix,
    vectors: Matrix,
    panels: Panels,
    listed: Ints,
    start: int,
    stop: int,
    penalties: Floats,
    eligible: Flags,
    screen: Screen,
    bench: Bench,
    pending: Pending,
    found: Found,
) -> int:
    """Fills `found` from positions `start` (a multiple of 64) to `stop`, and counts failed rows.

    A position in the panels is the column of that number, or else the one in `listed`, which must
    all be eligible. `turned` is the rows in the panels' coordinates.
    """
    width, members, count = screen.width, bench.members, len(units)
    slack = SLACK if width == vectors.shape[1] else LEAD_SLACK
    if width:
        terms = bench.row_terms[FROM_CODES]
        encode_rows(turned, panels.centres, width, bench.centred, bench.codes, terms)
    start_lists(pending, found)
    for lane in range(PANEL):
        bench.terms[HALF_PENALTY, lane] = 0
    for row in range(count):
        members[row] = row
    for first in range(start, stop, PANEL):
        lanes, panel = min(PANEL, stop - first), first // PANEL if width else 0
        if len(listed):
            open_lanes = open_listed(bench, vectors, listed[first : first + lanes], penalties)
        else:
            open_lanes = _open_range(bench, vectors, first, lanes, penalties, eligible)
        if width:
            load_terms(panels.terms[panel], slack, bench.terms)
        budget = screen.allowance + (first - start) // screen.columns_per_cosine
        if open_lanes and meet(
            bench, pending, found, units, penalties, members[:count], open_lanes,
            panels.words[panel], width, screen.caution, budget,
        ):  # fmt: skip
            count = 0
            for row in range(len(units)):
                members[count] = row
                count += not has_failed(pending, row)
            if not count:
                break
    return finish_lists(pending, found, units, penalties)


@kernel
def estimate_strip(turned: Matrix, panels: Panels, bench: Bench, strip: MatrixOut) -> None:
    """Int8 estimates of every cosine, into a strip as wide as the whole panels."""
    (count, d), row_terms = turned.shape, bench.row_terms[FROM_CODES]
    encode_rows(turned, panels.centres, d, bench.centred, bench.codes, row_terms)
    for row in range(count):
        bench.members[row] = row
    for panel in range(strip.shape[1] // PANEL):
        scales, shifts = panels.terms[panel, SCALE], panels.terms[panel, SHIFT]
        for first in range(0, count, GROUP):
            group = bench.members[first : min(first + GROUP, count)]
            multiply_codes(bench.codes, group, panels.words[panel], d, bench.products, 0)
            for i in range(len(group)):
                scale, shift = row_terms[first + i, SCALE], row_terms[first + i, SHIFT]
                products, target = bench.products[i], strip[first + i, panel * PANEL :]
                for lane in range(PANEL):
                    target[lane] = products[lane] * scales[lane] * scale + (shift + shifts[lane])
