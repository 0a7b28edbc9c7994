"""Taking a FAISS index apart by type, and reading its memory.

Probing with try/except is not an option: several wrong calls abort the process.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import faiss
import numpy as np

from .base import Links

FLAT = {"IndexFlat", "IndexFlatIP", "IndexFlatL2"}
_CODED = {"ScalarQuantizer", "PQ", "PQFastScan", "RaBitQ", "RaBitQFastScan"}
_SUPPORTED = (
    FLAT
    | {f"Index{codes}" for codes in _CODED}
    | {f"IndexIVF{codes}" for codes in {"Flat", *_CODED}}
    | {f"IndexHNSW{codes}" for codes in ("", "Flat", "SQ", "PQ", "RaBitQ")}
    | {"IndexRefine", "IndexRefineFlat"}
)


def type_name(index: Any) -> str:
    return type(index).__name__


@dataclass
class Layers:
    """An index less its id map and transforms. It is valid while the outer object lives."""

    body: Any
    id_map: Any = None
    transforms: list[Any] = field(default_factory=list)


def peel(index: Any) -> Layers:
    layers = Layers(faiss.downcast_index(index))
    while True:
        layer = layers.body
        if isinstance(layer, faiss.IndexIDMap) and layers.id_map is None:
            layers.id_map = layer.id_map
        elif isinstance(layer, faiss.IndexPreTransform):
            chain = (layer.chain.at(i) for i in range(layer.chain.size()))
            layers.transforms += map(faiss.downcast_VectorTransform, chain)
        elif type_name(layer) in _SUPPORTED:
            return layers
        else:
            raise TypeError(
                f"a FAISS {type_name(layer)} cannot be wrapped; wrap a single index of a "
                "supported type, or pass its search results to rerank"
            )
        layers.body = faiss.downcast_index(layer.index)


def normalises(transform: Any) -> bool:
    return isinstance(transform, faiss.NormalizationTransform) and transform.norm == 2


def rotates(transform: Any) -> bool:
    return bool(
        isinstance(transform, faiss.LinearTransform)
        and transform.d_in == transform.d_out
        and transform.is_orthonormal
        and not (transform.have_bias and faiss.vector_to_array(transform.b).any())
    )


def memory(pointer: Any, count: int, dtype: Any) -> np.ndarray:
    """A view, which dangles once FAISS reallocates."""
    if not count:
        return np.empty(0, dtype)
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(int(pointer)), dtype)


def code_rows(store: Any) -> np.ndarray:
    codes = memory(store.codes.data(), store.ntotal * store.code_size, np.uint8)
    return codes.reshape(store.ntotal, store.code_size)


def list_ids(ivf: Any) -> Iterator[np.ndarray]:
    lists = ivf.invlists
    for number in range(ivf.nlist):
        yield memory(lists.get_ids(number), lists.list_size(number), np.int64)


def is_on_disk(index: Any) -> bool:
    return isinstance(index, faiss.IndexIVF) and not isinstance(
        faiss.downcast_InvertedLists(index.invlists),
        faiss.ArrayInvertedLists | faiss.BlockInvertedLists,
    )


def is_mapped(index: Any) -> bool:
    """Whether its memory belongs to a file, where FAISS crashes on a write."""
    if isinstance(index, faiss.IndexHNSW):
        return not index.hnsw.neighbors.is_owned or is_mapped(faiss.downcast_index(index.storage))
    if isinstance(index, faiss.IndexIVF):
        lists = faiss.downcast_InvertedLists(index.invlists)
        if isinstance(lists, faiss.ArrayInvertedLists):
            return not all(lists.codes.at(number).is_owned for number in range(index.nlist))
        return is_on_disk(index)
    return isinstance(index, faiss.IndexFlatCodes) and not index.codes.is_owned


def wipe_vacated_lanes(store: Any) -> None:
    """FastScan packs codes in blocks. Removal leaves old bits in the last block, and the next
    add merges them into its own codes."""
    if isinstance(store, faiss.IndexFastScan):
        tables = [(store.codes.data(), store.ntotal)]
    elif isinstance(store, faiss.IndexIVFFastScan):
        lists = store.invlists
        tables = [(lists.get_codes(i), lists.list_size(i)) for i in range(store.nlist)]
    else:
        return
    packer = store.get_CodePacker()
    ones = np.full(packer.code_size, 0xFF, np.uint8)
    pointer = faiss.swig_ptr
    masks = np.zeros((packer.nvec, packer.block_size), np.uint8)  # by lanes in use
    for lanes in range(1, packer.nvec):
        masks[lanes] = masks[lanes - 1]
        packer.pack_1_c(pointer(ones), lanes - 1, pointer(masks[lanes]))
    for codes, count in tables:
        blocks, lanes = divmod(count, packer.nvec)
        if lanes:
            last = memory(int(codes) + blocks * packer.block_size, packer.block_size, np.uint8)
            last &= masks[lanes]


def graph_links(index: Any, verify: bool) -> Links | None:
    """None if the graph is not laid out as the walk expects."""
    graph, count = index.hnsw, index.ntotal
    if not (
        type_name(graph.neighbors).endswith("Int32")
        and type_name(graph.offsets).replace("Vector", "").endswith("UInt64")
        and graph.offsets.size() == count + 1
    ):
        return None
    links = Links(
        memory(graph.neighbors.data(), graph.neighbors.size(), np.int32),
        memory(graph.offsets.data(), count + 1, np.int64),
        faiss.vector_to_array(graph.cum_nneighbor_per_level),
        graph.entry_point,
        graph.max_level,
    )
    if not verify or not count:
        return links
    levels, starts = faiss.vector_to_array(graph.levels), links.level_starts
    sound = (
        len(levels) == count
        and 0 <= links.entry < count
        and 0 <= links.top_level < len(starts) - 1
        and starts[0] == links.offsets[0] == 0
        and (np.diff(starts) > 0).all()
        and 1 <= levels.min() <= levels.max() < len(starts)
        and np.array_equal(np.diff(links.offsets), starts[levels])
        and links.offsets[-1] == len(links.neighbours)
    )
    return links if sound else None
