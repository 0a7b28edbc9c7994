"""Exact search on a flat index."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..exact.nearest import WORTH_CODING, Columns
from ..exact.passes import SMALL_JOB, new_found
from ..exact.ranking import Found, score
from ..exact.results import SearchResult
from ..exact.sorting import sorting_pays
from ..kernels.scan import scan_columns
from ..kernels.scoring import score_lists
from ..support.arrays import centre_of
from .base import Request, Settings, Strategy
from .scan import scan


class Flat(Strategy):
    name = "exact scan"
    least_depth = None

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        super().__init__(catalog, settings)
        centre = None if settings.queries is None else centre_of(settings.queries)
        self._columns = Columns(self._rows(), centre, settings.threads, turn=True)
        self._prepared: list[tuple[Any, ...]] = []

    def _rows(self) -> np.ndarray:
        rows = self.catalog.engine.rows()
        assert rows is not None
        return rows

    def following(self, change: Change) -> Self:
        twin, codes, threads = super().following(change), self._columns.codes, self.settings.threads
        twin._columns = copy.copy(self._columns)
        if codes and change.kept is not None:
            twin._columns.codes = codes.taken(change.kept, threads)
        elif codes and len(change.added):
            twin._columns.codes = codes.extended([np.ascontiguousarray(change.added)], threads)
        return twin

    def attach(self) -> None:
        self._columns.vectors, self._prepared = self._rows(), []

    def cost(self, request: Request) -> float:
        """A scan is chosen only where making the mask would cost more than it could save."""
        return self.catalog.held * self.catalog.engine.read_cost / 256

    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        if len(queries) == 1 and request.allowed is None:
            result = self._search_one(queries, request)
            if result is not None:
                return result, False
        if self._columns.codes is None and len(queries) >= WORTH_CODING:
            return scan(self, queries, request), False  # which codes one block at a time
        scoring, k = request.scoring, min(request.k, request.count)
        lists = self._columns.nearest(
            queries, scoring.query_k, k, scoring.penalties, request.eligible, request.allowed
        )
        return score(scoring, *lists, request.k, request.reciprocal), False

    def _search_one(self, query: np.ndarray, request: Request) -> SearchResult | None:
        """On a small index, planning costs more than the search, so a request's plan is kept."""
        try:
            prepared = self._prepared.pop()
        except IndexError:
            prepared = (None,)
        if prepared[0] is not request:
            prepared = self._prepare(request)
        _, turned, arguments, found = prepared
        result = None
        if arguments and not scan_columns(query, turned(query), *arguments):
            result = SearchResult(found[2].copy(), found[3].copy())
            score_lists(request.scoring, found[0], *result, request.reciprocal)
        self._prepared.append(prepared)
        return result

    def _prepare(self, request: Request) -> tuple[Any, ...]:
        scoring, k = request.scoring, request.k
        plan = self._columns.plan(1, k + scoring.query_k, scoring.penalties, request.eligible)
        shared_out = plan.work(1) >= SMALL_JOB and self.settings.threads > 1
        if shared_out or k > request.count or sorting_pays(k, plan.size):
            return request, None, None, None
        found = new_found(1, scoring.query_k, k)
        arguments = plan.arguments(plan.scratch(1, max(k, scoring.query_k)), 0, plan.size)
        return request, plan.turned, (*arguments, found), found
