"""Opening the caller's vectors for a fit, and `compute_penalties`."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..inputs import as_matrix, as_threads, check_shape, load_matrix
from ..support.arrays import NO_FLOATS
from .blocks import Blocks, Running, Source, array_source
from .csls import CSLS
from .methods import as_method
from .model import Evidence, Method
from .reference import as_reference


def open_blocks(vectors: Any, running: Running) -> Blocks:
    """`vectors` is a Source, an array, a memory map, a Dask array or the path of a .npy file."""
    if running.client is not None:
        from .cluster import cluster_blocks

        as_threads(running.threads)
        return cluster_blocks(vectors, running.client, running.progress)
    if isinstance(vectors, str | os.PathLike):
        vectors = load_matrix(vectors)
    if hasattr(vectors, "__dask_graph__"):  # streams too, a block at a time
        check_shape(vectors.shape, "vectors", None)
        vectors = array_source(vectors)
    if not isinstance(vectors, Source):
        vectors = array_source(as_matrix(vectors, "vectors"))
    return Blocks(vectors, running.threads, running.progress)


def check_evidence(method: Method, blocks: Blocks, evidence: Evidence) -> None:
    """Refuses what the method cannot be fitted to."""
    reference = evidence.reference
    method.check_clicks(evidence.clicks)
    if reference is not None and blocks.count and blocks.d != reference.vectors.shape[1]:
        raise ValueError(
            f"reference has {reference.vectors.shape[1]} dimensions, but vectors has {blocks.d}"
        )
    met = blocks.count - 1 if reference is None else len(reference)
    if 0 <= met < method.least_reference:
        rows = "other stored vectors" if reference is None else "distinct rows"
        raise ValueError(
            f"reference has {met} {rows}, fewer than the method's k of {method.least_reference}; "
            "pass more queries, or a smaller k as in method=CSLS(k=...)"
        )


def compute_penalties(
    vectors: Any,
    reference: Any,
    method: Method = CSLS(),
    *,
    client: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """One float32 penalty per vector; rank by `2 * cosine - penalty`.

    `vectors` is an array, a memory map, a Dask array or the path of a .npy file, and streams.
    `reference` is a sample of queries, or "self". With `client`, a Dask cluster does the work.
    A zero vector gets a penalty that sinks it below all others.
    """
    if as_method(method).maps:
        raise ValueError(
            f"the penalties of {method} suit only the queries that it maps; use "
            "Correction.fit(vectors, reference), and its penalties() and queries()"
        )
    queries = as_reference(reference, None)

    def measure(blocks: Blocks) -> np.ndarray:
        check_evidence(method, blocks, Evidence(np.empty(0, np.int64), queries))
        found = method.penalties(blocks.against(queries)) if blocks.count else NO_FLOATS.copy()
        return blocks.with_blanks(found)

    return open_blocks(vectors, Running(threads, progress, client)).skipping_blanks(measure)
