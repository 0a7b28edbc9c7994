"""The guided walk on our own copy of a graph that cannot be read in place.

The copy holds the links, and the vectors as int16, which gives cosines to about 1e-5. Vectors
that are added later have no links in it, so every query meets them, until it is made anew.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from ..backends.base import CopyableGraph, Links
from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..kernels.walk.layout import Graph
from ..kernels.walk.records import node_cosines
from ..support.arrays import NO_MATRIX, block_rows, with_room
from ..support.threads import run_chunks
from .base import Settings, Strategy
from .graph import NO_SHORTS, Walk

_MOST_KEPT = 0.7  # of the float32 vectors' bytes
_FEW_DIMENSIONS = 64  # up to here the vectors stay float32: int16 would save little and lose more
_OTHER_BYTES = 32  # a vector, in the table and as scratch space


class _Stored(NamedTuple):
    """The copy's vectors by slot, as a scan reads them."""

    graph: Graph
    vectors: np.ndarray
    d: int

    def read(self, slots: np.ndarray) -> np.ndarray:
        return self.vectors[slots + len(self.graph.stand_ins)].astype(np.float32, copy=False)

    def cosines(self, queries: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
        node_cosines(self.graph, queries, slots, out)


def _as_kept(rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] <= _FEW_DIMENSIONS:
        return rows
    largest = np.abs(rows).max(axis=1, keepdims=True)
    return np.rint(rows * (32767 / np.maximum(largest, np.float32(1e-30)))).astype(np.int16)


def _renumbered(links: Links, nodes: np.ndarray, count: int) -> Links:
    """`nodes` holds each node's new number. Numbers that it lacks get no links."""
    sizes, offsets = np.diff(links.offsets), np.zeros(count + 1, np.int64)
    offsets[nodes + 1] = sizes
    np.cumsum(offsets, out=offsets)
    places = np.repeat(offsets[nodes] - links.offsets[:-1], sizes)
    places += np.arange(len(places))
    neighbours, renumber = np.empty(len(places), np.int32), np.append(nodes, -1).astype(np.int32)
    neighbours[places] = renumber[links.neighbours]
    return links._replace(neighbours=neighbours, offsets=offsets, entry=int(renumber[links.entry]))


def _stand_ins(links: Links, count: int) -> np.ndarray:
    """For each of the first nodes, which have no slot: a neighbour's, where it has one."""
    slots = np.zeros(count, np.int32)
    nodes = np.repeat(np.arange(count), np.diff(links.offsets[: count + 1]))
    neighbours = links.neighbours[: len(nodes)] - count
    slots[nodes[neighbours >= 0]] = neighbours[neighbours >= 0]
    return slots


class CopiedWalk(Walk):
    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        Strategy.__init__(self, catalog, settings)
        if catalog.d > _FEW_DIMENSIONS:
            self.rounding = 1.5e-5
        self._copy()

    def _copy(self) -> None:
        """Deleted nodes come first, and the others follow by slot."""
        view, table, d = self.catalog.engine.view(), self.catalog.table, self.catalog.d
        assert isinstance(view, CopyableGraph)
        links, ids, vectors = view.copy()
        slots = table.find(ids) if table.size else np.full(len(ids), -1)
        deleted = int(np.count_nonzero(slots < 0))
        nodes, count = slots + deleted, deleted + table.size
        nodes[slots < 0] = np.arange(deleted)
        ours = np.zeros((count, d), _as_kept(vectors[:0]).dtype)

        def convert(start: int, stop: int) -> None:
            rows = np.nan_to_num(vectors[start:stop], posinf=0, neginf=0)  # in a deleted one
            ours[nodes[start:stop]] = _as_kept(rows)

        run_chunks(convert, len(nodes), block_rows(d) // 32 + 1, self.settings.threads)
        vectors = NO_MATRIX  # frees the engine's floats
        self._links, self._vectors = _renumbered(links, nodes, count), ours
        self._deleted = _stand_ins(self._links, deleted)
        kept = (ours.nbytes + self._links.neighbours.nbytes) / max(count, 1) + 8 + _OTHER_BYTES
        self._start(ours, self._links, _MOST_KEPT * 4 * d - kept)

    def following(self, change: Change) -> Self:
        twin = super().following(change)
        if change.kept is not None:  # a removal changes none of the engine's links
            twin._copy()
        elif len(change.added):
            size = len(self._deleted) + change.after.table.size
            twin._vectors = with_room(self._vectors, size)
            twin._vectors[size - len(change.added) : size] = _as_kept(change.added)
        return twin

    def outgrown(self) -> bool:
        """A new copy costs in proportion to the nodes, and a query to the unlinked ones."""
        return self._unlinked > 5 * (self._nodes - self._unlinked) ** 0.5 or super().outgrown()

    def attach(self) -> None:
        ours = self._vectors[: len(self._deleted) + self.catalog.table.size]
        floats, shorts = (ours, NO_SHORTS) if ours.dtype == np.float32 else (NO_MATRIX, ours)
        self._use(Graph(*self._links, self._deleted, floats, shorts, self._records.rows))

    def source(self) -> _Stored:
        return _Stored(self._graph, self._vectors, self.catalog.d)
