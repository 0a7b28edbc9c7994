"""Stored vectors as a stream of blocks, each of which meets the reference on its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..inputs import as_threads, unit_vectors
from ..support.arrays import block_rows
from ..support.mapped import release_pages
from ..support.progress import progress_bar
from .reference import Reference

Result = TypeVar("Result")
_PAIRS_AT_ONCE = 1 << 30  # a second or two, so that progress shows


class Block(NamedTuple):
    units: np.ndarray
    start: int
    reference: Reference
    threads: int


class Source(NamedTuple):
    read: Callable[[int, int], Any]
    shape: tuple[int, int]
    name: str = "vectors"


class Running(NamedTuple):
    threads: int | None = None
    progress: bool | None = None
    client: Any = None


def array_source(matrix: np.ndarray, name: str = "vectors") -> Source:
    def read(start: int, stop: int) -> np.ndarray:
        release_pages(matrix)
        return matrix[start:stop]

    return Source(read, (matrix.shape[0], matrix.shape[1]), name)


class Blocks:
    """Runs in this process. `cluster.ClusterBlocks` runs the same tasks on Dask.

    Tasks meet no reference until `against` gives one.
    """

    def __init__(
        self, source: Source, threads: int | None = None, progress: bool | None = None
    ) -> None:
        self.source, self.threads, self.progress = source, as_threads(threads), progress
        self.count, self.d = source.shape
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

    @property
    def neighbours(self) -> int:
        """How many reference rows each stored vector can meet."""
        return max(self.reference_rows - self.is_self, 0)

    def map(
        self, label: str, task: Callable[..., Result], *arguments: Any, row_bytes: int = 0
    ) -> Iterator[tuple[slice, Result]]:
        """`task(block, *arguments)` for each block in order. It needs `row_bytes` a row."""
        ranges = self._ranges(self._block_size(row_bytes))
        with progress_bar(label, self.count, self.progress) as advance:
            results = self._results(task, ranges, arguments)
            for (start, stop), result in zip(ranges, results, strict=True):
                advance(stop - start)
                yield slice(start, stop), result

    def first(self, task: Callable[..., Result], *arguments: Any) -> Result:
        """The task's result on a few vectors."""
        return next(self._results(task, self._ranges(192)[:1], arguments))

    def check(self) -> None:
        """Reading a block is what checks it."""
        self.take(np.empty(0, np.int64))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The unit vectors in these ascending rows, in one pass."""
        units = np.empty((len(rows), self.d), np.float32)
        for span, part in self.map("reading", _take, rows):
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
        return [(start, min(start + size, self.count)) for start in range(0, self.count, size)]

    def _block_size(self, row_bytes: int) -> int:
        by_work = max(_PAIRS_AT_ONCE // max(self.reference_rows, 1), 384 * self.threads)
        return min(block_rows(max(self.d, row_bytes // 4, 32)), by_work)

    def _results(
        self, task: Callable[..., Result], ranges: list[tuple[int, int]], arguments: tuple[Any, ...]
    ) -> Iterator[Result]:
        for start, stop in ranges:
            if self.is_self:
                units = self._placed.vectors[start:stop]
            else:
                units = unit_vectors(self.source.read(start, stop), self.source.name, self.d, start)
            yield task(Block(units, start, self._placed, self.threads), *arguments)


def _take(block: Block, rows: np.ndarray) -> np.ndarray:
    first, last = np.searchsorted(rows, (block.start, block.start + len(block.units)))
    return block.units[rows[first:last] - block.start]


def _total(block: Block) -> np.ndarray:
    return block.units.sum(axis=0, dtype=np.float64)
