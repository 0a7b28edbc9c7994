"""Stored vectors as a stream of blocks, each of which meets the reference on its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..inputs import as_threads, unit_vectors
from ..kernels.scoring import BLANK_PENALTY
from ..support.arrays import block_rows
from ..support.mapped import release_pages
from ..support.progress import progress_bar
from .reference import Reference, zero_rows

Result = TypeVar("Result")
_PAIRS_AT_ONCE = 1 << 30  # a second or two, so that progress shows


class Block(NamedTuple):
    units: np.ndarray
    start: int
    reference: Reference
    threads: int

    def pick(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of those ascending rows that lie in this block."""
        first, last = np.searchsorted(rows, (self.start, self.start + len(self.units)))
        return self.units[rows[first:last] - self.start]


class Source(NamedTuple):
    read: Callable[[int, int], Any]
    shape: tuple[int, int]
    name: str = "vectors"


class Running(NamedTuple):
    threads: int | None = None
    progress: bool | None = None
    client: Any = None


class Span(NamedTuple):
    """Rows of the source, and the places of the non-zero ones among all non-zero rows."""

    start: int
    stop: int
    places: slice
    keeps_blanks: bool = False

    def units(self, rows: Any, name: str, d: int) -> np.ndarray:
        units = unit_vectors(rows, name, d, self.start, blanks=True)
        if self.keeps_blanks:
            return units
        blanks = zero_rows(units)
        if len(units) - len(blanks) != self.places.stop - self.places.start:
            raise UnexpectedBlanksError(f"{name} changed while it was being read")
        return np.delete(units, blanks, axis=0) if len(blanks) else units


class UnexpectedBlanksError(ValueError):
    """Blocks assume that there are no zero rows, until `skipping_blanks` has looked."""


def array_source(matrix: np.ndarray, name: str = "vectors") -> Source:
    def read(start: int, stop: int) -> np.ndarray:
        release_pages(matrix)
        return matrix[start:stop]

    return Source(read, (matrix.shape[0], matrix.shape[1]), name)


class Blocks:
    """Runs in this process. `cluster.ClusterBlocks` runs the same tasks on Dask.

    Tasks meet no reference until `against` gives one. Rows are numbered without the `blanks`.
    """

    def __init__(
        self, source: Source, threads: int | None = None, progress: bool | None = None
    ) -> None:
        self.source, self.threads, self.progress = source, as_threads(threads), progress
        self.count, self.d = source.shape
        self.blanks = np.empty(0, np.int64)
        self.is_self, self.reference_rows = False, 0
        self._placed: Any = Reference(np.empty((0, self.d), np.float32))
        self._given: Reference | None = self._placed

    def against(self, reference: Reference | None) -> Blocks:
        """The same vectors, meeting this reference. With None they are their own, in memory."""
        if reference is self._given:
            return self
        other = copy.copy(self)
        other._given, other._placed = reference, self._place(reference)
        other.is_self = reference is None
        other.reference_rows = self.count if reference is None else len(reference.vectors)
        return other

    def skipping_blanks(self, work: Callable[[Blocks], Result]) -> Result:
        """`work` on the non-zero rows. Most inputs have no others, and pay for no extra pass."""
        try:
            return work(self)
        except UnexpectedBlanksError:
            spans = [span._replace(keeps_blanks=True) for span in self._spans(self._block_size(0))]
            other = copy.copy(self)
            other.blanks = np.concatenate(list(self._results(_blanks, spans, ())))
            other.count = self.source.shape[0] - len(other.blanks)
        return work(other)

    def without_blanks(self, by_source_row: np.ndarray) -> np.ndarray:
        return np.delete(by_source_row, self.blanks) if len(self.blanks) else by_source_row

    def with_blanks(self, by_row: np.ndarray, fill: float = BLANK_PENALTY) -> np.ndarray:
        places = self.blanks - np.arange(len(self.blanks))
        return np.insert(by_row, places, fill) if len(places) else by_row

    @property
    def neighbours(self) -> int:
        """How many reference rows each stored vector can meet."""
        return max(self.reference_rows - self.is_self, 0)

    def map(
        self, label: str, task: Callable[..., Result], *arguments: Any, row_bytes: int = 0
    ) -> Iterator[tuple[slice, Result]]:
        """`task(block, *arguments)` for each block in order. It needs `row_bytes` a row."""
        spans = self._spans(self._block_size(row_bytes))
        with progress_bar(label, self.count, self.progress) as advance:
            for span, result in zip(spans, self._results(task, spans, arguments), strict=True):
                advance(span.places.stop - span.places.start)
                yield span.places, result

    def first(self, task: Callable[..., Result], *arguments: Any) -> Result:
        """The task's result on a few vectors."""
        return next(self._results(task, self._spans(self._block_size(0))[:1], arguments))

    def check(self) -> None:
        """Reading a block is what checks it."""
        self.take(np.empty(0, np.int64))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The unit vectors in these ascending rows, in one pass."""
        units = np.empty((len(rows), self.d), np.float32)
        for span, part in self.map("reading", Block.pick, rows):
            units[np.searchsorted(rows, span.start) :][: len(part)] = part
        return units

    def total(self) -> np.ndarray:
        """The float64 sum of the unit vectors, in one pass."""
        return sum((part for _, part in self.map("reading", _total)), np.zeros(self.d))

    def _place(self, reference: Reference | None) -> Any:
        if reference is not None:
            return reference
        return Reference(self.take(np.arange(self.count)), is_self=True)

    def _ranges(self, size: int) -> list[tuple[int, int]]:
        rows = self.source.shape[0]
        return [(start, min(start + size, rows)) for start in range(0, rows, size)]

    def _spans(self, size: int) -> list[Span]:
        ranges = np.array(self._ranges(size), np.int64).reshape(-1, 2)
        places = (ranges - np.searchsorted(self.blanks, ranges)).tolist()
        return [
            Span(start, stop, slice(first, last))
            for (start, stop), (first, last) in zip(ranges.tolist(), places, strict=True)
            if first < last
        ]

    def _block_size(self, row_bytes: int) -> int:
        by_work = max(_PAIRS_AT_ONCE // max(self.reference_rows, 1), 384 * self.threads)
        return min(block_rows(max(self.d, row_bytes // 4, 32)), by_work)

    def _results(
        self, task: Callable[..., Result], spans: list[Span], arguments: tuple[Any, ...]
    ) -> Iterator[Result]:
        for span in spans:
            if self.is_self:
                units = self._placed.vectors[span.places]
            else:
                units = span.units(self.source.read(*span[:2]), self.source.name, self.d)
            yield task(Block(units, span.places.start, self._placed, self.threads), *arguments)


def _blanks(block: Block) -> np.ndarray:
    return block.start + zero_rows(block.units)


def _total(block: Block) -> np.ndarray:
    return block.units.sum(axis=0, dtype=np.float64)
