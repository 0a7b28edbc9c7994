"""The layers around a FAISS index: its id map, transforms and refinement, and its file.

We search beneath the id map and apply the transforms ourselves, so a label is a position,
except in a bare IVF index, whose lists hold ids.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import faiss
import numpy as np
import xxhash

from ...kernels.scoring import INNER_PRODUCT, SQUARED_L2
from ...support.container import Writer
from ...support.threads import available_threads
from ..base import Distance, Engine, Fidelity, IndexChangedError, Labels, Step, View
from . import layers as outer
from .flat import BlockTable, CodeTable
from .graph import Graph
from .ivf import InvertedFile
from .layers import FLAT, call, normalises, peel, transformed, type_name
from .part import Part

_FORMS = {faiss.METRIC_INNER_PRODUCT: INNER_PRODUCT, faiss.METRIC_L2: SQUARED_L2}


def _part(index: Any) -> Part:
    if isinstance(index, faiss.IndexRefine):
        raise TypeError("a Refine index inside another cannot be wrapped; keep one refinement")
    if isinstance(index, faiss.IndexHNSW):
        return Graph(index)
    if isinstance(index, faiss.IndexIVF):
        return InvertedFile(index)
    return (BlockTable if isinstance(index, faiss.IndexFastScan) else CodeTable)(index, index)


class FaissEngine(Engine):
    """The core finds candidates, and the store gives their distances: one part, but for Refine."""

    name = "faiss"

    def __init__(self, index: Any) -> None:
        if isinstance(index, faiss.IndexBinary):
            raise TypeError("a binary FAISS index holds bits, which have no cosine")
        if not isinstance(index, faiss.Index):
            raise TypeError(f"index must be a FAISS index, got {type_name(index)}")
        layers = peel(index)
        if not index.is_trained:
            raise ValueError("the FAISS index is not trained; call its train() first")
        super().__init__(index, int(layers.body.this))
        self.d, self._body, self._id_map = index.d, layers.body, layers.id_map
        body = type_name(self._body)  # a flat index changes class when it is reloaded
        self.description = f"FAISS {'IndexFlat' if body in FLAT else body}"
        self._open_parts(layers)
        self._check_searchable()

        store, transforms = self._store, self._store_transforms
        self._plain = all(map(normalises, transforms))
        self.fidelity = store.fidelity()
        if not all(map(outer.keeps_cosines, transforms)):
            self.fidelity = Fidelity.NONE
        unit = self.fidelity is Fidelity.NONE and any(map(normalises, transforms[:1]))
        self.distance = Distance(_FORMS[store.index.metric_type], not store.estimates, unit)
        self.labels = Labels.POSITIONS if self._id_map is None else Labels.MAPPED
        self.hashes = not isinstance(store, InvertedFile)
        bare = self._id_map is None and store is self._core
        if bare and isinstance(store, InvertedFile) and not store.has_fixed_positions():
            self.labels = Labels.IDS
        if any(part.is_mapped() for part in self._parts):
            self.read_only = "it is memory-mapped or on disk; load it into memory to change it"
        if any(isinstance(part, InvertedFile) and part.aborts_on_removal() for part in self._parts):
            self.read_only = "this FAISS cannot undo a change to IVF FastScan; upgrade FAISS"

    def _open_parts(self, layers: outer.Layers) -> None:
        self._outer, self._query_transforms = layers.outer, layers.transforms
        self._core_transforms = self._store_transforms = layers.transforms
        if isinstance(self._body, faiss.IndexRefine):
            core, store = peel(self._body.base_index), peel(self._body.refine_index)
            if core.id_map is not None or store.id_map is not None:
                raise TypeError("an IDMap inside a Refine index cannot be wrapped; put it outside")
            self._parts = [_part(core.body), _part(store.body)]
            self._core_transforms = layers.transforms + core.transforms
            self._store_transforms = layers.transforms + store.transforms
            self._outer = [*layers.outer, self._body, *core.outer, *store.outer]
        else:
            self._parts = [_part(self._body)]
        self._core, self._store = self._parts[0], self._parts[-1]
        if all(map(normalises, self._core_transforms)):
            self._query_transforms = []  # our queries are unit vectors already

    def _check_searchable(self) -> None:
        if any(part.index.metric_type not in _FORMS for part in self._parts):
            raise ValueError(f"the {self.description} must use the inner product or L2 metric")
        if (block := getattr(self._store.index, "bbs", 32)) != 32:
            raise ValueError(
                f"FAISS misreads FastScan blocks of {block} codes, and scrambles them on "
                "removal; use the default block size of 32, or add a refinement such as RFlat"
            )
        self._store.parameters(1)

    def _check_sound(self) -> None:
        counts = {layer.ntotal for layer in self._outer} | {p.index.ntotal for p in self._parts}
        if self._id_map is not None:
            counts.add(self._id_map.id_map.size())
        if not all(part.is_sound() for part in self._parts) or len(counts) > 1:
            raise self._inconsistent()

    def _inconsistent(self) -> ValueError:
        return ValueError(
            f"the layers of the {self.description} disagree about its vectors, as after a failed "
            "add, remove_ids on an IDMap over IVF, or a change to an inner index; rebuild it"
        )

    def _mapped_ids(self) -> np.ndarray:
        ids = self._id_map.id_map
        return outer.memory(ids.data(), ids.size(), np.int64)

    def stamp(self) -> object:
        if self._id_map is None and len(self._parts) == 1:
            return self._store.stamp()
        ids = None if self._id_map is None else self._id_map.id_map
        last = ids and (size := ids.size()) and (size, ids.at(size // 2), ids.at(size - 1))
        return last, self._core.index.ntotal, self._store.stamp()

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        self._check_sound()
        labels, marks = call(available_threads(), self._store.survey)
        if self.labels is Labels.IDS:
            return labels, marks
        order, positions = labels.argsort(kind="stable"), np.arange(len(labels))
        if not np.array_equal(labels[order], positions):
            raise self._inconsistent()
        return positions if self._id_map is None else self._mapped_ids().copy(), marks[order]

    def size(self) -> int:
        return self._body.ntotal

    def beam(self) -> int:
        return self._core.graph.efSearch if isinstance(self._core, Graph) else 0

    def probes(self) -> int | None:
        return self._core.index.nprobe if isinstance(self._core, InvertedFile) else None

    def rows(self) -> np.ndarray | None:
        return self._store.rows() if self._plain else None

    def view(self, verify: bool = False) -> View | None:
        if self._plain and self.fidelity is Fidelity.EXACT and len(self._parts) == 1:
            return self._store.view(verify)
        return None

    def search(
        self, queries: np.ndarray, depth: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(self._parts) == 1:
            parameters = self._core.parameters(depth)
        elif parameters := (inner := self._core.parameters(int(depth * self._body.k_factor))):
            parameters = faiss.IndexRefineSearchParameters()
            parameters.k_factor, parameters.base_index_params = self._body.k_factor, inner
        shape, pointer = (len(queries), depth), faiss.swig_ptr
        if shape[0] == 1 and isinstance(self._core, InvertedFile):
            threads = 1
        if self._query_transforms:
            queries = call(threads, transformed, self._query_transforms, queries)
        distances, labels = np.empty(shape, np.float32), np.empty(shape, np.int64)
        call(
            threads, self._body.search_c,
            shape[0], pointer(queries), depth, pointer(distances), pointer(labels), parameters,
        )  # fmt: skip
        return distances, labels

    @cached_property
    def _reversals(self) -> list[np.ndarray]:
        return [outer.reversal(t) for t in reversed(self._store_transforms) if not normalises(t)]

    def _untransformed(self, rows: np.ndarray) -> np.ndarray:
        for matrix in self._reversals:
            rows = rows @ matrix
        return rows

    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        return self._untransformed(call(available_threads(), self._store.read, labels, marks))

    def preview(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        threads = min(available_threads(), len(rows))
        inner = call(threads, transformed, self._store_transforms, rows)
        if self.fidelity is Fidelity.APPROXIMATE:
            rows = self._untransformed(call(threads, self._store.round_trip, inner))
        return rows, call(threads, self._store.marks_for, inner)

    def add(self, rows: np.ndarray, ids: np.ndarray, threads: int) -> None:
        if self.labels is Labels.POSITIONS:
            call(threads, self.index.add, rows)
        else:
            call(threads, self.index.add_with_ids, rows, ids)

    def adding(self, rows: np.ndarray, ids: np.ndarray, marks: np.ndarray, threads: int) -> Step:
        count, threads = self.size(), min(threads, len(rows), faiss.omp_get_max_threads())
        labels = ids if self.labels is Labels.IDS else count + np.arange(len(ids))
        rooms = [(self._store, marks)]
        if self._core is not self._store:
            inner = call(threads, transformed, self._core_transforms, rows)
            rooms.append((self._core, call(threads, self._core.marks_for, inner)))

        def step() -> None:
            for part, its_marks in rooms:
                part.make_room(its_marks)
            try:
                self.add(rows, ids, threads)
            except BaseException:
                try:
                    self._take_back(count, labels)
                except Exception as error:
                    raise IndexChangedError from error
                raise

        return step

    def _take_back(self, count: int, labels: np.ndarray) -> None:
        for part in self._parts:
            call(1, part.take_back, count, labels)
        for layer in self._outer:
            layer.ntotal = count
        if self._id_map is not None:
            self._id_map.id_map.resize(count)
            if isinstance(self._id_map, faiss.IndexIDMap2):
                self._id_map.construct_rev_map()

    def deletes(self) -> bool:
        """Graphs and Refine cannot, and an IDMap over IVF would be corrupted."""
        table = len(self._parts) == 1 and type(self._store) in (CodeTable, BlockTable)
        return super().deletes() and (table or self.labels is Labels.IDS)

    def removing(self, labels: np.ndarray, marks: np.ndarray) -> Step:
        ids = labels if self._id_map is None else self._mapped_ids()[labels]
        remove = self._store.removing(self.index, ids, marks)

        def step() -> None:
            count = self.size()
            try:
                call(1, remove)
            except Exception as error:
                if self.size() != count:  # a removal cannot be taken back
                    raise IndexChangedError from error
                raise
            for layer in self._outer:
                layer.ntotal = self._body.ntotal

        return step

    def emptied(self, room: int) -> Any:
        twin = call(1, faiss.deserialize_index, faiss.serialize_index(self.index))
        twin.reset()
        return call(1, faiss.deserialize_index, faiss.serialize_index(twin))  # frees the room

    def fingerprint(self) -> str:
        ids = self._store.survey()[0] if self.labels is Labels.IDS else np.arange(self.size())
        digest = xxhash.xxh3_128((ids if self._id_map is None else self._mapped_ids()).data)
        call(available_threads(), self._store.hash_into, digest)
        return digest.hexdigest()

    def save(self, writer: Writer) -> dict[str, Any]:
        if any(isinstance(part, InvertedFile) and part.is_on_disk() for part in self._parts):
            raise ValueError(
                "this index keeps its lists in another file, and FAISS would write it without "
                "its vectors; save with include_index=False, beside that file"
            )
        self._check_sound()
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

        return call(available_threads(), faiss.read_index, faiss.PyCallbackIOReader(read))
