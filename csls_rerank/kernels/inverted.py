"""Rows against the inverted lists that they probe.

The codes are a snapshot of the lists. An entry uses its code while the engine's list still has
that label in that place, and is otherwise read as float32. So adds and removes need no upkeep.
"""

from typing import NamedTuple

import numpy as np

from .codes import SLACK, Panels, encode_rows
from .compiling import (
    FlagsOut,
    FloatsOut,
    Int32sOut,
    IntMatrixOut,
    IntsOut,
    Matrix,
    per_query_kernel,
    step,
)
from .lookup import slot_of
from .scan import first_lanes, load_terms, place_column
from .screen import FROM_CODES, Bench, meet
from .simd import int64_at, lowest_bit, prefetch
from .tiles import PANEL
from .topk import Found, Pending, finish_lists, start_lists

UNKNOWN_LABEL = -1
# Columns of a visit to one list: as the engine has it now, and then which members probe it.
_NUMBER, _SIZE, _LABELS, _VECTORS, _FIRST_MEMBER, _LAST_MEMBER = range(6)
_FEW_LANES = 6  # up to so many of a panel are read sooner as float32


class Snapshot(NamedTuple):
    """The coded entries, list after list."""

    starts: IntsOut  # of each list, and then the end
    labels: IntsOut
    slots: Int32sOut  # -1 for one that has left the table
    panels: Panels


class Slots(NamedTuple):
    """What the table says now. The flags are empty for all."""

    ids: IntsOut
    buckets: Int32sOut  # empty if labels are slots
    alive: FlagsOut
    eligible: FlagsOut
    penalties: FloatsOut


@step
def _open_coded(
    bench: Bench, snapshot: Snapshot, slots: Slots, visit: np.ndarray, start: int, stop: int,
    uncoded: np.ndarray, waiting: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Opens a list's entries `start:stop`, which share a panel, and adds to those `waiting` to be
    read as float32. Returns the mask of open lanes, their number, and the number waiting."""
    first, stride = snapshot.starts[visit[_NUMBER]], 4 * len(bench.centred)
    words, mask, count = snapshot.panels.words, 0, 0
    share = words.shape[1] // PANEL  # of the panel's memory, which each lane asks for early
    for entry in range(start, stop):
        position = np.uint64(first + entry)
        slot, lane = np.int64(snapshot.slots[position]), np.int64(position) & PANEL - 1
        same = slot >= 0 and snapshot.labels[position] == int64_at(visit[_LABELS], entry)
        if not same or (len(slots.alive) and not slots.alive[np.uint64(slot)]):
            uncoded[waiting] = entry
            waiting += 1
        elif not len(slots.eligible) or slots.eligible[np.uint64(slot)]:
            place_column(bench, lane, slot, visit[_VECTORS] + entry * stride, slots.penalties)
            for line in range(0, share, 16):
                prefetch(words, np.int64(position) * share + line)
            mask |= 1 << lane
            count += 1
    if count > _FEW_LANES:
        return mask, count, waiting
    while mask:
        uncoded[waiting] = start + lowest_bit(mask) - (first + start) % PANEL
        mask &= mask - 1
        waiting += 1
    return 0, 0, waiting


@step
def _open_uncoded(bench: Bench, slots: Slots, visit: np.ndarray, entries: np.ndarray) -> int:
    """Puts the eligible ones of up to 64 entries in the first lanes, and counts them."""
    count, stride = 0, 4 * len(bench.centred)
    for entry in entries:
        slot = slot_of(slots.ids, slots.buckets, int64_at(visit[_LABELS], entry))
        if slot < 0:
            return UNKNOWN_LABEL
        if not len(slots.eligible) or slots.eligible[slot]:
            place_column(bench, count, slot, visit[_VECTORS] + entry * stride, slots.penalties)
            count += 1
    return count


@per_query_kernel
def scan_lists(
    units: Matrix,
    visits: IntMatrixOut,
    snapshot: Snapshot,
    slots: Slots,
    bench: Bench,
    pending: Pending,
    found: Found,
    met: IntMatrixOut,
) -> int:
    """Fills `found` with slots. Returns how many rows failed, or UNKNOWN_LABEL.

    Adds to `met` each row's number of eligible entries, and of all.
    """
    d, panels, sure, unlimited = units.shape[1], snapshot.panels, np.float32(1), np.int64(1 << 62)
    if len(snapshot.slots):
        terms = bench.row_terms[FROM_CODES]
        encode_rows(units, panels.centres, d, bench.centred, bench.codes, terms)
    start_lists(pending, found)
    for i in range(len(visits)):
        visit, first = visits[i], snapshot.starts[visits[i, _NUMBER]]
        members = bench.members[visit[_FIRST_MEMBER] : visit[_LAST_MEMBER]]
        coded = min(snapshot.starts[visit[_NUMBER] + 1] - first, visit[_SIZE])
        entry, waiting, eligible, uncoded = np.int64(0), np.int64(0), 0, bench.waiting
        while entry < visit[_SIZE] or waiting:
            while coded <= entry < visit[_SIZE] and waiting < PANEL:
                uncoded[waiting], waiting, entry = entry, waiting + 1, entry + 1
            if entry < coded and waiting < PANEL:
                width, panel = d, (first + entry) // PANEL
                stop = min((panel + 1) * PANEL - first, coded)
                open_lanes, count, waiting = _open_coded(
                    bench, snapshot, slots, visit, entry, stop, uncoded, waiting
                )
                if count:
                    load_terms(panels.terms[panel], np.int64(SLACK), bench.terms)
                entry = stop
            else:
                width, panel, left = 0, 0, max(waiting - PANEL, 0)
                count = _open_uncoded(bench, slots, visit, uncoded[left:waiting])
                if count == UNKNOWN_LABEL:
                    return UNKNOWN_LABEL
                open_lanes, waiting = first_lanes(count), left
            eligible += count
            if count:
                meet(
                    bench, pending, found, units, slots.penalties, members, open_lanes,
                    panels.words[panel], width, sure, unlimited,
                )  # fmt: skip
        for row in members:
            met[row, 0] += eligible
            met[row, 1] += visit[_SIZE]
    return finish_lists(pending, found, units, slots.penalties)
