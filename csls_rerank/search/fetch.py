"""The general path: over-fetch from the engine, then re-rank."""

from __future__ import annotations

import numpy as np

from ..backends.base import IndexChangedError
from ..exact.results import SearchResult
from ..kernels.scoring import labels_to_slots
from ..support.arrays import NO_FLAGS
from ..support.threads import even_chunk, run_chunks
from .base import Request, Searcher

_FETCHED_AT_ONCE = 1 << 22  # candidates, 12 bytes each


class FetchSearcher(Searcher):
    """Filters are applied to what the engine returns. Its own selectors serve only to look
    through all IVF lists: elsewhere they are ignored, refused or unsafe."""

    name = "over-fetch and re-rank"

    def search(self, queries: np.ndarray, request: Request) -> SearchResult:
        contents, engine = self.contents, self.contents.engine
        count = self.count_eligible(request)
        depth = min(-(-request.depth * self.held // count), self.held)
        if len(queries) * depth > _FETCHED_AT_ONCE and len(queries) > 1:
            halves = [self.search(half, request) for half in np.array_split(queries, 2)]
            return SearchResult(*map(np.concatenate, zip(*halves, strict=True)))
        if (depth == self.held and not engine.partial) or (
            count < self.held and self.few_eligible(request, engine.read_cost)
        ):
            return self._search_all(queries, request)

        # A plain search of a few IVF lists may come up short, as the user's own does.
        fills = not engine.partial or request.allowed is not None or contents.has_removed
        wanted = min(request.k, count) if fills else 0
        if count < self.held:  # so few survivors would not be the filter's best
            wanted = max(wanted, min(request.depth // 4, count))
        distances, labels = engine.search(queries, depth, self.settings.threads)
        result, short = self._rank(
            queries, distances, labels, self.eligible(request), request, wanted
        )
        if short:
            rows = labels[:, 0] < wanted
            result.scores[rows], result.ids[rows] = self._search_all(queries[rows], request)
        return result

    def _search_all(self, queries: np.ndarray, request: Request) -> SearchResult:
        contents = self.contents
        if not contents.engine.selects or contents.originals is not None:
            return self.scan(queries, request)
        slots = contents.table.live_slots() if request.allowed is None else request.allowed
        distances, labels = contents.engine.search_among(
            queries, min(request.depth, len(slots)), self.settings.threads, contents.labels(slots)
        )
        return self._rank(queries, distances, labels, NO_FLAGS, request, 0)[0]

    def _rank(
        self,
        queries: np.ndarray,
        distances: np.ndarray,
        labels: np.ndarray,
        eligible: np.ndarray,
        request: Request,
        wanted: int,
    ) -> tuple[SearchResult, int]:
        engine, originals = self.contents.engine, self.contents.originals
        if originals is None:
            form, keyed = engine.form, engine.keyed
            return self.rank(
                self.scoring, distances, labels, form, eligible, keyed, wanted, request
            )

        if not labels_to_slots(self.scoring, labels, eligible, engine.keyed):
            raise IndexChangedError
        rows = self.contents.table["rows"][labels].astype(np.int64)
        rows[labels < 0] = -1

        def rescore(start: int, stop: int) -> None:
            originals.cosines(queries[start:stop], rows[start:stop], distances[start:stop])

        chunk = max(16_384 // labels.shape[1], 1)
        if len(queries) > chunk:
            chunk = even_chunk(len(queries), chunk, self.threads)
        run_chunks(rescore, len(queries), chunk, self.threads)
        return self.rank_cosines(distances, labels, request, wanted)
