"""Every public call on each engine, over sizes, widths and k, on synthetic vectors."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from csls_rerank import CSLSIndex, recall_at_k, reciprocity, rerank

from .data import synthetic
from .worker import Job

_REFERENCE, _QUERIES = 5000, 200
_BUILD_BEAM = 40  # FAISS's default, for every graph


def _ms(call: Callable[[], Any], rounds: int = 3, each: int = 1) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return float(f"{1000 * min(times) / each:.3g}")


def _engine(name: str, stored: np.ndarray) -> tuple[Any, Callable[[np.ndarray, int, int], Any]]:
    """The index, and its own search for k at a given beam."""
    count, d = stored.shape
    lists = max(int(count**0.5), 16)
    if name == "hnswlib":
        import hnswlib

        graph = hnswlib.Index("cosine", d)
        graph.init_index(count, ef_construction=_BUILD_BEAM)
        graph.add_items(stored)
        return graph, lambda queries, k, beam: graph.knn_query(queries, min(beam, count))
    if name == "usearch":
        from usearch.index import Index

        index = Index(ndim=d, dtype="f32", expansion_add=_BUILD_BEAM)
        index.add(np.arange(count), stored)
        return index, lambda queries, k, beam: index.search(queries, beam)
    if name == "scann":
        import scann

        builder = scann.scann_ops_pybind.builder(stored, 10, "dot_product")
        searcher = builder.tree(lists, 16, 50 * lists).score_ah(2).reorder(100).build()
        return searcher, lambda queries, k, beam: searcher.search_batched_parallel(
            queries, k, beam, None, 32
        )
    factory = {
        "flat": "Flat",
        "hnsw": "HNSW16",
        "ivf": f"IVF{lists},Flat",
        "ivfpq": f"IVF{lists},PQ{d // 4}x4fs",
    }
    index = faiss.index_factory(
        d, factory[name], faiss.METRIC_INNER_PRODUCT if name == "flat" else faiss.METRIC_L2
    )
    index.train(stored[: 40 * lists])
    index.add(stored)
    if name == "hnsw":
        return index, lambda queries, k, beam: index.search(
            queries, k, params=faiss.SearchParametersHNSW(efSearch=beam)
        )
    if name != "flat":
        index.nprobe = 16
    return index, lambda queries, k, beam: index.search(queries, k if name == "flat" else beam)


def calls(engine: str, size: int, d: int) -> Job:
    stored = synthetic(size, d, 1)
    reference, queries = np.split(
        synthetic(_REFERENCE + _QUERIES, d, 2, as_queries=True), [_REFERENCE]
    )
    options: dict[str, Any] = {"vectors": stored} if engine in ("ivfpq", "scann") else {}
    raw, own_search = _engine(engine, stored)
    random = np.random.default_rng(0)
    CSLSIndex.build(stored[:1000], reference[:200], kind="hnsw")  # loads the compiled code

    def measure() -> dict[str, Any]:
        wrapped: list[CSLSIndex] = []
        ms = {"wrap": _ms(lambda: wrapped.append(CSLSIndex(raw, reference, **options)), 1)}
        index = wrapped[0]
        depth = index.info()["candidates"] or 0
        for k in (1, 10, 100, 1000):
            beam = max(depth, 2 * k)
            ms[f"k={k}"] = _ms(partial(index.search, queries, k, candidates=beam), each=_QUERIES)
            ms[f"own k={k}"] = _ms(partial(own_search, queries, k, beam), each=_QUERIES)
        few = queries[:20, None]
        ms["one"] = _ms(lambda: [index.search(query) for query in few], each=20)
        ms["own one"] = _ms(
            lambda: [own_search(query, 10, max(depth, 10)) for query in few], each=20
        )
        for percent in (1, 50):
            allow = np.sort(random.choice(size, size * percent // 100, replace=False))
            ms[f"allow {percent}%"] = _ms(partial(index.search, queries[0], allow=allow))
        with tempfile.TemporaryDirectory() as folder:
            ms["save"] = _ms(partial(index.save, Path(folder, "index")), 1)
            ms["load"] = _ms(partial(CSLSIndex.load, Path(folder, "index")), 1)
        ms["refit"] = _ms(index.refit, 1)
        if engine != "scann":
            ms["add"] = _ms(partial(index.add, queries[0]))
        doomed = iter(range(size // 2, size))
        ms["remove"] = _ms(lambda: index.remove([next(doomed)]))
        return {"depth": depth, "ms": ms}

    return measure


def lists(call: str, rows: int, depth: int, library: bool) -> Job:
    """`rerank` and the metrics, against the NumPy that one would write instead."""
    random = np.random.default_rng(0)
    cosines, penalties = (
        -np.sort(-random.random((rows, depth), np.float32)),
        random.random((rows, depth), np.float32) / 4,
    )
    ids, gold = random.integers(rows, size=(rows, depth)), np.arange(rows)

    def numpy_rerank() -> Any:
        scores = 2 * cosines - penalties - cosines[:, :10].mean(axis=1, keepdims=True)
        order = np.argsort(-scores, axis=1)[:, :10]
        return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)

    jobs: dict[str, tuple[Job, Job]] = {
        "rerank": (numpy_rerank, lambda: rerank(cosines, ids, penalties, 10)),
        "recall_at_k": (
            lambda: (ids[:, :10] == gold[:, None]).any(axis=1).mean(),
            lambda: recall_at_k(ids, gold, 10),
        ),
        "reciprocity": (lambda: (ids[ids[:, 0], 0] == gold).mean(), lambda: reciprocity(ids, ids)),
    }
    job = jobs[call][library]
    job()
    return lambda: tuple(job() for _ in range(100))[:0]
