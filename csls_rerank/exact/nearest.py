"""Exact nearest columns for each row: the one pass behind penalties, flat search and matching."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from ..kernels.codes import COLUMN_SIDE, ROW_SIDE, Panels, code_width, encode, interleave
from ..kernels.products import PANEL, TILE_ROWS, instruction_set
from ..kernels.softmax import estimate_strip
from ..kernels.topk import BEST, ROUNDING, Lists, new_lists, screen_codes, screen_products
from ..support.arrays import NO_FLAGS, NO_FLOATS, centre_of, with_room
from ..support.threads import even_chunk, run_chunks, serial_blas

# Multiply-adds below which waking a second thread costs more than it saves.
SMALL_JOB = 1 << 22
WORTH_CODING = 96  # rows from which coding the columns pays for itself
_PRODUCT_VALUES = 1 << 19  # in one BLAS tile
_LIST_ENTRIES = 1 << 16  # rows times k in one chunk, which bounds its scratch space


def int8_is_fast() -> bool:
    return instruction_set() is not None


class Ranked(NamedTuple):
    """Best first; a short row ends in -inf and -1."""

    values: np.ndarray
    columns: np.ndarray


def best_of(parts: list[Ranked], k: int) -> Ranked:
    """Merges lists for the same rows. Parts must come in column order for ties to be stable."""
    values, columns = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = np.argsort(-values, axis=1, kind="stable")[:, :k]
    return Ranked(np.take_along_axis(values, order, 1), np.take_along_axis(columns, order, 1))


def encode_rows(
    vectors: np.ndarray, centres: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    narrow = instruction_set() == "avx2"
    codes = np.zeros((len(vectors), code_width(vectors.shape[1], side, narrow)), np.int8)
    terms = np.empty((len(vectors), 5), np.float32)
    encode(vectors, centres, side, narrow, codes, terms)
    return codes, terms


class Columns:
    """Float32 vectors prepared to be searched, with an int8 copy if `row_centre` is given.

    `length_error` is how far their lengths may be from 1.
    """

    def __init__(
        self,
        vectors: np.ndarray,
        row_centre: np.ndarray | None,
        threads: int,
        length_error: float = 0.0,
    ) -> None:
        self.threads = threads
        self.panels: Panels | None = None
        if row_centre is not None and int8_is_fast():
            self.panels = Panels(
                np.empty((0, -(-vectors.shape[1] // 4) * PANEL), np.int32),
                np.empty((0, 4, PANEL), np.float32),
                np.stack([row_centre, centre_of(vectors)]),
            )
        self.update(vectors, 0, length_error)

    def update(self, vectors: np.ndarray, first_changed: int, length_error: float) -> None:
        self.vectors, self.length_error = vectors, length_error
        if self.panels is None:
            return
        count = -(-len(vectors) // PANEL)
        words, terms, centres = self.panels
        self.panels = panels = Panels(with_room(words, count), with_room(terms, count), centres)
        first = first_changed // PANEL * PANEL

        def pack(start: int, stop: int) -> None:
            codes, terms = encode_rows(vectors[first + start : first + stop], centres, COLUMN_SIDE)
            interleave(codes.view(np.int32), terms, first + start, panels)

        chunk = max((1 << 19) // vectors.shape[1] // PANEL, 1) * PANEL
        run_chunks(pack, len(vectors) - first, chunk, self.threads)

    def noise(self) -> float:
        """The typical error of `estimate`; 0 without codes."""
        if self.panels is None:
            return 0.0
        count, d = self.vectors.shape
        terms = self.panels.terms[: -(-count // PANEL)]
        return float((terms[:, 2] * terms[:, 3]).sum(dtype=np.float64) / count * (2 / d) ** 0.5)

    def estimate(self, rows: np.ndarray, strip: np.ndarray) -> None:
        """Every cosine of these unit rows, into a strip as wide as the whole panels."""
        if self.panels is None:
            np.matmul(rows, self.vectors.T, out=strip[:, : len(self.vectors)])
            return
        codes, terms = encode_rows(rows, self.panels.centres, ROW_SIDE)
        terms[:, 2:4] = 0  # the estimate itself, not its upper bound
        estimate_strip(codes, terms, self.panels, np.empty(TILE_ROWS * PANEL, np.float32), strip)

    def nearest(
        self,
        rows: np.ndarray,
        k: int,
        penalised_k: int = 0,
        penalties: np.ndarray = NO_FLOATS,
        eligible: np.ndarray = NO_FLAGS,
    ) -> tuple[Ranked, Ranked]:
        """For unit rows: the best `k` by cosine, and the best by cosine - penalty / 2."""
        count, (width, d) = len(rows), self.vectors.shape

        def select(rows: np.ndarray, start: int, stop: int) -> tuple[Ranked, Ranked]:
            lists = self._select(rows, start, stop, k, penalised_k, penalties, eligible)
            values, columns = lists.values[BEST], lists.columns[BEST]
            return (
                Ranked(values[::2, :k], columns[::2, :k]),
                Ranked(values[1::2, :penalised_k], columns[1::2, :penalised_k]),
            )

        # Reading a column costs about as much as multiplying it by one tile of rows.
        work = (1 + count // TILE_ROWS) * width * d * (1 if self.panels else 4)
        largest = max(min(192 if self.panels else 768, _LIST_ENTRIES // max(k, penalised_k, 1)), 6)
        if work < SMALL_JOB and count <= largest:
            return select(rows, 0, width)

        with nullcontext() if self.panels and count < TILE_ROWS else serial_blas():
            if count <= min(largest, 24 * self.threads):
                parts: dict[int, tuple[Ranked, Ranked]] = {}

                def select_columns(start: int, stop: int) -> None:
                    parts[start] = select(rows, start, stop)

                share = even_chunk(width, width, self.threads, PANEL)
                run_chunks(select_columns, width, share, self.threads)
                plain, penalised = zip(*(parts[start] for start in sorted(parts)), strict=True)
                return best_of(list(plain), k), best_of(list(penalised), penalised_k)

            found = [
                Ranked(np.empty((count, size), np.float32), np.empty((count, size), np.int64))
                for size in (k, penalised_k)
            ]

            def select_rows(start: int, stop: int) -> None:
                for whole, part in zip(found, select(rows[start:stop], 0, width), strict=True):
                    whole.values[start:stop], whole.columns[start:stop] = part

            chunk = even_chunk(count, largest, self.threads, TILE_ROWS)
            run_chunks(select_rows, count, chunk, self.threads)
            return found[0], found[1]

    def _select(
        self,
        rows: np.ndarray,
        start: int,
        stop: int,
        k: int,
        penalised_k: int,
        penalties: np.ndarray,
        eligible: np.ndarray,
    ) -> Lists:
        lists = new_lists(len(rows), k, penalised_k)
        if self.panels:
            codes, terms = encode_rows(rows, self.panels.centres, ROW_SIDE)
            allowance = len(rows) * (8 * (k + penalised_k) + 1024)
            if screen_codes(
                rows, codes, terms, self.vectors, self.panels, start, stop,
                penalties, eligible, lists, allowance,
            ):  # fmt: skip
                return lists
            lists.counts[:] = 0

        step = min(max(_PRODUCT_VALUES // max(len(rows), 8) // PANEL, 1) * PANEL, stop - start)
        products = np.empty(len(rows) * step + PANEL, np.float32)
        for first in range(start, max(stop, 1), max(step, 1)):
            last = min(first + step, stop)
            tile = products[: len(rows) * (last - first)].reshape(len(rows), last - first)
            np.matmul(rows, self.vectors[first:last].T, out=tile)
            screen_products(
                rows, products, self.vectors, first, last, ROUNDING + self.length_error,
                penalties, eligible, lists, first == start, last == stop,
            )  # fmt: skip
        return lists
