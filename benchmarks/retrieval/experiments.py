"""Which systems rank which traffic, and how their results are scored."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import faiss
import numpy as np

from csls_rerank import (
    CSLS,
    CSLSIndex,
    InvertedSoftmax,
    Sinkhorn,
    compare,
    tune,
)

from . import peers
from .sets import Labelled
from .traffic import DEPTH, Task, as_it_comes, has_paraphrases, zipf

AS_IT_COMES, ZIPF = "as it comes", "Zipf"
DEFAULT = "the default"
METRICS = ("success@1", f"ndcg@{DEPTH}")
_BOTH: dict[str, dict[str, Any]] = {DEFAULT: {}, "CSLS": {"method": CSLS()}}
_LABELLED = 300
_COMPRESSED = ("SQ4", "PQ32x4np", "IVF8,PQ64x4fs", "HNSW16,SQ8", "RaBitQ")


class Run(NamedTuple):
    """One system's results, to be compared with cosine's or with another `baseline`."""

    traffic: str
    system: str
    task: Task
    ids: np.ndarray
    baseline: np.ndarray | None = None


def _search(task: Task, reference: Any = None, **options: Any) -> np.ndarray:
    reference = task.reference if reference is None else reference
    index = CSLSIndex.build(task.stored, reference, ids=task.ids, **options)
    return index.search(task.queries, DEPTH).ids


def _skewed(source: Labelled, seed: int) -> Iterator[tuple[str, Task]]:
    for exponent in (1, 1.5) if has_paraphrases(source) else ():
        yield f"{ZIPF} {exponent}", zipf(source, seed, exponent)


def _clicked(source: Labelled, seed: int) -> Iterator[tuple[str, Task]]:
    if not source.presplit:
        yield AS_IT_COMES, as_it_comes(source, seed, with_clicks=True)
    yield from _skewed(source, seed)


def methods(source: Labelled, seed: int) -> Iterator[Run]:
    for traffic, task in [(AS_IT_COMES, as_it_comes(source, seed)), *_skewed(source, seed)]:
        yield Run(traffic, DEFAULT, task, _search(task))
        for method in (CSLS(), InvertedSoftmax(), Sinkhorn()):
            yield Run(traffic, type(method).__name__, task, _search(task, method=method))


def clicks(source: Labelled, seed: int) -> Iterator[Run]:
    for traffic, task in _clicked(source, seed):
        for system, given in {
            "no clicks": None,
            "clicks": task.clicks,
            "their ids alone": (None, task.clicks.ids),
            "biased clicks": task.biased_clicks,
        }.items():
            yield Run(traffic, system, task, _search(task, clicks=given))


def instead(source: Labelled, seed: int) -> Iterator[Run]:
    for traffic, task in _clicked(source, seed):
        for suffix, given in (("", task.clicks), (", biased", task.biased_clicks)):
            for system, rank in (
                ("clicked queries indexed", peers.index_the_queries),
                ("linear adapter", peers.linear_adapter),
            ):
                ids = rank(task, given) if len(given.ids) else task.by_cosine
                yield Run(traffic, system + suffix, task, ids)


def references(source: Labelled, seed: int) -> Iterator[Run]:
    task = as_it_comes(source, seed)
    sizes = [size for size in (10, 30, 100, 300) if size <= len(task.reference)]
    given: dict[str, Any] = {"self": "self"} | {str(size): task.reference[:size] for size in sizes}
    for name, reference in given.items():
        rows = len(task.stored) - 1 if name == "self" else len(np.unique(reference, axis=0))
        yield Run(name, DEFAULT, task, _search(task, reference))
        yield Run(name, "CSLS", task, _search(task, reference, method=CSLS(k=min(10, rows))))


def tuning(source: Labelled, seed: int) -> Iterator[Run]:
    """Every system is scored on the queries that `tune` did not see."""
    task = as_it_comes(source, seed)
    seen = min(_LABELLED, len(task.tested) // 2)
    gold = [np.searchsorted(task.ids, list(grades)) for grades in task.gold[:seen]]
    chosen = tune(task.stored, task.reference, task.queries[:seen], gold).method
    task = replace(task, tested=task.tested[seen:], asked=task.asked[:-seen])
    for system, options in {"tune": {"method": chosen}, **_BOTH}.items():
        yield Run(AS_IT_COMES, system, task, _search(task, **options))


def compressed(source: Labelled, seed: int) -> Iterator[Run]:
    """Against each index's own ranking, under L2 and with all lists probed."""
    task = as_it_comes(source, seed)
    for factory in ("Flat", *_COMPRESSED):
        engine = faiss.index_factory(task.stored.shape[1], factory)
        engine.train(task.stored)
        engine.add(task.stored)
        if "IVF" in factory:
            engine.nprobe = engine.nlist
        if "HNSW" in factory:
            engine.hnsw.efSearch = 128
        own = task.ids[engine.search(task.queries, DEPTH)[1]]
        for system, options in _BOTH.items():
            for suffix, vectors in (("", None), (" with vectors=", task.stored)):
                index = CSLSIndex(engine, task.reference, vectors=vectors, **options)
                ids = task.ids[index.search(task.queries, DEPTH).ids]
                yield Run(factory, system + suffix, task, ids, own)


EXPERIMENTS: dict[str, Callable[[Labelled, int], Iterator[Run]]] = {
    each.__name__: each for each in (methods, clicks, instead, references, tuning, compressed)
}


def over_items(task: Task, ids: np.ndarray, counted: np.ndarray) -> float:
    """Success@1 where each item weighs the same, however rarely it is wanted."""
    right = np.array([first in grades for first, grades in zip(ids[:, 0], task.gold, strict=True)])
    _, items = np.unique(task.source.answers[task.tested][counted], return_inverse=True)
    shares = np.bincount(items, right[counted]) / np.bincount(items)
    return float(shares.mean()) if len(shares) else np.nan


def score(run: Run) -> dict[str, Any]:
    """In points: the baseline's value of each measure, and the system's gain."""
    task = run.task
    baseline = task.by_cosine if run.baseline is None else run.baseline
    gold = [task.gold[row] for row in task.asked]
    metrics = compare(baseline[task.asked], run.ids[task.asked], gold).metrics
    values: dict[str, float] = {}
    for name in METRICS:
        found = metrics[name]
        values |= {name: found.cosine, f"{name} gain": found.gain}
        values |= {f"{name} low": found.low, f"{name} high": found.high}
    unclicked = ~np.isin(task.source.answers[task.tested], task.clicks.ids)
    for name, counted in (("items", np.ones_like(unclicked)), ("unclicked", unclicked)):
        before, after = (over_items(task, ids, counted) for ids in (baseline, run.ids))
        values |= {name: before, f"{name} gain": after - before}
    points = {name: round(100 * value, 2) for name, value in values.items()}
    return {"traffic": run.traffic, "system": run.system, **points}
