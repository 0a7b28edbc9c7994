"""The guided walk over a FAISS HNSWFlat graph."""

from __future__ import annotations

import numpy as np

from ..exact.results import SearchResult, empty_result
from ..kernels.codes import COLUMN_SIDE, encode
from ..kernels.walk import GAVE_UP, Graph, Scratch, new_scratch, walk
from ..support.arrays import NO_MATRIX, block_rows, centre_of, with_room
from ..support.threads import even_chunk, run_chunks
from .base import Request, Searcher

_CHUNK_WORK = 1 << 20  # queries x depth x dimensions: a few milliseconds


class GraphSearcher(Searcher):
    name = "guided walk"
    # The graph limits recall here, so the last hits are dear: a larger sample needs less room.
    calibration_queries, target_recall = 1000, 0.988

    def refresh(self, first_changed: int) -> None:
        super().refresh(first_changed)
        vectors, links = self.view, self.contents.engine.links(verify=False)
        assert vectors is not None and links is not None
        count, d = vectors.shape
        if not first_changed:
            self._codes, self._terms = np.empty((0, d), np.int8), np.empty((0, 2), np.float32)
            self._centres = NO_MATRIX
            self._idle: list[Scratch] = []
        if self.settings.query_centre is not None:
            if not first_changed:
                self._centres = np.stack([self.settings.query_centre, centre_of(vectors)])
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

            run_chunks(encode_rows, count - first_changed, block_rows(d) // 4 + 1, self.threads)
        self._graph = Graph(*links, vectors, self._codes[:count], self._terms, self._centres)
        self._degree = int(np.diff(links.level_starts).max(initial=1))

    def _scratch(self, capacity: int) -> Scratch:
        """Reused, because its seen bits grow with the index."""
        try:
            scratch = self._idle.pop()
            if (
                len(scratch.beam) == capacity + 1
                and len(scratch.seen) * 64 > self.held
                and len(scratch.nearest) == self.scoring.query_k
            ):
                return scratch
        except IndexError:
            pass
        d = self._graph.vectors.shape[1]
        return new_scratch(self.held, self._degree, d, capacity, self.scoring.query_k)

    def search(self, queries: np.ndarray, request: Request) -> SearchResult:
        count, depth = self.count_eligible(request), request.depth
        if depth * 4 >= count or self.few_eligible(request, 0.05):
            return self.scan(queries, request)
        eligible = self.eligible(request)
        # Room for the ineligible nodes in the beam, and for a trail several times the usual.
        capacity = 1 << (4 * depth * self.held // count + 2 * self._degree).bit_length()
        result = empty_result(len(queries), request.k)

        def walk_rows(rows: np.ndarray, scores: np.ndarray, ids: np.ndarray) -> int:
            scratch = self._scratch(capacity)
            failures = walk(
                self._graph, scratch, self.scoring, rows, eligible, depth,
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
                len(queries), even_chunk(len(queries), chunk, self.threads), self.threads,
            )  # fmt: skip
            gave_up = (result.ids[:, 0] == GAVE_UP).any()
        if gave_up:
            rows = result.ids[:, 0] == GAVE_UP
            result.scores[rows], result.ids[rows] = self.scan(queries[rows], request)
        return result
