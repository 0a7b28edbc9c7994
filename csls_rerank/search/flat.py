"""Exact search on a flat index."""

from __future__ import annotations

import numpy as np

from ..exact.nearest import Columns
from ..exact.results import SearchResult
from .base import Request, Searcher


class FlatSearcher(Searcher):
    name = "exact scan"
    _columns: Columns

    def refresh(self, first_changed: int) -> None:
        super().refresh(first_changed)
        assert self.view is not None
        error = self.contents.length_error
        if first_changed:
            self._columns.update(self.view, first_changed, error)
        else:
            self._columns = Columns(self.view, self.settings.query_centre, self.threads, error)

    def search(self, queries: np.ndarray, request: Request) -> SearchResult:
        count = self.count_eligible(request)
        if count * 8 < self.held:
            return self.scan(queries, request)
        scoring = self.scoring
        plain, penalised = self._columns.nearest(
            queries, scoring.query_k, min(request.k, count), scoring.penalties,
            self.eligible(request),
        )  # fmt: skip
        return self.score(plain, penalised, request)
