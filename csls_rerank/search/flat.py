"""Exact search on a flat index."""

from __future__ import annotations

from typing import Self

import numpy as np

from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..exact.nearest import Columns
from ..exact.ranking import Found, score
from ..support.arrays import centre_of
from .base import Request, Settings, Strategy


class Flat(Strategy):
    name = "exact scan"
    least_depth = None

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        super().__init__(catalog, settings)
        rows, self._first = catalog.engine.rows(), catalog.table.size
        assert rows is not None
        centre = None if settings.queries is None else centre_of(settings.queries)
        self._columns = Columns(rows, centre, settings.threads, catalog.length_error)

    def following(self, change: Change) -> Self:
        twin = super().following(change)
        twin._first = change.first_moved
        return twin

    def attach(self) -> None:
        rows = self.catalog.engine.rows()
        assert rows is not None
        self._columns.update(rows, self._first, self.catalog.length_error)
        self._first = len(rows)

    def cost(self, request: Request) -> float:
        return self.catalog.held * self.catalog.engine.read_cost / 8

    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        scoring, k = request.scoring, min(request.k, request.count)
        lists = self._columns.nearest(
            queries, scoring.query_k, k, scoring.penalties, request.eligible
        )
        return score(scoring, *lists, request.k, request.reciprocal), False
