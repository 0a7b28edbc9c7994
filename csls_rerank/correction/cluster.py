"""Fitting on a Dask cluster. This is the only module that imports Dask.

Everything is sent as a task rather than scattered, so the scheduler can redo whatever a dead
worker held.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..inputs import as_matrix, check_shape, load_matrix, unit_vectors
from ..support.mapped import mapped_file
from .blocks import Block, Blocks, Result, Source, array_source
from .reference import Reference

try:
    import dask.array
    from distributed import Client
except ImportError as error:
    raise ImportError("client= needs Dask: install the [dask] extra") from error

_SENT_VALUES = 1 << 20  # in one message, to stay under Dask's warning about large graphs


def cluster_blocks(vectors: Any, client: Any, progress: bool | None) -> Blocks:
    """`vectors` is a Source, a Dask array, a .npy path or an array."""
    if not isinstance(client, Client):
        raise TypeError(f"client must be a dask.distributed.Client, got {type(client).__name__}")
    if isinstance(vectors, dask.array.Array):
        return _ArrayBlocks(vectors, client, progress)
    if isinstance(vectors, str | os.PathLike):
        opener = partial(load_matrix, os.path.abspath(vectors))
        shape = client.submit(_shape, opener, pure=False).result()
    elif (whole := mapped_file(vectors)) is not None and _is_whole_file(vectors, whole):
        opener = partial(np.memmap, whole.filename, whole.dtype, "r", whole.offset, whole.shape)
        shape = as_matrix(whole, "vectors").shape
    else:
        if not isinstance(vectors, Source):
            vectors = array_source(as_matrix(vectors, "vectors"))
        return ClusterBlocks(vectors, client, progress)
    source = Source(lambda *rows: client.submit(_read_file, opener, *rows, pure=False), shape)
    return ClusterBlocks(source, client, progress)


def _is_whole_file(view: np.ndarray, whole: np.memmap) -> bool:
    same = view.__array_interface__ == whole.__array_interface__
    return same and view.ndim == 2 and view.flags.c_contiguous and whole.mode != "c"


def _shape(opener: Callable[[], np.ndarray]) -> tuple[int, ...]:
    return opener().shape


def _read_file(opener: Callable[[], np.ndarray], start: int, stop: int) -> np.ndarray:
    return np.array(opener()[start:stop])


def _join(is_self: bool, *pieces: np.ndarray) -> Reference:
    return Reference(np.concatenate(pieces), is_self)


def _run(
    task: Callable[..., Result], rows: Any, start: int, reference: Reference, *rest: Any
) -> Result:
    d = reference.vectors.shape[1]
    # One thread a task: the cluster's own threads and processes supply the parallelism.
    return task(Block(unit_vectors(rows, "vectors", d, start), start, reference, 1), *rest)


class ClusterBlocks(Blocks):
    def __init__(self, source: Source, client: Any, progress: bool | None) -> None:
        self._client = client
        self._slots = max(sum(client.nthreads().values()), 1)
        super().__init__(source, 1, progress)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def _place(self, reference: Reference | None) -> Any:
        size = max(_SENT_VALUES // self.d, 1)
        if reference is None:
            pieces = [
                self._submit(unit_vectors, self.source.read(start, stop), "vectors", self.d, start)
                for start, stop in self._ranges(size)
            ]
        else:
            starts = range(0, len(reference.vectors), size)
            pieces = [self._submit(np.asarray, reference.vectors[i : i + size]) for i in starts]
        return self._submit(_join, reference is None, *pieces) if pieces else self._placed

    def _block_size(self, row_bytes: int) -> int:
        share = max(-(-self.count // (4 * self._slots)), 192)
        return min(super()._block_size(row_bytes), max(_SENT_VALUES // self.d, 1), share)

    def _results(
        self, task: Callable[..., Result], ranges: list[tuple[int, int]], arguments: tuple[Any, ...]
    ) -> Iterator[Result]:
        shared = [
            self._submit(np.asarray, a) if isinstance(a, np.ndarray) else a for a in arguments
        ]
        running: deque[Any] = deque()
        try:
            for start, stop in ranges:
                rows = self.source.read(start, stop)
                running.append(self._submit(_run, task, rows, start, self._placed, *shared))
                if len(running) > 8 * self._slots:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            self._client.cancel(list(running))


class _ArrayBlocks(ClusterBlocks):
    """Follows the array's own chunks, so that each is computed once a pass."""

    def __init__(self, array: Any, client: Any, progress: bool | None) -> None:
        if np.isnan(array.shape).any():
            raise ValueError("vectors has chunks of unknown size; call compute_chunk_sizes() first")
        check_shape(array.shape, "vectors", None)
        array = array.rechunk({1: -1})
        self._edges = np.cumsum([0, *array.chunks[0]]).tolist()
        self._chunks = array.to_delayed().ravel()
        self._current: tuple[int, Any] = -1, None
        super().__init__(Source(self._read, array.shape), client, progress)

    def _ranges(self, size: int) -> list[tuple[int, int]]:
        return [
            (start, min(start + size, stop))
            for first, stop in pairwise(self._edges)
            for start in range(first, stop, size)
        ]

    def _read(self, start: int, stop: int) -> Any:
        number = int(np.searchsorted(self._edges, start, side="right")) - 1
        if self._current[0] != number:
            self._current = number, self._client.compute(self._chunks[number])
        first = self._edges[number]
        return self._submit(np.take, self._current[1], range(start - first, stop - first), 0)
