"""New engine indexes, for `CSLSIndex.build`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inputs import unit_vectors
from ..support.arrays import block_ranges, sample_rows
from . import adapt, engine_class

_FACTORY_STRINGS = {"flat": "Flat", "hnsw": "HNSW32,Flat"}
_CONSTRUCTION_BEAM = 100
_TRAINING_VALUES = 1 << 27


def build_engine_index(vectors: np.ndarray, ids: np.ndarray | None, kind: str, threads: int) -> Any:
    if not isinstance(kind, str):
        raise TypeError(f"kind must be a string, got {kind!r}")
    blocks = list(block_ranges(*vectors.shape))
    for start, stop in blocks:  # finds a bad row before the long part
        unit_vectors(vectors[start:stop], "vectors", first_row=start)
    if kind.lower() == "hnswlib":
        index = _new_hnswlib(vectors)
    else:
        index = _new_faiss(vectors, _FACTORY_STRINGS.get(kind.lower(), kind), ids is not None)
    engine = adapt(index)
    for start, stop in blocks:
        block_ids = np.arange(start, stop) if ids is None else ids[start:stop]
        engine.add(unit_vectors(vectors[start:stop], "vectors"), block_ids, threads)
    return index


def _new_hnswlib(vectors: np.ndarray) -> Any:
    engine_class("hnswlib")  # names the extra if it is missing
    import hnswlib

    index = hnswlib.Index("cosine", vectors.shape[1])
    index.init_index(max(len(vectors), 1), M=32, ef_construction=_CONSTRUCTION_BEAM)
    return index


def _new_faiss(vectors: np.ndarray, factory: str, needs_ids: bool) -> Any:
    import faiss

    from .faiss_layers import peel

    count, d = vectors.shape
    try:
        # On unit vectors L2 ranks as cosine does, and quantisers and graphs are made for it.
        metric = faiss.METRIC_INNER_PRODUCT if factory == "Flat" else faiss.METRIC_L2
        index = faiss.index_factory(d, factory, metric)
        if not index.is_trained:
            index.train(unit_vectors(vectors[sample_rows(count, _TRAINING_VALUES // d)], "vectors"))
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
    return faiss.IndexIDMap(index) if needs_ids and not adapt(index).stores_ids else index
