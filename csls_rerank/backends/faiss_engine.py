"""FAISS indexes.

We search beneath the id map and apply the transforms ourselves, so a label is a position,
except in a bare IVF index, whose lists hold ids.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import faiss
import numpy as np
import xxhash

from ..kernels.scoring import INNER_PRODUCT, SQUARED_L2
from ..support.arrays import block_ranges
from . import faiss_layers as layout
from .base import Engine, IndexChangedError, Links, Reader, Removal
from .faiss_layers import FLAT, peel, type_name

if TYPE_CHECKING:
    from ..support.container import Writer

_FORMS = {faiss.METRIC_INNER_PRODUCT: INNER_PRODUCT, faiss.METRIC_L2: SQUARED_L2}
_MOST_LISTS_STAMPED = 2048  # keeps the stamp's time bounded


def _call(threads: int | None, function: Any, *arguments: Any) -> Any:
    """OpenMP's thread count belongs to the calling thread, so this disturbs no other."""
    if threads is None:
        return function(*arguments)
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(threads)
    try:
        return function(*arguments)
    finally:
        faiss.omp_set_num_threads(before)


class FaissEngine(Engine):
    name = "faiss"
    _has_added = False

    def __init__(self, index: Any) -> None:
        if isinstance(index, faiss.IndexBinary):
            raise TypeError("a binary FAISS index holds bits, which have no cosine")
        if not isinstance(index, faiss.Index):
            raise TypeError(f"index must be a FAISS index, got {type_name(index)}")
        self.index, self.d = index, index.d
        layers = peel(index)
        if not index.is_trained:
            raise ValueError("the FAISS index is not trained; call its train() first")
        self._body, self._id_map = layers.body, layers.id_map
        self._query_transforms = layers.transforms
        # The core finds candidates, and the store gives their distances.
        self._core = self._store = self._body
        self._store_transforms = core_transforms = layers.transforms
        self._refines = isinstance(self._body, faiss.IndexRefine)
        if self._refines:
            core, store = peel(self._body.base_index), peel(self._body.refine_index)
            if core.id_map is not None or store.id_map is not None:
                raise TypeError("an IDMap inside a Refine index cannot be wrapped; put it outside")
            self._core, self._store = core.body, store.body
            self._store_transforms = layers.transforms + store.transforms
            core_transforms = layers.transforms + core.transforms
        self._is_graph = isinstance(self._core, faiss.IndexHNSW)
        self._parts = [self._core, self._store]
        if isinstance(self._store, faiss.IndexHNSW):
            self._store = faiss.downcast_index(self._store.storage)
        body = type_name(self._body)  # a flat index changes class when it is reloaded
        self.description = f"FAISS {'IndexFlat' if body in FLAT else body}"
        if self._store.metric_type not in _FORMS or self._core.metric_type not in _FORMS:
            raise ValueError(f"the {self.description} must use the inner product or L2 metric")
        if getattr(self._store, "bbs", 32) != 32:
            raise ValueError(
                f"FAISS misreads FastScan blocks of {self._store.bbs} codes, and scrambles them on "
                "removal; use the default block size of 32, or add a refinement such as RFlat"
            )
        self.form = _FORMS[self._store.metric_type]
        self._describe_vectors(core_transforms)
        self._describe_updates()

    def _describe_vectors(self, core_transforms: list[Any]) -> None:
        store, transforms = type_name(self._store), self._store_transforms
        self.exact = store in FLAT or store == "IndexIVFFlat"
        self.estimates = "RaBitQ" in store
        self.partial = isinstance(self._core, faiss.IndexIVF)
        self._listed = isinstance(self._store, faiss.IndexIVF)
        self.selects = self._listed and not self._refines
        if "ScalarQuantizer" not in store:
            self.median_lengths = (0.1, 1.9)
        if store == "IndexIVFPQFastScan" and self._store.fine_quantizer is None:
            self._store.fine_quantizer = self._store.pq  # lost on reload; reading would crash

        if not all(layout.normalises(t) or layout.rotates(t) for t in transforms):
            self.exact = self.readable = False
            self.originals_reason = "its transform does not preserve cosines"
            self.normalises = layout.normalises(transforms[0])
        elif store == "IndexIVFRaBitQFastScan":
            self.readable = False
            self.originals_reason = "it cannot give its vectors back"
        if all(map(layout.normalises, core_transforms)):
            self._query_transforms = []  # our queries are unit vectors already
        self._plain = store in FLAT and all(map(layout.normalises, transforms))
        self.scans = self._plain and type_name(self._body) in FLAT
        self._codes = self._store.codes if isinstance(self._store, faiss.IndexFlatCodes) else None
        self._code_size = self._store.code_size
        self._lists = self._core.invlists if self.partial else None
        if self.partial and self._core.nlist > _MOST_LISTS_STAMPED:
            self._lists = None

    def _describe_updates(self) -> None:
        bare_lists = self.selects and self._id_map is None
        # An array direct map ties ids to positions, and forbids both deletes and chosen ids.
        self._direct_map = self._store.direct_map if bare_lists else None
        self.keyed = bare_lists and self._store.direct_map.type != faiss.DirectMap.Array
        self.stores_ids = self.keyed or self._id_map is not None
        if any(map(layout.is_mapped, self._parts)):
            self.read_only_reason = "it is memory-mapped or on disk; load it into memory to add"
            self.removal = Removal.TOMBSTONE
        elif self.keyed:
            self.removal = Removal.BY_ID
        elif self._listed or self._is_graph or self._refines:
            self.removal = Removal.TOMBSTONE
        else:
            self.removal = Removal.SHIFT

    def _listed_labels(self) -> np.ndarray:
        labels = np.concatenate(list(layout.list_ids(self._store)))
        if len(labels) != self._store.ntotal:
            raise ValueError(
                f"the {self.description} counts {self._store.ntotal} vectors but holds "
                f"{len(labels)}, as happens when NaN vectors are added; rebuild it without them"
            )
        return labels

    def ids(self) -> np.ndarray:
        if self.keyed:
            return self._listed_labels()
        count = self._store.ntotal
        ids = np.arange(count) if self._id_map is None else faiss.vector_to_array(self._id_map)
        consistent = len(ids) == count == self._core.ntotal
        if consistent and self._listed:
            consistent = np.array_equal(np.sort(self._listed_labels()), np.arange(count))
        if not consistent:
            raise ValueError(
                f"the layers of the {self.description} disagree about its ids, as after "
                "remove_ids on an IDMap over IVF or a change to an inner index; rebuild it"
            )
        return ids

    def stamp(self) -> object:
        count = self._store.ntotal
        marks: list[object] = [count]
        if self._direct_map is not None:
            marks.append(self._direct_map.type == faiss.DirectMap.Array)
        if count:
            if self._codes is not None:
                # An add lands last, so the last row shows a removal followed by an add.
                address, size = int(self._codes.data()), self._code_size
                last = address + (count - 1) * size
                marks += address, ctypes.string_at(address, size), ctypes.string_at(last, size)
            elif not self._listed:
                marks.append(self._store.reconstruct(count - 1).tobytes())
            if self._lists is not None:
                marks.append(self._core.invlists.imbalance_factor())
            if self._id_map is not None:
                marks.append(self._id_map.size() == count and self._id_map.at(count - 1))
            if self._is_graph:
                marks.append(int(self._core.hnsw.neighbors.data()))
        return marks

    def beam(self) -> int:
        return self._core.hnsw.efSearch if self._is_graph else 0

    def reach(self) -> float:
        return self._core.nprobe if self.partial else 0

    def search(
        self, queries: np.ndarray, depth: int, threads: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._is_graph:  # without parameters, the user's own settings apply
            return self._search(queries, depth, threads, None)
        factor = self._body.k_factor if self._refines else 1
        parameters = beam = _graph_parameters(self._core, int(depth * factor))
        if self._refines:
            parameters = faiss.IndexRefineSearchParameters(k_factor=factor, base_index_params=beam)
        return self._search(queries, depth, threads, parameters)

    def search_among(
        self, queries: np.ndarray, depth: int, threads: int | None, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        selector, lists = faiss.IDSelectorBatch(labels), self._core.nlist
        parameters = faiss.SearchParametersIVF(sel=selector, nprobe=lists)
        quantizer = faiss.downcast_index(self._core.quantizer)
        if isinstance(quantizer, faiss.IndexHNSW):
            beam = _graph_parameters(quantizer, lists)
            parameters.quantizer_params = beam
        return self._search(queries, depth, threads, parameters)

    def _search(
        self, queries: np.ndarray, depth: int, threads: int | None, parameters: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        for transform in self._query_transforms:
            queries = transform.apply(queries)
        shape, pointer = (len(queries), depth), faiss.swig_ptr
        distances, labels = np.empty(shape, np.float32), np.empty(shape, np.int64)
        _call(
            1 if shape[0] == 1 and self.partial else threads, self._body.search_c,
            shape[0], pointer(queries), depth, pointer(distances), pointer(labels), parameters,
        )  # fmt: skip
        return distances, labels

    def float_view(self) -> np.ndarray | None:
        return layout.code_rows(self._store).view(np.float32) if self._plain else None

    def links(self, verify: bool) -> Links | None:
        if self._plain and type_name(self._body) in ("IndexHNSWFlat", "IndexHNSW"):
            return layout.graph_links(self._body, verify)
        return None

    def _untransform(self, rows: np.ndarray) -> np.ndarray:
        for transform in reversed(self._store_transforms):
            if not layout.normalises(transform):
                rows = transform.reverse_transform(rows)
        return rows

    def reader(self) -> Reader:
        view = self.float_view()
        if view is not None:
            return lambda labels: view.take(labels, axis=0)
        read = self._list_reader() if self._listed else self._store.reconstruct_batch
        return lambda labels: self._untransform(read(labels))

    def _list_reader(self) -> Reader:
        store, held = self._store, self._listed_labels()
        starts = np.cumsum([0, *map(len, layout.list_ids(store))])
        order = np.argsort(held)
        held = held[order]

        def read(labels: np.ndarray) -> np.ndarray:
            found = np.searchsorted(held, labels).clip(max=len(held) - 1)
            if not np.array_equal(held[found], labels):
                raise IndexChangedError
            places = order[found]
            numbers = np.searchsorted(starts, places, side="right") - 1
            offsets = places - starts[numbers]
            rows = np.empty((len(labels), store.d), np.float32)
            if self.exact:
                by_list = np.argsort(numbers)
                for group in np.split(by_list, np.flatnonzero(np.diff(numbers[by_list])) + 1):
                    number = int(numbers[group[0]])
                    size = store.invlists.list_size(number) * store.d
                    values = layout.memory(store.invlists.get_codes(number), size, np.float32)
                    rows[group] = values.reshape(-1, store.d)[offsets[group]]
            else:
                for row, number, offset in zip(
                    rows, numbers.tolist(), offsets.tolist(), strict=True
                ):
                    store.reconstruct_from_offset(number, offset, faiss.swig_ptr(row))
            return rows

        return read

    def as_stored(self, units: np.ndarray) -> np.ndarray:
        if self.exact:
            return units
        for transform in self._store_transforms:
            units = transform.apply(units)
        return self._untransform(self._store.sa_decode(self._store.sa_encode(units)))

    def add(self, units: np.ndarray, ids: np.ndarray, threads: int | None) -> None:
        if not self._has_added:  # the user may have removed from it before
            layout.wipe_vacated_lanes(self._store)
            self._has_added = True
        if self.stores_ids:
            _call(threads, self.index.add_with_ids, units, ids)
        else:
            _call(threads, self.index.add, units)

    def remove(self, labels: np.ndarray) -> None:
        if self._id_map is not None:
            labels = layout.memory(self._id_map.data(), self._id_map.size(), np.int64)[labels]
        # A hash-table direct map refuses batches and may lack rows, so it is rebuilt.
        hashed = self.keyed and self._store.direct_map.type == faiss.DirectMap.Hashtable
        if hashed:
            self._store.set_direct_map_type(faiss.DirectMap.NoMap)
        _call(1, self.index.remove_ids, faiss.IDSelectorBatch(labels))
        layout.wipe_vacated_lanes(self._store)
        if hashed:
            self._store.set_direct_map_type(faiss.DirectMap.Hashtable)

    def digests(self, first: int) -> np.ndarray:
        count = self._store.ntotal
        digests = np.zeros(count - first, np.uint32)
        if not self._listed:
            for start, stop in block_ranges(count - first, self.d):
                if self._codes is not None:
                    rows = layout.code_rows(self._store)[first + start : first + stop]
                else:
                    rows = self._store.reconstruct_n(first + start, stop - start)
                digests[start:stop] = [xxhash.xxh3_64_intdigest(row) & 0xFFFFFFFF for row in rows]
        return digests

    def fingerprint(self) -> str:
        store = self._store
        digest = xxhash.xxh3_128(self.ids().data)
        if self._codes is not None:
            digest.update(layout.code_rows(store).reshape(-1).data)
        elif not self._listed:
            digest.update(self.digests(0).data)
        else:
            lists = faiss.downcast_InvertedLists(store.invlists)
            for number, labels in enumerate(layout.list_ids(store)):
                size = len(labels) * store.code_size
                if isinstance(lists, faiss.BlockInvertedLists):
                    size = -(-len(labels) // lists.n_per_block) * lists.block_size
                digest.update(labels.data)
                digest.update(layout.memory(lists.get_codes(number), size, np.uint8).data)
        return digest.hexdigest()

    def save(self, writer: Writer) -> dict[str, Any]:
        if any(map(layout.is_on_disk, self._parts)):
            raise ValueError(
                "this index keeps its lists in another file, and FAISS would write it without "
                "its vectors; save with include_index=False, beside that file"
            )
        failures: list[BaseException] = []
        with writer.section("engine") as write:

            def forward(data: bytes) -> int:
                try:
                    write(data)
                except BaseException as error:  # FAISS would turn it into a RuntimeError
                    failures.append(error)
                    raise
                return len(data)

            try:
                faiss.write_index(self.index, faiss.PyCallbackIOWriter(forward))
            finally:
                if failures:
                    raise failures[0] from None
        return {}

    @staticmethod
    def load(sections: Mapping[str, np.ndarray], settings: dict[str, Any]) -> Any:
        rest = sections["engine"]

        def read(size: int) -> bytes:
            nonlocal rest
            piece, rest = rest[:size], rest[size:]
            return piece.tobytes()

        return faiss.read_index(faiss.PyCallbackIOReader(read))


def _graph_parameters(index: Any, depth: int) -> Any:
    """FAISS does not widen its beam to k, and new parameters replace every setting."""
    graph, parameters = index.hnsw, faiss.SearchParametersHNSW()
    parameters.efSearch = max(graph.efSearch, depth)
    parameters.check_relative_distance = graph.check_relative_distance
    parameters.bounded_queue = graph.search_bounded_queue
    return parameters
