"""Stored vectors as a stream of blocks, each of which meets the reference on its own."""

from __future__ import annotations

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


def array_source(matrix: np.ndarray, name: str = "vectors") -> Source:
    def read(start: int, stop: int) -> np.ndarray:
        release_pages(matrix)
        return matrix[start:stop]

    return Source(read, (matrix.shape[0], matrix.shape[1]), name)


class Blocks:
    """Runs in this process. `distributed.ClusterBlocks` runs the same tasks on Dask."""

    def __init__(
        self,
        source: Source,
        reference: Reference | None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Without a reference, the vectors are their own."""
        self.source, self.threads, self.progress = source, as_threads(threads), progress
        self.count, self.d = source.shape
        self.is_self = reference is None
        self.reference_rows = self.count if reference is None else len(reference.vectors)
        self.reference = self._place(reference)

    @property
    def neighbours(self) -> int:
        """How many reference rows each stored vector can meet."""
        return max(self.reference_rows - self.is_self, 0)

    def _place(self, reference: Reference | None) -> Any:
        if reference is not None:
            return reference
        units = np.empty(self.source.shape, np.float32)
        for start, stop in self._ranges(block_rows(self.d)):
            units[start:stop] = self._units(start, stop)
        return Reference(units, is_self=True)

    def _ranges(self, size: int) -> list[tuple[int, int]]:
        return [(start, min(start + size, self.count)) for start in range(0, self.count, size)]

    def _units(self, start: int, stop: int) -> np.ndarray:
        return unit_vectors(self.source.read(start, stop), self.source.name, self.d, start)

    def _block_size(self, row_bytes: int) -> int:
        by_work = max(_PAIRS_AT_ONCE // max(self.reference_rows, 1), 384 * self.threads)
        return min(block_rows(max(self.d, row_bytes // 4, 32)), by_work)

    def _results(
        self, task: Callable[..., Result], ranges: list[tuple[int, int]], arguments: tuple[Any, ...]
    ) -> Iterator[Result]:
        for start, stop in ranges:
            units = self.reference.vectors[start:stop] if self.is_self else self._units(start, stop)
            yield task(Block(units, start, self.reference, self.threads), *arguments)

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
        return next(self._results(task, [(0, min(self.count, 1))], arguments))
