"""The indexes that contenders share: how each is built, opened and plainly searched."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from .worker import folder, load

NPROBE = 16
QUERY_COLUMN = -0.4  # a query's extra dimension; of those from -1 to -1/8, SymphonyQG's best
NEEDS = {"hnswlib": "hnswlib", "usearch": "usearch", "scann": "scann", "symphonyqg": "rabitqlib"}
_FACTORIES = {
    "flat": "Flat",
    "hnsw": "HNSW32",
    "ivf": "IVF{lists},Flat",
    "ivfsq": "IVF{lists},SQ8",
    "ivfpq": "IVF{lists},PQ{pieces}x4fs",
}


def extended(vectors: np.ndarray, column: np.ndarray | float) -> np.ndarray:
    """One more dimension, and zeros up to a whole SIMD block."""
    rows = np.pad(vectors, ((0, 0), (0, 16 - vectors.shape[1] % 16)))
    rows[:, vectors.shape[1]] = column
    return rows


def build(name: str, stored: np.ndarray, beam: int) -> Any:
    """`beam` is a graph's while it is built."""
    (count, d), lists = stored.shape, max(int(len(stored) ** 0.5), NPROBE)
    if name == "hnswlib":
        import hnswlib

        engine = hnswlib.Index("cosine", d)
        engine.init_index(count, M=16, ef_construction=beam)
        engine.add_items(stored)
    elif name == "usearch":
        from usearch.index import Index

        engine = Index(ndim=d, dtype="f32", expansion_add=beam)
        engine.add(np.arange(count), stored)
    elif name == "scann":
        import scann

        builder = scann.scann_ops_pybind.builder(stored, 10, "dot_product")
        engine = builder.tree(lists, NPROBE, 40 * lists).score_ah(2).reorder(100).build()
    elif name == "symphonyqg":
        from rabitqlib import SymqgIndex

        engine = SymqgIndex(d, metric="ip")
        engine.add(stored)
    else:
        pieces = next(pieces for pieces in range(max(d // 4, 1), 0, -1) if d % pieces == 0)
        metric = faiss.METRIC_INNER_PRODUCT if name in ("flat", "ivf") else faiss.METRIC_L2
        engine = faiss.index_factory(d, _FACTORIES[name].format(lists=lists, pieces=pieces), metric)
        if name == "hnsw":
            engine.hnsw.efConstruction = beam
        if name.startswith("ivf"):
            engine.nprobe = NPROBE
        engine.train(stored[: 50 * lists])
        engine.add(stored)
    return engine


def ensure(name: str, data: Path, beam: int) -> None:
    """Builds the engine into the data's folder, unless it is there."""
    if (path := data / name).exists():
        return
    stored, partial = np.load(data / "stored.npy"), data / f"{name}.partial"
    if name == "symphonyqg":
        # With the penalty as a dimension, an inner product gives the CSLS order. Its estimates are
        # best when that dimension is short, and centred where the queries lie.
        penalties = np.load(data / "csls-penalties.npy")
        stored = extended(stored, QUERY_COLUMN - (penalties - penalties.mean()) / 2 / QUERY_COLUMN)
    engine = build(name, stored, beam)
    if name in _FACTORIES:
        faiss.write_index(engine, str(partial))
    elif name == "scann":
        partial.mkdir(exist_ok=True)
        engine.serialize(str(partial), relative_path=True)
    else:
        (engine.save_index if name == "hnswlib" else engine.save)(str(partial))
    partial.rename(path)


@cache
def open_engine(name: str) -> Any:
    path = str(folder() / name)
    if name == "hnswlib":
        import hnswlib

        engine = hnswlib.Index("cosine", load("queries").shape[1])
        engine.load_index(path)
        return engine
    if name == "usearch":
        from usearch.index import Index

        return Index.restore(path)
    if name == "scann":
        import scann

        return scann.scann_ops_pybind.load_searcher(path)
    if name == "symphonyqg":
        from rabitqlib import SymqgIndex

        return SymqgIndex.load(path)
    return faiss.read_index(path)


def own_search(name: str, engine: Any, k: int = 10) -> Callable[[np.ndarray, Any], np.ndarray]:
    """The engine's search for k. On a graph it sets the engine's beam to the depth given."""

    def hnswlib(queries: np.ndarray, beam: int) -> np.ndarray:
        engine.set_ef(beam)
        return engine.knn_query(queries, k)[0]

    def usearch(queries: np.ndarray, beam: int) -> np.ndarray:
        engine.expansion_search = beam
        return engine.search(queries, k).keys

    def scann(queries: np.ndarray, _: None) -> np.ndarray:
        if len(queries) == 1:
            return engine.search(queries[0], k, max(k, 100))[0]
        return engine.search_batched_parallel(queries, k, max(k, 100), None, 32)[0]

    def symphonyqg(queries: np.ndarray, beam: int) -> np.ndarray:
        return engine.search(queries, k, beam, num_threads=1 if len(queries) == 1 else 0)[0]

    parameters = cache(lambda beam: faiss.SearchParametersHNSW(efSearch=beam))

    def hnsw(queries: np.ndarray, beam: int) -> np.ndarray:
        return engine.search(queries, k, params=parameters(beam))[1]

    special = {each.__name__: each for each in (hnswlib, usearch, scann, symphonyqg, hnsw)}
    return special.get(name, lambda queries, _: engine.search(queries, k)[1])  # type: ignore[return-value]
