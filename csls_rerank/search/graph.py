"""The guided walk over an HNSW graph."""

from __future__ import annotations

import logging
from typing import NamedTuple, Self

import numpy as np

from ..backends.base import Links
from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..exact.ranking import Found
from ..exact.results import empty_result
from ..kernels.walk import TOO_COARSE, walk
from ..kernels.walk.layout import LANES, Graph, Scratch
from ..support.arrays import aligned_zeros, sample_rows
from ..support.threads import even_chunk, run_chunks
from .base import Request, Settings, Strategy
from .records import NO_RECORDS, coding_scratch, empty_records

_NO_NODES, NO_SHORTS = np.empty(0, np.int32), np.empty((0, 0), np.int16)
_SAMPLED = 512  # nodes whose links stand for all
_CHUNK_NANOSECONDS = 7e5
_TRAIL_PLACES = 1 << 20  # in all lanes
log = logging.getLogger(__name__)


class _Room(NamedTuple):
    """The sizes of a lane's lists."""

    depth: int
    query_k: int
    beam: int
    trail: int


class _Plan(NamedTuple):
    request: Request
    share: float  # of the nodes, that are eligible
    room: _Room
    chunk: int  # queries


_Idle = list[tuple[tuple[_Room, int], Scratch]]  # scratch space, with its room and its lanes


def _some_links(links: Links) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of nodes that are linked on the lowest level, as two rows; and which pairs are the
    first of their node."""
    nodes = sample_rows(len(links.offsets) - 1, _SAMPLED)[:, None]
    places = links.offsets[nodes] + np.arange(links.level_starts[1])
    rows, ranks = np.nonzero(places < links.offsets[nodes + 1])
    pairs = np.stack([nodes[rows, 0], links.neighbours[places[rows, ranks]]])
    return pairs[:, pairs[1] >= 0], ranks[pairs[1] >= 0] == 0


class Walk(Strategy):
    """Reads the engine's links and vectors in place. Costs are in nanoseconds."""

    name = "guided walk"
    least_depth = 16
    # The graph limits recall here, so the last hits are dear: a larger sample needs less room.
    calibration_queries, target_recall = 2000, 0.985

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        super().__init__(catalog, settings)
        self._start(*self._view(), np.inf)

    def _start(self, vectors: np.ndarray, links: Links, most_bytes: float) -> None:
        (queries, threads), (pairs, firsts) = self.settings, _some_links(links)
        self._degree = len(firsts) / max(int(firsts.sum()), 1)
        self._records = NO_RECORDS
        if queries is not None:
            records = empty_records(vectors, pairs[:, firsts], queries, most_bytes)
            self._records = records.appended(vectors, threads)
        self._astray_at_start = self._records.astray

    def _view(self) -> tuple[np.ndarray, Links]:
        vectors, links = self.catalog.engine.rows(), self.catalog.engine.view()
        assert vectors is not None and isinstance(links, Links)
        return vectors, links

    def following(self, change: Change) -> Self:
        twin = super().following(change)
        if len(change.added):
            twin._records = self._records.appended(change.added, self.settings.threads)
        return twin

    def outgrown(self) -> bool:
        """Queries near vectors that the records describe badly take the slow way."""
        return self._records.astray > 2 * self._astray_at_start + self._records.size // 10

    def attach(self) -> None:
        vectors, links = self._view()
        self._use(Graph(*links, _NO_NODES, vectors, NO_SHORTS, self._records.rows))

    def _use(self, graph: Graph) -> None:
        self._graph, self._nodes = graph, len(graph.floats) + len(graph.shorts)
        self._without_records = graph._replace(records=NO_RECORDS.rows)
        self._unlinked = self._nodes - len(graph.offsets) + 1
        self._last: _Plan | None = None
        self._idle: _Idle = []

    def cost(self, request: Request) -> float:
        if request.depth * 4 >= request.count or self._unlinked == self._nodes:
            return np.inf
        graph, d = self._graph, self.catalog.d
        beam = request.depth * self._nodes / request.count
        seen = min((beam + 12) * self._degree * 0.7, self._nodes) + self._unlinked
        each = 10 + (graph.records.shape[1] / 20 if len(graph.records) else d / 5)
        return seen * each + beam**2 / 12 + 1.5 * request.k * (30 + d / 4)

    def scan_cost(self, request: Request) -> float:
        """A scan costs one query some thirty times what it costs each of many. This lies between,
        since the batch must not change a result; nearer the first under a filter, which is seldom
        the same for many queries."""
        each = (0.8 + self.catalog.d / 80) * (1 if request.allowed is None else 4)
        return 15_000 + 1000 * request.k + request.count * each

    def _plan(self, request: Request) -> _Plan:
        """With room for the ineligible nodes in the beam, and for a trail well above the usual."""
        share, degree = request.count / self._nodes, int(self._graph.level_starts[1])
        beam = int(request.depth / share)
        trail = min((3 * beam // 2 + 48) * degree, self._nodes) + self._unlinked + 2 * degree + 8
        beam = (3 * beam if share < 1 else beam) + 2 * degree + self._unlinked
        # Rounded up, so that requests with different filters can share their scratch space.
        room = _Room(request.depth, request.scoring.query_k, beam + 32 | 63, trail | 1023)
        return _Plan(request, share, room, int(_CHUNK_NANOSECONDS / self.cost(request)) + 1)

    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        plan = self._last
        if plan is None or plan.request is not request:
            plan = self._plan(request)
            if request.allowed is None:
                self._last = plan
        count, threads = len(queries), self.settings.threads
        result = empty_result(count, request.k)
        if count <= min(LANES, plan.chunk):
            return result, self._walk(plan, self._idle, count, queries, *result)
        lanes = min(LANES, _TRAIL_PLACES // plan.room.trail + 1)
        idle: _Idle = []
        failed = []

        def walk_chunk(start: int, stop: int) -> None:
            rows = (each[start:stop] for each in (queries, *result))
            failed.append(self._walk(plan, idle, lanes, *rows))

        run_chunks(walk_chunk, count, even_chunk(count, plan.chunk, threads, lanes), threads)
        return result, any(failed)

    def _walk(
        self, plan: _Plan, idle: _Idle, lanes: int,
        queries: np.ndarray, scores: np.ndarray, ids: np.ndarray,
    ) -> bool:  # fmt: skip
        """Returns whether a row GAVE_UP. Scratch space is reused, as it grows with the index."""
        request, share, room, _ = plan
        try:
            size, scratch = idle.pop()
        except IndexError:
            size = room, 0
        if size[0] != room or size[1] < lanes:
            size, scratch = (room, lanes), self._new_scratch(room, lanes)
        how = (
            self._records.codebook, scratch, request.scoring, request.eligible,
            share, room.depth, request.reciprocal,
        )  # fmt: skip
        failed = walk(self._graph, *how, queries, scores, ids)
        if failed and len(rows := np.flatnonzero(ids[:, 0] == TOO_COARSE)):
            log.debug("walking again for %d queries that the int8 records cannot rank", len(rows))
            again = empty_result(len(rows), request.k)
            failed += walk(self._without_records, *how, queries[rows], *again) - len(rows)
            scores[rows], ids[rows] = again
        idle.append((size, scratch))
        return failed > 0

    def _new_scratch(self, room: _Room, lanes: int) -> Scratch:
        codebook = self._records.codebook
        return Scratch(
            np.empty((lanes, 16), np.int64),
            np.empty((lanes, room.trail), np.int32),
            np.empty((lanes, room.trail), np.float32),
            aligned_zeros((lanes, room.beam + 1), np.int64),
            *coding_scratch(codebook, lanes),
            aligned_zeros((lanes, -(-codebook.width // 64) * 64), np.int8),
            np.empty((lanes, 3), np.float32),
            np.zeros((lanes, self._nodes // 64 + 1), np.int64),
            np.empty(room.trail, np.int64),
            aligned_zeros((room.depth + 8,), np.int64),
            np.empty(room.query_k + 16, np.float32),
        )
