"""The general way: over-fetch from the engine, then re-rank."""

from __future__ import annotations

import math

import numpy as np

from ..backends.base import IndexChangedError, Labels
from ..exact.ranking import Found, rank
from ..exact.results import SearchResult
from ..kernels.scoring import resolve
from ..support.threads import even_chunk, run_chunks
from .base import Request, Strategy

_FETCHED_AT_ONCE = 1 << 22  # candidates, 12 bytes each
_RESCORED_AT_ONCE = 1 << 14


class Fetch(Strategy):
    """Filters are applied to what the engine returns: its own selectors are ignored, refused or
    unsafe on one index type or another."""

    name = "over-fetch and re-rank"

    def _depth(self, request: Request) -> int:
        held = self.catalog.held
        return min(-(-request.depth * held // request.count), held)

    def cost(self, request: Request) -> float:
        held, depth = self.catalog.held, self._depth(request)
        probing = self.catalog.engine.probes() is not None
        if depth == held and not probing:
            return math.inf
        # Unfiltered, the user's lists or codes are how they chose to search.
        return depth if request.count < held or self.catalog.scale else 0

    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        catalog, engine, depth = self.catalog, self.catalog.engine, self._depth(request)
        if len(queries) * depth > _FETCHED_AT_ONCE and len(queries) > 1:
            halves = (self.search(half, request, half) for half in np.array_split(queries, 2))
            results, gave_up = zip(*halves, strict=True)
            return SearchResult(*map(np.concatenate, zip(*results, strict=True))), any(gave_up)

        threads, scale = self.settings.threads, catalog.scale
        cosines, slots = engine.search(queries * scale if scale else queries, depth, threads)
        by_id, form = engine.labels is Labels.IDS, engine.distance.form
        if not resolve(request.scoring, cosines, slots, by_id, request.eligible, form, scale or 1):
            raise IndexChangedError
        if catalog.originals is not None:
            self._rescore(queries, slots, cosines)
        wanted = self._wanted(request)
        return rank(request.scoring, cosines, slots, request.k, request.reciprocal, threads, wanted)

    def _wanted(self, request: Request) -> int:
        """The fewest eligible candidates that stand for a row's best."""
        catalog, wanted = self.catalog, min(request.k, request.count)
        if request.count < catalog.held:  # the query's own region may be what was left out
            return max(wanted, request.depth * 2 // 5)
        # A plain search of a few IVF lists may come up short, as the user's own does.
        plain = request.allowed is None and not catalog.has_removed
        return 0 if plain and catalog.engine.probes() is not None else wanted

    def _rescore(self, queries: np.ndarray, slots: np.ndarray, cosines: np.ndarray) -> None:
        def rescore(start: int, stop: int) -> None:
            self.catalog.cosines(queries[start:stop], slots[start:stop], cosines[start:stop])

        threads, chunk = self.settings.threads, max(_RESCORED_AT_ONCE // slots.shape[1], 1)
        if len(queries) > chunk:
            chunk = even_chunk(len(queries), chunk, threads)
        run_chunks(rescore, len(queries), chunk, threads)
