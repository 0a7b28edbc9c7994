"""New engine indexes, for `CSLSIndex.build`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs import unit_vectors
from ..support.arrays import block_ranges, sample_rows
from . import adapt, engine_class
from .base import Engine, Labels

_FACTORY_STRINGS = {"flat": "Flat", "hnsw": "HNSW32,Flat"}
_CONSTRUCTION_BEAM = 100
_TRAINING_VALUES = 1 << 27


def build_engine_index(vectors: np.ndarray, ids: np.ndarray | None, kind: str, threads: int) -> Any:
    if not isinstance(kind, str):
        raise TypeError(f"kind must be a string, got {kind!r}")
    for start, stop in block_ranges(*vectors.shape):  # finds a bad row before the long part
        unit_vectors(vectors[start:stop], "vectors", first_row=start, blanks=True)
    if kind.lower() == "hnswlib":
        index = _new_hnswlib(vectors)
    else:
        factory = _FACTORY_STRINGS.get(kind.lower(), kind)
        index = _new_faiss(vectors, factory, ids is not None, threads)
    fill(
        adapt(index),
        lambda rows: unit_vectors(vectors[rows], "vectors", blanks=True),
        np.arange(len(vectors)) if ids is None else ids,
        threads,
    )
    return index


def fill(
    engine: Engine, read: Callable[[slice], np.ndarray], ids: np.ndarray, threads: int
) -> None:
    """Adds to a new engine, a block at a time."""
    for start, stop in block_ranges(len(ids), engine.d):
        engine.add(read(slice(start, stop)), ids[start:stop], threads)


def _new_hnswlib(vectors: np.ndarray) -> Any:
    engine_class("hnswlib")  # names the extra if it is missing
    import hnswlib

    index = hnswlib.Index("cosine", vectors.shape[1])
    index.init_index(max(len(vectors), 1), M=32, ef_construction=_CONSTRUCTION_BEAM)
    return index


def _new_faiss(vectors: np.ndarray, factory: str, needs_ids: bool, threads: int) -> Any:
    import faiss

    from .faiss.layers import call, peel

    count, d = vectors.shape
    try:
        # On unit vectors L2 ranks as cosine does, and quantisers and graphs are made for it.
        metric = faiss.METRIC_INNER_PRODUCT if factory == "Flat" else faiss.METRIC_L2
        index = faiss.index_factory(d, factory, metric)
        if not index.is_trained:
            sample = vectors[sample_rows(count, _TRAINING_VALUES // d)]
            call(threads, index.train, unit_vectors(sample, "vectors", blanks=True))
    except RuntimeError as error:
        reason = str(error).rpartition("failed: ")[2].strip()
        raise ValueError(
            f"kind must be 'flat', 'hnsw', 'hnswlib' or a FAISS factory string that suits "
            f"{count} vectors of {d} dimensions; for {factory!r} FAISS says: {reason}"
        ) from None
    body = peel(index).body
    if isinstance(body, faiss.IndexHNSW):
        body.hnsw.efConstruction = _CONSTRUCTION_BEAM
    core = peel(body.base_index).body if isinstance(body, faiss.IndexRefine) else body
    if isinstance(core, faiss.IndexIVF):
        core.nprobe = min(core.nlist, max(16, int(core.nlist**0.5)))
    return (
        faiss.IndexIDMap(index) if needs_ids and adapt(index).labels is Labels.POSITIONS else index
    )
