"""The vectors, indexes and exact answers that all contenders share."""

from __future__ import annotations

import json
from pathlib import Path

import faiss
import hnswlib
import numpy as np
import xxhash

from csls_rerank import compute_penalties

QUERIES = 2000


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def synthetic(count: int, d: int, seed: int, as_queries: bool = False) -> np.ndarray:
    """Rows that lie near a space of 24 dimensions. Queries lean one way, which makes hubs."""
    basis = np.random.default_rng(0).standard_normal((25, d), np.float32)
    random, vectors = np.random.default_rng([seed, as_queries]), np.empty((count, d), np.float32)
    for start in range(0, count, 20_000):
        rows = vectors[start : start + 20_000]
        rows[:] = random.standard_normal((len(rows), 24), np.float32) @ basis[:24]
        rows += (
            random.standard_normal(rows.shape, np.float32) + (4 if as_queries else 1) * basis[24]
        )
        rows[:] = unit(rows)
    return vectors


def prepare(stored: np.ndarray, queries: np.ndarray, reference_size: int, cache: Path) -> Path:
    """The first queries are searched, and the last ones are the reference."""
    if len(queries) < 200 or stored.shape[1:] != queries.shape[1:]:
        raise ValueError("the benchmark needs 200 or more queries, as wide as the stored vectors")
    stored, queries = unit(stored), unit(queries)
    count = min(QUERIES, len(queries) // 4)
    arrays = {"stored": stored, "all_queries": queries, "queries": queries[:count]}
    arrays["reference"] = queries[count:][-reference_size:]
    digest = xxhash.xxh3_64()
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    folder = cache / f"speed-{digest.hexdigest()}"
    if (folder / "sizes.json").exists():
        return folder

    folder.mkdir(parents=True, exist_ok=True)
    arrays["penalties"] = penalties = compute_penalties(stored, arrays["reference"])
    arrays["tenth"] = np.concatenate(
        [
            np.partition(2 * part @ stored.T - penalties, -10)[:, -10]
            for part in np.array_split(queries[:count], 20)
        ]
    )
    for name, array in arrays.items():
        np.save(folder / name, array)
    _build_indexes(stored, penalties, folder)
    sizes = {name: len(arrays[name]) for name in ("stored", "reference", "queries", "all_queries")}
    (folder / "sizes.json").write_text(json.dumps(sizes | {"dimensions": stored.shape[1]}))
    return folder


def _build_indexes(stored: np.ndarray, penalties: np.ndarray, folder: Path) -> None:
    d, lists = stored.shape[1], max(int(len(stored) ** 0.5), 16)
    # With the penalty as one more dimension, an inner product is the CSLS order. Zeros pad it
    # to a whole SIMD block, and centring the penalty keeps the vectors' lengths alike.
    extended = np.pad(np.c_[stored, (penalties - penalties.mean()) / 2], ((0, 0), (0, 15 - d % 16)))
    indexes = {
        "hnsw": (faiss.IndexHNSWFlat(d, 32), stored),
        "extended": (
            faiss.IndexHNSWFlat(extended.shape[1], 32, faiss.METRIC_INNER_PRODUCT),
            extended,
        ),
        "ivf": (faiss.index_factory(d, f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT), stored),
    }
    for name, (index, vectors) in indexes.items():
        index.train(vectors[: 50 * lists])
        index.add(vectors)
        faiss.write_index(index, str(folder / f"{name}.faiss"))
    graph = hnswlib.Index("cosine", d)
    graph.init_index(len(stored), M=16, ef_construction=100)
    graph.add_items(stored)
    graph.save_index(str(folder / "hnswlib.bin"))
