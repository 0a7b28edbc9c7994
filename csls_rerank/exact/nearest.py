"""Exact nearest columns for each row: the one pass behind penalties, flat search and matching.

nearest -> passes (which screen, which threads) -> kernels.scan -> kernels.screen -> kernels.topk
"""

from __future__ import annotations

import numpy as np

from ..kernels import isa
from ..kernels.scan import estimate_strip
from ..kernels.screen import new_bench
from ..support.arrays import NO_FLAGS, NO_FLOATS
from .passes import FLOAT_SCREEN, Pass, Ranked, best_of, first_screen, new_found
from .sorting import fill_by_sorting, sorting_pays
from .store import CodeStore

__all__ = ["WORTH_CODING", "WORTH_TURNING", "Columns", "Ranked", "best_of", "int8_is_fast"]

WORTH_CODING = 96  # rows from which coding the columns pays for itself
WORTH_TURNING = 1 << 21  # values in the rows, from which finding the leading directions does
_NO_COLUMNS = np.empty(0, np.int64)


def int8_is_fast() -> bool:
    return isa.chosen().NAME is not None


class Columns:
    """Float32 vectors of any length, to be searched by cosine. A zero one has cosine 0.

    With `row_centre` they get an int8 copy. Ask to `turn` it if very many rows are to come.
    """

    def __init__(
        self, vectors: np.ndarray, row_centre: np.ndarray | None, threads: int, turn: bool = False
    ) -> None:
        self.vectors = np.ascontiguousarray(vectors, np.float32)
        self.row_centre, self.threads = row_centre, threads
        self.codes: CodeStore | None = None
        if row_centre is not None and int8_is_fast():
            empty = CodeStore.like(self.vectors, row_centre, turn)
            self.codes = empty.extended([self.vectors], threads)

    def noise(self) -> float:
        """The typical error of `estimate`; 0 without codes."""
        return self.codes.noise() if self.codes else 0.0

    def estimate(self, rows: np.ndarray, strip: np.ndarray) -> None:
        """Every cosine of these unit rows to unit columns, into a strip of whole panels."""
        if self.codes is None:
            np.matmul(rows, self.vectors.T, out=strip[:, : len(self.vectors)])
        else:
            bench = new_bench(len(rows), self.codes.d, self.codes.d, len(rows))
            estimate_strip(self.codes.turned(rows), self.codes.panels, bench, strip)

    def nearest(
        self,
        rows: np.ndarray,
        k: int,
        penalised_k: int = 0,
        penalties: np.ndarray = NO_FLOATS,
        eligible: np.ndarray = NO_FLAGS,
        among: np.ndarray | None = None,
    ) -> tuple[Ranked, Ranked]:
        """For unit rows: the best `k` by cosine, and the best by cosine - penalty / 2.

        The columns may be limited by a mask, by an ascending list, or by both if they agree.
        """
        rows, found = np.ascontiguousarray(rows, np.float32), new_found(len(rows), k, penalised_k)
        if len(rows) and k + penalised_k:
            plan = self.plan(len(rows), k + penalised_k, penalties, eligible, among)
            if sorting_pays(max(k, penalised_k), plan.size if among is None else len(among)):
                fill_by_sorting(plan.screened_by(FLOAT_SCREEN), found, rows, self.threads)
            else:
                plan.fill(found, rows, self.threads)
        return Ranked(*found[:2]), Ranked(*found[2:])

    def plan(
        self, rows: int, k: int, penalties: np.ndarray, eligible: np.ndarray,
        among: np.ndarray | None = None,
    ) -> Pass:  # fmt: skip
        """The cheapest way to read the columns that count."""
        vectors, codes, (size, d) = self.vectors, self.codes, self.vectors.shape
        count = size if among is None else len(among)
        screen = first_screen(codes, size, count, rows, k)
        whole = Pass(vectors, codes, _NO_COLUMNS, size, penalties, eligible, screen)
        if among is None:
            return whole.screened_by(screen)
        listed = Pass(vectors, None, among, count, penalties, NO_FLAGS, FLOAT_SCREEN)
        if codes is None or not screen.width:
            return listed
        # In cycles, roughly. A listed column's codes share their cache lines with 15 others.
        copy_screen = first_screen(codes, count, count, rows, k)
        masked, copied = (
            x.width / 16 + rows * (x.width / 128 + 0.4) for x in (screen, copy_screen)
        )
        in_floats = count * (d / 3 + rows * d / 20)
        in_a_copy = count * (d / 2 + copied) + min(size, 16 * count) * d / 16
        if len(eligible) and size * masked < min(in_floats, in_a_copy):
            return whole
        if in_floats < in_a_copy:
            return listed
        return listed._replace(codes=codes.taken(among, self.threads), screen=copy_screen)
