"""Fitting on a Dask cluster. This is the only module that imports Dask.

Everything is sent as a task rather than scattered, so the scheduler can redo whatever a dead
worker held.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from ..inputs import as_matrix, check_shape, load_matrix
from ..support.mapped import mapped_file
from .blocks import Block, Blocks, Result, Source, Span, array_source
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
        source = _path_source(os.path.abspath(vectors), client)
    elif (whole := mapped_file(vectors)) is not None and _is_whole_file(vectors, whole):
        source = _map_source(whole, client)
    elif isinstance(vectors, Source):
        source = vectors
    else:
        source = array_source(as_matrix(vectors, "vectors"))
    return ClusterBlocks(source, client, progress)


def _path_source(path: str, client: Any) -> Source:
    """The client need not see the file. Workers refuse it once it has been replaced."""
    stamp = client.submit(_stamp, path, pure=False).result()
    shape = client.submit(_shape, path, pure=False).result()
    return Source(lambda *rows: client.submit(_read_path, path, stamp, *rows, pure=False), shape)


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _shape(path: str) -> tuple[int, ...]:
    return load_matrix(path).shape


def _read_path(path: str, stamp: tuple[int, int], start: int, stop: int) -> np.ndarray:
    rows = np.array(load_matrix(path)[start:stop])
    if _stamp(path) != stamp:
        raise ValueError(f"{path} changed during the fit, or differs between the workers")
    return rows


def _map_source(whole: np.memmap, client: Any) -> Source:
    """A map outlives its file's name, so the rows that a worker finds there must prove equal."""
    local = array_source(as_matrix(whole, "vectors"))
    opener = partial(np.memmap, whole.filename, whole.dtype, "r", whole.offset, whole.shape)

    @cache
    def digest(start: int, stop: int) -> bytes:
        return _digest(local.read(start, stop))

    def read(*rows: int) -> Any:
        return client.submit(_read_map, opener, digest(*rows), *rows, pure=False)

    return Source(read, local.shape)


def _digest(rows: np.ndarray) -> bytes:
    return xxhash.xxh3_128_digest(rows.view(np.uint8).data)


def _read_map(opener: partial[np.memmap], digest: bytes, start: int, stop: int) -> np.ndarray:
    with suppress(OSError, ValueError):  # gone, or now too short
        rows = np.array(opener()[start:stop])
        if _digest(rows) == digest:
            return rows
    raise ValueError(
        f"the workers do not find your memory map's rows in {opener.args[0]}: it was replaced, "
        "or they cannot see it. Map it again, or pass np.array(vectors)"
    )


def _is_whole_file(view: np.ndarray, whole: np.memmap) -> bool:
    same = view.__array_interface__ == whole.__array_interface__
    named = whole.filename is not None
    return same and view.ndim == 2 and view.flags.c_contiguous and whole.mode != "c" and named


def _join(is_self: bool, *pieces: np.ndarray) -> Reference:
    return Reference(np.concatenate(pieces), is_self)


def _run(
    task: Callable[..., Result], rows: Any, span: Span, reference: Reference, *rest: Any
) -> Result:
    d = reference.vectors.shape[1]
    # One thread a task: the cluster's own threads and processes supply the parallelism.
    return task(Block(span.units(rows, "vectors", d), span.places.start, reference, 1), *rest)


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
                self._submit(span.units, self.source.read(*span[:2]), "vectors", self.d)
                for span in self._spans(size)
            ]
        else:
            starts = range(0, len(reference.vectors), size)
            pieces = [self._submit(np.asarray, reference.vectors[i : i + size]) for i in starts]
        return self._submit(_join, reference is None, *pieces) if pieces else self._placed

    def _block_size(self, row_bytes: int) -> int:
        share = max(-(-self.count // (4 * self._slots)), 192)
        return min(super()._block_size(row_bytes), max(_SENT_VALUES // self.d, 1), share)

    def _results(
        self, task: Callable[..., Result], spans: list[Span], arguments: tuple[Any, ...]
    ) -> Iterator[Result]:
        shared = [
            self._submit(np.asarray, a) if isinstance(a, np.ndarray) else a for a in arguments
        ]
        running: deque[Any] = deque()
        try:
            for span in spans:
                rows = self.source.read(*span[:2])
                running.append(self._submit(_run, task, rows, span, self._placed, *shared))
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
