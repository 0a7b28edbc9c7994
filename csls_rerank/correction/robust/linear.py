"""The query map, kept as low-rank factors, and the leading directions that it is built from."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...exact.basis import Projection
from ...kernels.mapping import map_rows
from ...kernels.tiles import PANEL, TILE_ROWS
from ...support.arrays import NO_FLOATS, sample_rows
from ...support.threads import run_chunks
from ..model import checked_array

_ROWS_AT_ONCE = 4 * TILE_ROWS
_CHUNK = 64 * TILE_ROWS
_SPARE_GUESSES = 8


class LowRankMap:
    """Takes a unit row to x + x @ down @ up, normalised, where x is the row less `shift`."""

    def __init__(self, shift: np.ndarray, down: np.ndarray, up: np.ndarray) -> None:
        self.shift, self.down, self.up = (
            np.array(a, np.float32, order="C") for a in (shift, down, up)
        )
        padded = np.zeros((-(-len(up) // PANEL) * PANEL, len(shift)), np.float32)
        padded[: len(up)] = up
        self._panels = Projection(self.down.T).panels, Projection(padded.T).panels
        self._widths = len(padded), len(self._panels[1]) * PANEL

    def __reduce__(self) -> tuple[Any, ...]:
        return LowRankMap, (self.shift, self.down, self.up)

    @classmethod
    def identity(cls, d: int) -> LowRankMap:
        return cls(np.zeros(d), np.zeros((d, 0)), np.zeros((0, d)))

    def __call__(self, units: np.ndarray, lengths: np.ndarray = NO_FLOATS) -> np.ndarray:
        """`lengths`, if given, receives each row's length before it was normalised."""
        units = np.ascontiguousarray(units, np.float32)
        if units.shape[1:] != self.shift.shape:  # the kernel checks nothing
            raise ValueError(f"expected rows of {len(self.shift)} numbers, got {units.shape}")
        height = min(len(units), _ROWS_AT_ONCE)
        inner = np.empty((height, self._widths[0]), np.float32)
        change = np.empty((height, self._widths[1]), np.float32)
        out = np.empty(units.shape, np.float32)
        map_rows(units, self.shift, *self._panels, inner, change, out, lengths)
        return out

    def lengths(self, units: np.ndarray, threads: int = 1) -> np.ndarray:
        lengths = np.empty(len(units), np.float32)
        run_chunks(lambda a, b: self(units[a:b], lengths[a:b]), len(units), _CHUNK, threads)
        return lengths

    def in_threads(self, units: np.ndarray, threads: int) -> np.ndarray:
        out = np.empty(units.shape, np.float32)
        run_chunks(lambda a, b: np.copyto(out[a:b], self(units[a:b])), len(units), _CHUNK, threads)
        return out

    def then(self, down: np.ndarray, up: np.ndarray) -> LowRankMap:
        """This map, followed by x + x @ down @ up."""
        down = np.hstack([self.down, down + self.down @ (self.up @ down)])
        up = np.vstack([self.up, up])
        if len(up) > len(self.shift):
            down, up = down @ up, np.eye(len(self.shift))
        return LowRankMap(self.shift, down, up)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}.shift": self.shift, f"{name}.down": self.down, f"{name}.up": self.up}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], name: str, d: int) -> LowRankMap:
        up = checked_array(arrays, f"{name}.up", (None, d))
        down = checked_array(arrays, f"{name}.down", (d, len(up)))
        return cls(checked_array(arrays, f"{name}.shift", (d,)), down, up)


def leading(rows: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `rank` orthonormal rows along which these have most energy, and the sum of squares
    along each. It is a randomised SVD that starts from some of the rows themselves."""
    guesses = rows[sample_rows(len(rows), rank + _SPARE_GUESSES)]
    span = (guesses @ rows.T @ rows).astype(np.float64)
    sizes, turns = np.linalg.eigh(span @ span.T)
    distinct = sizes > max(1e-10 * sizes.max(initial=0), 1e-30)
    span = ((turns[:, distinct] / np.sqrt(sizes[distinct])).T @ span).astype(np.float32)
    inside = span @ rows.T
    energies, turns = np.linalg.eigh(inside @ inside.T)
    return turns.T[::-1][:rank] @ span, np.maximum(energies[::-1][:rank], 0)
