"""Cosine against CSLS through real indexes, and the share of the exact gain that each keeps."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.paper.retrieval import Task, cosine, csls, measure
from benchmarks.paper.study import Setting, Study, Tables
from csls_rerank import Cosine, CSLSIndex

log = logging.getLogger(__name__)

LINKS = 32
BUILD_BEAM = 100
COSINE_DEPTH = 64  # CSLS takes the depth that the library calibrates for it


def flat(vectors: np.ndarray) -> Any:
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def hnsw(vectors: np.ndarray) -> Any:
    import faiss

    index = faiss.IndexHNSWFlat(vectors.shape[1], LINKS, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction = BUILD_BEAM
    with threadpool_limits(1, user_api="openmp"):  # threads would make the graph differ by run
        index.add(vectors)
    return index


def ivf_pq(vectors: np.ndarray) -> Any:
    """About one byte per eight dimensions; a quarter of the square root of n lists is probed."""
    import faiss

    count, dimension = vectors.shape
    width = next(width for width in range(8, 0, -1) if dimension % width == 0)
    lists, bits = math.isqrt(count), min(8, int(math.log2(count)))
    index = faiss.IndexIVFPQ(
        faiss.IndexFlatL2(dimension), dimension, lists, dimension // width, bits
    )
    for clustering in (index.cp, index.pq.cp):
        clustering.niter = 10
        clustering.min_points_per_centroid = 1  # else FAISS warns for every small codebook
    index.train(vectors)
    index.add(vectors)
    index.nprobe = math.ceil(lists / 4)
    return index


def hnswlib_graph(vectors: np.ndarray) -> Any:
    import hnswlib

    index = hnswlib.Index("cosine", vectors.shape[1])
    index.init_index(len(vectors), M=LINKS, ef_construction=BUILD_BEAM)
    index.add_items(vectors, num_threads=1)
    return index


class Kind(NamedTuple):
    module: str
    build: Callable[[np.ndarray], Any]
    keeps_originals: bool = False


KINDS = {
    "flat": Kind("faiss", flat),
    "hnsw": Kind("faiss", hnsw),
    "hnswlib": Kind("hnswlib", hnswlib_graph),
    "ivf_pq": Kind("faiss", ivf_pq),
    "ivf_pq_rescored": Kind("faiss", ivf_pq, keeps_originals=True),
}


def search(engine: Any, task: Task, keeps_originals: bool) -> list[np.ndarray]:
    """The top ids under cosine, and under CSLS."""
    originals = task.gallery if keeps_originals else None
    return [
        CSLSIndex(engine, task.reference, method=method, vectors=originals)
        .search(task.queries, k=5, candidates=depth)
        .ids
        for method, depth in ((Cosine(), COSINE_DEPTH), (task.csls(), None))
    ]


def compare(setting: Setting, kinds: dict[str, Kind], engines: dict[Any, Any]) -> list[dict]:
    tasks = setting.tasks()
    found = {
        "exact": [[task.top_ids(score(task)) for score in (cosine, csls)] for task in tasks],
    }
    for name, kind in kinds.items():
        found[name] = []
        for task, language in zip(tasks, reversed(setting.pair), strict=True):
            if (kind.build, language) not in engines:
                engines[kind.build, language] = kind.build(task.gallery)
            found[name].append(search(engines[kind.build, language], task, kind.keeps_originals))
    rows = []
    for name, directions in found.items():
        row: dict[str, Any] = {**setting.labels, "index": name}
        for method, rankings in zip(("cosine", "csls"), zip(*directions, strict=True), strict=True):
            row |= {f"{method}_{key}": value for key, value in measure(*rankings).items()}
        rows.append(row)
    return rows


def gain_kept(by_setting: pd.DataFrame) -> pd.DataFrame:
    """An index's gain over its own cosine search, as a share of the exact gain."""
    table = by_setting.groupby("index", sort=False).mean(numeric_only=True)
    for name in ("reciprocity", "recall@1"):
        gain = table[f"csls_{name}"] - table[f"cosine_{name}"]
        table[f"{name}_kept"] = gain / gain["exact"] if gain["exact"] > 0 else np.nan
    return table.reset_index()


def run(study: Study) -> Tables:
    kinds = {name: kind for name, kind in KINDS.items() if find_spec(kind.module)}
    for name in (name for name in KINDS if name not in kinds):
        log.warning("left out the index %s: %s is not installed", name, KINDS[name].module)
    rows = []
    for encoder in study.encoders:
        engines: dict[Any, Any] = {}  # a language's index serves every pair that it is in
        for pair in study.pairs:
            rows += compare(Setting(encoder, pair, study.seed), kinds, engines)
    table = pd.DataFrame(rows)
    return {"indexes": gain_kept(table), "indexes_by_setting": table}
