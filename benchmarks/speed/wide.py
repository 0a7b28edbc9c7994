"""Every public call on one engine, beside the engine's own search."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from csls_rerank import CSLS, CSLSIndex

from .engines import build, open_engine, own_search
from .recall import K, Ranking, least_depth
from .worker import Job, load

BATCH = 200
_SINGLES = 20
_GRAPHS = ("hnsw", "hnswlib", "usearch")


def _ms(call: Callable[[], Any], each: int = 1, rounds: int = 3) -> float:
    """The best round. A slow call is repeated once, since its first run may compile."""
    times: list[float] = []
    while len(times) < rounds and (len(times) < 2 or min(times) < 0.1):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return float(f"{1000 * min(times) / each:.3g}")


def _searches(search: Callable[[np.ndarray, int], Any]) -> dict[str, float]:
    queries, times = load("queries")[:BATCH], {}
    for k in (1, K, 100, 1000):
        batch = queries[: BATCH // 4 if k > 100 else BATCH]
        times[f"k={k}, a batch"] = _ms(partial(search, batch, k), len(batch))
    singles = queries[:_SINGLES, None]
    return times | {"k=10, one": _ms(lambda: [search(one, K) for one in singles], _SINGLES)}


def _filters(index: CSLSIndex) -> dict[str, float]:
    queries, random, times = load("queries")[: BATCH // 4], np.random.default_rng(0), {}
    for percent in (0.1, 1, 10, 50):
        count = max(int(len(index) * percent / 100), 1)
        search = partial(index.search, allow=np.sort(random.choice(len(index), count, False)))
        times[f"allow {percent}%, a batch"] = _ms(partial(search, queries), len(queries))
        times[f"allow {percent}%, one"] = _ms(partial(search, queries[0]))
    return times


def _changes(index: CSLSIndex, can_add: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        times = {"save": _ms(partial(index.save, Path(folder, "index")), rounds=1)}
        times["load"] = _ms(partial(CSLSIndex.load, Path(folder, "index")), rounds=1)
    doomed = iter(range(len(index) // 2, len(index)))
    if can_add:
        times["add"] = _ms(partial(index.add, load("queries")[0]))
    return times | {"remove": _ms(lambda: index.remove([next(doomed)]))}


def calls(engine: str) -> Job:
    """A small index of the same kind is wrapped first, to load the compiled code."""
    raw, queries, reference = open_engine(engine), load("queries")[:BATCH], load("reference")
    options: dict[str, Any] = {"vectors": load("stored")} if engine in ("ivfpq", "scann") else {}
    few = {name: rows[:2000] for name, rows in options.items()}
    CSLSIndex(build(engine, load("stored")[:2000], 16), reference[:2000], method=CSLS(), **few)

    def measure() -> dict[str, Any]:
        started = time.perf_counter()
        index = CSLSIndex(raw, reference, method=CSLS(), **options)
        ours: dict[str, Any] = {"wrap": round(1000 * (time.perf_counter() - started), 1)}
        ours["depth"] = index.info()["candidates"]
        ours["recall"] = Ranking.saved("csls").recall(index.search(queries, K).ids)
        ours |= _searches(index.search) | _filters(index)

        # Ours are timed first, because these change the engine's beam.
        cosine, plain = Ranking.saved("cosine"), own_search(engine, raw)
        beam = least_depth(plain, queries, cosine) if engine in _GRAPHS else None
        own = {"depth": beam, "recall": cosine.recall(plain(queries, beam))}
        searches = {k: own_search(engine, raw, k) for k in (1, K, 100, 1000)}
        own |= _searches(lambda batch, k: searches[k](batch, beam and max(beam, k)))
        return {"ours": ours | _changes(index, engine != "scann"), "own": own}

    return Job(measure)
