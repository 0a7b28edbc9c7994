"""The guided walk over a FAISS HNSWFlat graph."""

from __future__ import annotations

from typing import Self

import numpy as np

from ..backends.base import Links
from ..catalog.changes import Change
from ..exact.ranking import Found
from ..exact.results import empty_result
from ..kernels.codes import COLUMN_SIDE, encode
from ..kernels.walk import GAVE_UP, Graph, Scratch, new_scratch, walk
from ..support.arrays import NO_MATRIX, block_rows, centre_of, with_room
from ..support.threads import even_chunk, run_chunks
from .base import Request, Strategy

_CHUNK_WORK = 1 << 20  # queries x depth x dimensions: a few milliseconds


class Walk(Strategy):
    name = "guided walk"
    # The graph limits recall here, so the last hits are dear: a larger sample needs less room.
    calibration_queries, target_recall = 1000, 0.988

    _first = 0

    def following(self, change: Change) -> Self:
        twin = super().following(change)
        twin._first = change.first_moved
        return twin

    def attach(self) -> None:
        first_changed = self._first
        vectors, links = self.catalog.engine.rows(), self.catalog.engine.view()
        assert vectors is not None and isinstance(links, Links)
        self._first = len(vectors)
        count, d = vectors.shape
        if not first_changed:
            self._codes, self._terms = np.empty((0, d), np.int8), np.empty((0, 2), np.float32)
            self._centres = NO_MATRIX
            self._idle: list[Scratch] = []
        if self.settings.queries is not None:
            if not first_changed:
                self._centres = np.stack([centre_of(self.settings.queries), centre_of(vectors)])
            self._codes, self._terms = with_room(self._codes, count), with_room(self._terms, count)

            def encode_rows(start: int, stop: int) -> None:
                rows = slice(first_changed + start, first_changed + stop)
                encode(
                    vectors[rows],
                    self._centres,
                    COLUMN_SIDE,
                    False,
                    self._codes[rows],
                    self._terms[rows],
                )

            run_chunks(
                encode_rows, count - first_changed, block_rows(d) // 4 + 1, self.settings.threads
            )
        self._graph = Graph(*links, vectors, self._codes[:count], self._terms, self._centres)
        self._degree = int(np.diff(links.level_starts).max(initial=1))

    def _scratch(self, capacity: int, query_k: int) -> Scratch:
        """Reused, because its seen bits grow with the index."""
        try:
            scratch = self._idle.pop()
            if (
                len(scratch.beam) == capacity + 1
                and len(scratch.seen) * 64 > self.catalog.held
                and len(scratch.nearest) == query_k
            ):
                return scratch
        except IndexError:
            pass
        d = self._graph.vectors.shape[1]
        return new_scratch(self.catalog.held, self._degree, d, capacity, query_k)

    def cost(self, request: Request) -> float:
        if request.depth * 4 >= request.count:
            return np.inf
        held = self.catalog.held
        return 4 * request.depth * held / request.count if request.count < held else 0

    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        count, depth, eligible = request.count, request.depth, request.eligible
        threads = self.settings.threads
        # Room for the ineligible nodes in the beam, and for a trail several times the usual.
        capacity = 1 << (4 * depth * self.catalog.held // count + 2 * self._degree).bit_length()
        result = empty_result(len(queries), request.k)

        def walk_rows(rows: np.ndarray, scores: np.ndarray, ids: np.ndarray) -> int:
            scratch = self._scratch(capacity, request.scoring.query_k)
            failures = walk(
                self._graph, scratch, request.scoring, rows, eligible, depth,
                request.k, request.reciprocal, scores, ids,
            )  # fmt: skip
            self._idle.append(scratch)
            return failures

        chunk = max(_CHUNK_WORK // (depth * queries.shape[1]), 1)
        if len(queries) == 1 or len(queries) * 4 <= chunk:
            gave_up = walk_rows(queries, *result)
        else:
            run_chunks(
                lambda start, stop: walk_rows(*(a[start:stop] for a in (queries, *result))),
                len(queries), even_chunk(len(queries), chunk, threads), threads,
            )  # fmt: skip
            gave_up = (result.ids[:, 0] == GAVE_UP).any()
        return result, bool(gave_up)
