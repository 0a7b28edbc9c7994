"""Choosing a strategy for an engine, and for each request whether to scan instead."""

from __future__ import annotations

import logging
from functools import cached_property

import numpy as np

from ..backends.base import CopyableGraph, FlatRows, InvertedLists, Links
from ..catalog.catalog import Catalog
from ..correction.model import Method
from ..exact.results import SearchResult, padded_result
from ..kernels.scoring import GAVE_UP, Scoring
from .base import Request, Settings, Strategy
from .copied import CopiedWalk
from .depth import Depth, Probes, calibrate
from .fetch import Fetch
from .flat import Flat
from .graph import Walk
from .ivf import Probe
from .scan import scan

_BY_VIEW: dict[type, type[Strategy]] = {
    FlatRows: Flat,
    Links: Walk,
    CopyableGraph: CopiedWalk,
    InvertedLists: Probe,
}
log = logging.getLogger(__name__)


def choose_strategy(catalog: Catalog, settings: Settings) -> Strategy:
    view = catalog.engine.view(verify=True)
    if settings.queries is None and isinstance(view, CopyableGraph):
        view = None
    strategy = _BY_VIEW.get(type(view), Fetch)(catalog, settings)
    strategy.attach()
    return strategy


class Searcher:
    """Without a `depth`, it measures one on the queries that `probes` gives."""

    def __init__(
        self, strategy: Strategy, method: Method, probes: Probes, depth: Depth | None = None
    ) -> None:
        self.strategy, self._catalog, self.probes = strategy, strategy.catalog, probes
        table = self._catalog.table
        self._map, self._findable = probes.map, table.findable
        self._scoring = Scoring(
            table["ids"], table.buckets, table["penalties"], table["radii"], table.lengths,
            method.gain, min(method.query_k, table.findable), np.float32(strategy.rounding),  # type: ignore[arg-type]
        )  # fmt: skip
        self._last: tuple[object, Request, bool] | None = None  # planning is dear for one query
        self.depth = depth or self._calibrate()

    @cached_property
    def _by_cosine(self) -> Scoring:
        zeros = np.zeros(len(self._scoring.ids), np.float32)
        return self._scoring._replace(penalties=zeros, gain=1, query_k=0)

    def default_depth(self, k: int) -> int:
        engine = self._catalog.engine
        if self.strategy.least_depth and (engine.probes() or 0) > self.depth.reach:
            self.depth = self._calibrate()  # the user has raised nprobe
        return max(self.depth.for_k(k), engine.beam())

    def search(
        self, raw: np.ndarray, k: int, candidates: int | None,
        allowed: np.ndarray | None, reciprocal: bool, penalised: bool,
    ) -> SearchResult:  # fmt: skip
        """For unit queries, which a penalised search maps."""
        if not len(raw) or not (self._findable if allowed is None else len(allowed)):
            return padded_result(len(raw), k)
        queries = self._map(raw) if penalised and self._map else raw
        depth = candidates or (self.default_depth(k) if self.strategy.least_depth else k)
        asked, last = (k, depth, reciprocal, penalised), self._last
        if allowed is not None or last is None or last[0] != asked:
            scoring = self._scoring if penalised else self._by_cosine
            last = (asked, *self._plan(k, depth, scoring, reciprocal, allowed))
            if allowed is None:
                self._last = last
        return self._answer(queries, raw, last[1], last[2])

    def to_cosines(self, raw: np.ndarray, result: SearchResult) -> None:
        """Replaces the scores."""
        if result.ids.size and self._catalog.table.size:
            slots = self._catalog.table.find(result.ids.reshape(-1)).reshape(result.ids.shape)
            self.strategy.source().cosines(raw, slots, result.scores)

    def _plan(
        self, k: int, depth: int, scoring: Scoring, reciprocal: bool, allowed: np.ndarray | None
    ) -> tuple[Request, bool]:
        """And whether to scan. The batch plays no part, so that it cannot change a result."""
        strategy, table = self.strategy, self._catalog.table
        count = table.findable if allowed is None else len(allowed)
        depth = min(max(depth, scoring.query_k), count)
        request = Request(k, depth, scoring, reciprocal, count, allowed, table.eligible)
        if strategy.scan_cost(request) < strategy.cost(request):
            log.debug("scanning %d vectors, which is cheaper than a depth of %d", count, depth)
            return request, True
        if allowed is not None:
            request.eligible = np.zeros(table.size, bool)
            request.eligible[allowed] = True
        return request, False

    def _answer(
        self, queries: np.ndarray, raw: np.ndarray, request: Request, scans: bool
    ) -> SearchResult:
        if scans:
            return scan(self.strategy, queries, request)
        result, gave_up = self.strategy.search(queries, request, raw)
        if gave_up:
            rows = np.flatnonzero(result.ids[:, 0] == GAVE_UP)
            log.info(
                "scanning %d vectors for %d queries that met too few eligible ones",
                request.count, len(rows),
            )  # fmt: skip
            result.scores[rows], result.ids[rows] = scan(self.strategy, queries[rows], request)
        return result

    def _calibrate(self) -> Depth:
        scoring = self._scoring._replace(query_k=0)  # without r_k(x), which varies with the depth

        def search(queries: np.ndarray, raw: np.ndarray, depth: int | None) -> SearchResult:
            request, scans = self._plan(10, depth or 10, scoring, False, None)
            return self._answer(queries, raw, request, scans or depth is None)

        def scans(depth: int) -> bool:
            return self._plan(10, depth, scoring, False, None)[1]

        return calibrate(self.strategy, search, scans, self.probes)
