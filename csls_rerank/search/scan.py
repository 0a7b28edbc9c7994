"""Exact search that streams the eligible vectors, on any engine."""

from __future__ import annotations

import numpy as np

from ..exact.nearest import WORTH_CODING, Columns, Ranked, best_of
from ..exact.ranking import rank, score
from ..exact.results import SearchResult
from ..support.arrays import block_ranges, centre_of
from .base import Request, Strategy


def scan(strategy: Strategy, queries: np.ndarray, request: Request) -> SearchResult:
    source, threads = strategy.source(), strategy.settings.threads
    scoring, slots = request.scoring, request.allowed
    if slots is None:
        slots = strategy.catalog.table.findable_slots()
    k, catalog = min(request.k, len(slots)), strategy.catalog
    rows = catalog.engine.rows() if catalog.originals is None else None
    if rows is not None and len(queries) < WORTH_CODING:
        columns = Columns(rows, None, threads)
        lists = columns.nearest(queries, scoring.query_k, k, scoring.penalties, among=slots)
        return score(scoring, *lists, request.k, request.reciprocal)
    if len(queries) * len(slots) <= 2 * len(slots) + 1024:  # too few pairs for a tile to pay
        listed = slots[None].repeat(len(queries), axis=0)
        cosines = np.empty(listed.shape, np.float32)
        source.cosines(queries, listed, cosines)
        return rank(scoring, cosines, listed, request.k, request.reciprocal, threads)[0]

    centre = centre_of(queries) if len(queries) >= WORTH_CODING else None
    best: list[Ranked] = []
    for start, stop in block_ranges(len(slots), source.d):
        block = slots[start:stop]
        columns = Columns(source.read(block), centre, threads)
        plain, penalised = columns.nearest(queries, scoring.query_k, k, scoring.penalties[block])
        penalised = Ranked(penalised.values, np.append(block, -1)[penalised.columns])
        best = [best_of([*best[:1], plain], scoring.query_k), best_of([*best[1:], penalised], k)]
    return score(scoring, best[0], best[1], request.k, request.reciprocal)
