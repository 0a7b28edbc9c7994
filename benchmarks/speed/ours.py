"""This library's side of each race."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

import csls_rerank
from csls_rerank import CSLS, Correction, CSLSIndex, Sinkhorn

from .by_hand import sides
from .engines import open_engine
from .recall import K, Ranking, Search, searching
from .worker import Job, load

OPTIONS: dict[str, dict[str, Any]] = {
    "CSLS()": {"method": CSLS()},
    "the default": {},
    "CSLS(), low_memory": {"method": CSLS(), "low_memory": True},
    "Sinkhorn()": {"method": Sinkhorn()},
}


def fit(setting: str, rows: int, columns: int) -> Job:
    stored, reference = sides(rows, columns)
    Correction.fit(stored[:4000], reference[:4000], **OPTIONS[setting])  # loads the compiled code
    return Job(lambda: Correction.fit(stored, reference, **OPTIONS[setting]))


@cache
def _wrapped(engine: str, setting: str) -> tuple[CSLSIndex, Ranking]:
    index = CSLSIndex(open_engine(engine), load("reference"), **OPTIONS[setting])
    if index.method == CSLS():
        return index, Ranking.saved("csls")
    mapped = index.correction.queries(load("queries"))
    return index, Ranking.exact(mapped, load("stored"), index.penalties(index.ids))


def _search(index: CSLSIndex) -> Search:
    return lambda queries, depth: index.search(queries, K, candidates=depth).ids


def search(engine: str, setting: str, **workload: Any) -> Job:
    index, ranking = _wrapped(engine, setting)
    run, facts = searching(_search(index), ranking, **workload)
    assert facts
    return Job(run, facts | {"beam": facts["beam"] or index.info()["candidates"]})


def small(setting: str, rows: int, **workload: Any) -> Job:
    index = CSLSIndex.build(*sides(rows, rows), **OPTIONS[setting])
    return searching(_search(index), None, **workload)


def match(setting: str, rows: int, columns: int) -> Job:
    (target, source), options = sides(rows, columns), OPTIONS[setting]
    csls_rerank.match(source[:4000], target[:4000], **options)
    return Job(lambda: {"pairs": len(csls_rerank.match(source, target, **options).source)})


def tune(rows: int, columns: int) -> Job:
    stored, reference = sides(rows, columns)
    queries, gold = load("queries")[:200], np.arange(200)
    csls_rerank.tune(stored[:2000], reference[:2000], queries, gold)
    return Job(lambda: csls_rerank.tune(stored, reference, queries, gold))
