"""Computing penalties."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..inputs import as_matrix, as_threads, check_shape, load_matrix
from .blocks import Blocks, Source, array_source
from .methods import CSLS, Method, as_method
from .penalties import check_neighbours, fit
from .reference import Reference, from_queries, is_self


def open_blocks(
    vectors: Any,
    reference: Reference | None,
    threads: int | None,
    progress: bool | None,
    client: Any = None,
) -> Blocks:
    if client is not None:
        from .cluster import cluster_blocks

        as_threads(threads)
        blocks = cluster_blocks(vectors, reference, client, progress)
    else:
        if isinstance(vectors, str | os.PathLike):
            vectors = load_matrix(vectors)
        if hasattr(vectors, "__dask_graph__"):  # streams too, a block at a time
            check_shape(vectors.shape, "vectors", None)
            vectors = array_source(vectors)
        if not isinstance(vectors, Source):
            vectors = array_source(as_matrix(vectors, "vectors"))
        blocks = Blocks(vectors, reference, threads, progress)
    if reference is not None and blocks.count and blocks.d != reference.vectors.shape[1]:
        raise ValueError(
            f"reference has {reference.vectors.shape[1]} dimensions, but vectors has {blocks.d}"
        )
    return blocks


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
    """
    method = as_method(method)
    queries = None if is_self(reference) else from_queries(reference, None)
    blocks = open_blocks(vectors, queries, threads, progress, client)
    check_neighbours(blocks, method)
    return fit(blocks, method, with_radii=False).penalties
