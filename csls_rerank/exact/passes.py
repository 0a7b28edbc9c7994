"""One pass of some rows over some columns: how to screen them, and how to share out the work."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..kernels.codes import Panels
from ..kernels.scan import Screen, scan_columns
from ..kernels.tiles import PANEL, TILE_ROWS
from ..kernels.topk import FAILED, Found
from ..support.arrays import NO_FLAGS, NO_MATRIX
from ..support.threads import even_chunk, run_chunks
from .scratch import Scratch, borrow, give_back
from .store import CodeStore

# Multiply-adds below which waking a second thread costs more than it saves.
SMALL_JOB = 1 << 22
_SURE = np.float32(1)
FLOAT_SCREEN = Screen(0, _SURE, 1 << 62, 1)
NO_PANELS = Panels(np.empty((0, 0), np.int32), np.empty((0, 0, 0), np.float32), NO_MATRIX)
_CHUNK_ROWS = 384
_LIST_ENTRIES = 1 << 18  # rows times room in one chunk, which bounds its scratch space
_LEAD_COLUMNS = 1000  # for each result: with fewer, the leading directions save too little


class Ranked(NamedTuple):
    """Best first; a short row ends in -inf and -1."""

    values: np.ndarray
    columns: np.ndarray


def best_of(parts: list[Ranked], k: int) -> Ranked:
    """Merges lists for the same rows. Parts must come in column order for ties to be stable."""
    values, columns = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = np.argsort(-values, axis=1, kind="stable")[:, :k]
    return Ranked(np.take_along_axis(values, order, 1), np.take_along_axis(columns, order, 1))


def new_found(rows: int, k: int, penalised_k: int) -> Found:
    return Found(
        np.empty((rows, k), np.float32),
        np.empty((rows, k), np.int64),
        np.empty((rows, penalised_k), np.float32),
        np.empty((rows, penalised_k), np.int64),
    )


def rows_of(found: Found, start: int, stop: int) -> Found:
    return Found(*(array[start:stop] for array in found))


def list_room(k: int, screen: Screen = FLOAT_SCREEN) -> int:
    """For one list's pending columns."""
    return (3 if screen.caution == _SURE else 64) * max(k, 10) + PANEL


def whole_screen(codes: CodeStore | None, count: int, k: int) -> Screen:
    """For `k` results among `count` columns."""
    if codes is None or 4 * k >= count:
        return FLOAT_SCREEN
    return Screen(codes.d, _SURE, 8 * k + 1024, 32)


def first_screen(codes: CodeStore | None, size: int, count: int, rows: int, k: int) -> Screen:
    """The cheapest, where `count` of the `size` columns to be read are eligible."""
    saved = size * (1 + 8 / rows)  # few rows wait for memory, so each byte counts for more
    if not codes or not codes.mirror or _LEAD_COLUMNS * k > min(saved, 16 * count):
        return whole_screen(codes, count, k)
    # The directions left out seldom line up enough to take away more of the slack than this.
    caution = np.float32(0.8 / codes.mirror.others**0.5)
    return Screen(codes.lead, caution, size // (32 * rows), 128)


class Pass(NamedTuple):
    """`scan_columns` explains the fields."""

    vectors: np.ndarray
    codes: CodeStore | None
    listed: np.ndarray
    size: int  # of the positions to scan
    penalties: np.ndarray
    eligible: np.ndarray
    screen: Screen

    def work(self, rows: int) -> int:
        """Reading a column costs about as much as multiplying it by one tile of rows."""
        width = self.screen.width or 4 * self.vectors.shape[1]
        return (1 + rows // TILE_ROWS) * self.size * width

    def turned(self, rows: np.ndarray) -> np.ndarray:
        return self.codes.turned(rows) if self.codes and self.screen.width else rows

    def scratch(self, rows: int, k: int) -> Scratch:
        d, screen = self.vectors.shape[1], self.screen
        return borrow(rows, d, screen.width, rows, list_room(k, screen))

    def arguments(self, scratch: Scratch, start: int, stop: int) -> tuple[Any, ...]:
        """What `scan_columns` takes between the rows and its results."""
        return (
            self.vectors, self.codes.panels if self.codes else NO_PANELS, self.listed, start, stop,
            self.penalties, self.eligible, self.screen, scratch.bench, scratch.pending,
        )  # fmt: skip

    def screened_by(self, screen: Screen) -> Pass:
        if screen.width or not len(self.eligible):
            return self._replace(screen=screen)
        listed = np.flatnonzero(self.eligible[: self.size])
        return self._replace(listed=listed, size=len(listed), eligible=NO_FLAGS, screen=screen)

    def fill(self, found: Found, rows: np.ndarray, threads: int) -> None:
        """Rows that fail this screen go on to a surer one: all of the codes, and then float32."""
        sizes = found.plain_values.shape[1], found.penalised_values.shape[1]
        if not self._scan(found, rows, sizes, threads):
            return
        failed = np.flatnonzero(_failed(found))
        screen, again = FLOAT_SCREEN, new_found(len(failed), *sizes)
        if self.codes and self.screen.width < self.codes.d:
            screen = whole_screen(self.codes, self.size, sum(sizes))
        self.screened_by(screen).fill(again, rows[failed], threads)
        for whole, part in zip(found, again, strict=True):
            whole[failed] = part

    def _scan(self, found: Found, rows: np.ndarray, sizes: tuple[int, int], threads: int) -> bool:
        """Whether any row failed."""
        count, k, failures = len(rows), max(sizes), []

        def scan(found: Found, rows: np.ndarray, start: int, stop: int) -> None:
            scratch = self.scratch(len(rows), k)
            arguments: Any = *self.arguments(scratch, start, stop), found
            failures.append(scan_columns(rows, self.turned(rows), *arguments))
            give_back(scratch)

        largest = max(min(_CHUNK_ROWS, _LIST_ENTRIES // list_room(k, self.screen)), TILE_ROWS)
        threads = 1 if self.work(count) < SMALL_JOB else threads
        if threads > 1 and count < min(largest, 4 * threads):  # reading the columns is the cost
            share = even_chunk(self.size, self.size, threads, PANEL)
            parts = [new_found(count, *sizes) for _ in range(0, self.size, share)]
            run_chunks(
                lambda start, stop: scan(parts[start // share], rows, start, stop),
                self.size, share, threads,
            )  # fmt: skip
            _merge(parts, found)
        else:

            def scan_rows(start: int, stop: int) -> None:
                scan(rows_of(found, start, stop), rows[start:stop], 0, self.size)

            multiple = TILE_ROWS if count > 8 * TILE_ROWS else 1
            run_chunks(scan_rows, count, even_chunk(count, largest, threads, multiple), threads)
        return any(failures)


def _failed(found: Found) -> np.ndarray:
    columns = found.plain_columns if found.plain_columns.size else found.penalised_columns
    return columns[:, 0] == FAILED


def _merge(parts: list[Found], found: Found) -> None:
    """Of lists for the same rows. A row that failed in one part has failed."""
    failed = np.any([_failed(part) for part in parts], axis=0)
    for first in (0, 2):
        values, columns = found[first : first + 2]
        lists = [Ranked(*part[first : first + 2]) for part in parts]
        values[:], columns[:] = best_of(lists, values.shape[1])
        columns[failed, :1] = FAILED
