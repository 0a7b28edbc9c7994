"""The int8 records that a walk estimates cosines from, and the choice of their width."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np

from ..exact.basis import Projection, mean_row, spectrum_of, unit_sample
from ..kernels.walk.layout import Codebook
from ..kernels.walk.records import TERM_BYTES, encode
from ..support.arrays import NO_FLOATS, aligned_zeros, block_rows, sample_rows, with_room
from ..support.threads import run_chunks, serial_blas

_LINE = 64
_WORTH_PROJECTING = 4000  # vectors
_SAMPLED = 4096
_CODED_AT_ONCE = 48
# Shares of the energy that the directions leave out: little enough to stop at, and the most.
_ENOUGH, _TOLERABLE = 0.075, 0.17
_NO_PANELS = np.empty((0, 0, 0), np.float32)
log = logging.getLogger(__name__)


class Records(NamedTuple):
    """Appending shares the spare room, and leaves the earlier object valid."""

    codebook: Codebook
    buffer: np.ndarray
    size: int = 0
    astray: int = 0  # how many of them the codebook describes badly

    @property
    def rows(self) -> np.ndarray:
        return self.buffer[: self.size]

    def appended(self, vectors: np.ndarray, threads: int) -> Records:
        """Of float32 or int16 rows of any length."""
        if not self.codebook.width:
            return self
        buffer, astray = with_room(self.buffer, self.size + len(vectors)), [self.astray]

        def encode_rows(start: int, stop: int) -> None:
            rows = np.ascontiguousarray(vectors[start:stop], np.float32)
            scratch = coding_scratch(self.codebook, min(_CODED_AT_ONCE, len(rows)))
            astray.append(encode(self.codebook, rows, *scratch, buffer[self.size + start :]))

        run_chunks(encode_rows, len(vectors), block_rows(vectors.shape[1]) // 8 + 1, threads)
        return Records(self.codebook, buffer, self.size + len(vectors), sum(astray))


NO_RECORDS = Records(Codebook(NO_FLOATS, NO_FLOATS, _NO_PANELS, 0), np.empty((0, 0), np.int8))


def coding_scratch(codebook: Codebook, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For centred rows, and for their projections."""
    panels, _, panel = codebook.panels.shape
    widths = len(codebook.stored_centre), panels * panel
    return aligned_zeros((rows, widths[0]), np.float32), aligned_zeros(
        (rows, widths[1]), np.float32
    )


def _left_out(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The rows' mean share of energy beyond the first direction, the first two, and so on."""
    return 1 - np.square(unit_sample(rows, len(rows)) @ directions.T).cumsum(axis=1).mean(axis=0)


def _directions(
    sample: np.ndarray, steps: np.ndarray, queries: np.ndarray, most_bytes: float
) -> np.ndarray | None:
    """As many leading ones as fill whole cache lines and tell near vectors apart, or as fit."""
    directions = spectrum_of(sample).directions
    widest = int(min(len(directions) + TERM_BYTES, most_bytes, sample.shape[1] - 1)) // 32 * 32
    if widest < _LINE:
        return None
    widths = np.append(np.arange(_LINE, widest, _LINE), widest) - TERM_BYTES
    if not (steps.any() and queries.any()):
        return None
    with serial_blas():
        lost = np.maximum(*(_left_out(rows, directions)[widths - 1] for rows in (steps, queries)))
        choice = np.argmax(lost <= max(_ENOUGH, lost[-1]))
        if lost[choice] > _TOLERABLE:
            return None
        # Mixing the directions evens the codes' sizes, so that they lose less in rounding.
        noise = np.random.default_rng(0).standard_normal((widths[choice],) * 2, np.float32)
        return np.linalg.qr(noise)[0] @ directions[: widths[choice]]


def empty_records(
    vectors: np.ndarray, pairs: np.ndarray, queries: np.ndarray, most_bytes: float
) -> Records:
    """With a codebook that suits these vectors, of which `pairs` lists some linked ones. None are
    kept if a record would take more than `most_bytes`."""
    d, directions = vectors.shape[1], None
    sample = vectors[sample_rows(len(vectors), _SAMPLED)].astype(np.float32, copy=False)
    stored_centre, query_centre = mean_row(unit_sample(sample, _SAMPLED)), mean_row(queries)
    if len(vectors) >= _WORTH_PROJECTING:
        ends = vectors[pairs].astype(np.float32)
        ends /= np.linalg.norm(ends, axis=2, keepdims=True) + np.float32(1e-30)
        directions = _directions(sample, ends[0] - ends[1], queries - query_centre, most_bytes)
    if directions is not None:
        log.info("walking on %d of %d dimensions", len(directions), d)
        width, panels = len(directions), Projection(directions).panels
    elif d + TERM_BYTES <= most_bytes:
        width, panels = d, _NO_PANELS
    else:
        return NO_RECORDS
    codebook = Codebook(query_centre, stored_centre, panels, width)
    return Records(codebook, np.empty((0, width + TERM_BYTES), np.int8))
