"""The vectors and exact answers that all contenders share."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import xxhash

from csls_rerank import CSLS, compute_penalties

from .recall import Ranking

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


def prepare(
    stored: np.ndarray, queries: np.ndarray, reference_size: int, build_beam: int, cache: Path
) -> Path:
    """The first queries are searched, and the last ones are the reference."""
    if stored.ndim != 2 or stored.shape[1:] != queries.shape[1:] or len(queries) < 800:
        raise ValueError("the benchmark needs 800 or more queries, as wide as the stored vectors")
    stored, queries = unit(stored), unit(queries)
    count = min(QUERIES, len(queries) // 4)
    arrays = {"stored": stored, "queries": queries[:count]}
    arrays["reference"] = queries[count:][-reference_size:]
    digest = xxhash.xxh3_64()
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    data = cache / f"speed-{digest.hexdigest()}-{build_beam}"
    if (data / "sizes.json").exists():
        return data

    sizes = {name: len(array) for name, array in arrays.items()}
    sizes |= {"dimensions": stored.shape[1], "build beam": build_beam}
    csls = compute_penalties(stored, arrays["reference"], CSLS())
    for name, penalties in (("cosine", np.zeros_like(csls)), ("csls", csls)):
        arrays[f"{name}-penalties"] = penalties
        arrays[f"{name}-tenth"] = Ranking.exact(arrays["queries"], stored, penalties).tenth
    data.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(data / name, array)
    (data / "sizes.json").write_text(json.dumps(sizes))
    return data
