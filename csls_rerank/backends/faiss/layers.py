"""Taking a FAISS index apart by type, and calling it safely."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import faiss
import numpy as np

from ...support.threads import engine_threads

FLAT = {"IndexFlat", "IndexFlatIP", "IndexFlatL2"}
_CODED = {"ScalarQuantizer", "PQ", "PQFastScan", "RaBitQ", "RaBitQFastScan"}
_SUPPORTED = (
    FLAT
    | {f"Index{codes}" for codes in _CODED}
    | {f"IndexIVF{codes}" for codes in {"Flat", *_CODED}}
    | {f"IndexHNSW{codes}" for codes in ("", "Flat", "SQ", "PQ", "RaBitQ")}
    | {"IndexRefine", "IndexRefineFlat"}
)
_ANY_SIZE: Any = ctypes.c_char * (1 << 46)  # ctypes would make a class for every size


def type_name(index: Any) -> str:
    return type(index).__name__


def call(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Any FAISS call that may use OpenMP, whose thread count belongs to the calling thread."""
    before, threads = faiss.omp_get_max_threads(), engine_threads(threads)
    if threads == before:
        return function(*arguments)
    try:
        faiss.omp_set_num_threads(threads)
        return function(*arguments)
    finally:
        faiss.omp_set_num_threads(before)


@dataclass
class Layers:
    """An index less its id map and transforms. It is valid while the outer object lives."""

    body: Any
    id_map: Any = None  # the IndexIDMap
    transforms: list[Any] = field(default_factory=list)
    outer: list[Any] = field(default_factory=list)  # each of which counts the vectors too


def peel(index: Any) -> Layers:
    layers = Layers(faiss.downcast_index(index))
    while type_name(layer := layers.body) not in _SUPPORTED:
        if isinstance(layer, faiss.IndexIDMap) and layers.id_map is None:
            layers.id_map = layer
        elif isinstance(layer, faiss.IndexPreTransform):
            chain = (layer.chain.at(i) for i in range(layer.chain.size()))
            layers.transforms += map(faiss.downcast_VectorTransform, chain)
        else:
            raise TypeError(
                f"a FAISS {type_name(layer)} cannot be wrapped; wrap a single index of a "
                "supported type, or pass its search results to a Correction"
            )
        layers.outer.append(layer)
        layers.body = faiss.downcast_index(layer.index)
    return layers


def normalises(transform: Any) -> bool:
    return isinstance(transform, faiss.NormalizationTransform) and transform.norm == 2


def transformed(transforms: list[Any], rows: np.ndarray) -> np.ndarray:
    for transform in transforms:
        rows = transform.apply(rows)
    return rows


def keeps_cosines(transform: Any) -> bool:
    """By trial, so that rotations, padding and their mixtures all pass."""
    rows = np.random.default_rng(0).standard_normal((16, transform.d_in), np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    after = call(1, transform.apply, rows)
    return normalises(transform) or np.allclose(after @ after.T, rows @ rows.T, atol=1e-4)


def reversal(transform: Any) -> np.ndarray:
    """The matrix that undoes a transform which keeps cosines."""
    d_in, d_out = transform.d_in, transform.d_out
    if isinstance(transform, faiss.LinearTransform):
        return memory(transform.A.data(), d_out * d_in, np.float32).reshape(d_out, d_in)
    return call(1, transform.apply, np.eye(d_in, dtype=np.float32)).T


def memory(pointer: Any, count: int, dtype: Any) -> np.ndarray:
    """A view, which dangles once FAISS reallocates."""
    if not count:
        return np.empty(0, dtype)
    return np.frombuffer(_ANY_SIZE.from_address(int(pointer)), dtype, count)


def owns(vector: Any) -> bool:
    """False if its memory belongs to a file, where FAISS crashes on a write."""
    return getattr(vector, "is_owned", True)


def reserve(vector: Any, more: int) -> None:
    size = vector.size()
    vector.resize(size + more)
    vector.resize(size)
