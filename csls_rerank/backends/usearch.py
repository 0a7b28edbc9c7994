"""usearch indexes."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from usearch.index import Index, Matches, MetricKind, ScalarKind

from ..kernels.scoring import ONE_MINUS_PRODUCT, SQUARED_L2
from ..support.container import Writer
from ..support.threads import engine_threads
from .base import (
    NO_MARKS,
    Distance,
    Fidelity,
    IndexChangedError,
    SpotChecked,
    Step,
    signed_labels,
)

_FORMS = {
    MetricKind.Cos: ONE_MINUS_PRODUCT,
    MetricKind.IP: ONE_MINUS_PRODUCT,
    MetricKind.L2sq: SQUARED_L2,
}
_FLOATS = (ScalarKind.F64, ScalarKind.F32, ScalarKind.F16, ScalarKind.BF16)
# An index has a fixed set of search contexts, which concurrent calls would share.
_SEARCHING: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # a thread that held one is gone
    os.register_at_fork(after_in_child=_SEARCHING.clear)


class UsearchEngine(SpotChecked):
    name = "usearch"
    description = "usearch index"
    read_cost = 0.3

    def __init__(self, index: Any) -> None:
        if not isinstance(index, Index):
            raise TypeError(f"index must be a usearch Index, got {type(index).__name__}")
        if index.multi:
            raise ValueError(
                "a usearch index with multi=True repeats ids; give each vector its own"
            )
        if index.metric_kind not in _FORMS:
            raise ValueError(f"the usearch metric must be cos, ip or l2sq, got {index.metric_kind}")
        super().__init__(index, id(index))
        self.d, cosine = index.ndim, index.metric_kind == MetricKind.Cos
        self.distance = Distance(_FORMS[index.metric_kind], not cosine, cosine)
        if index.dtype not in _FLOATS and not (index.dtype == ScalarKind.I8 and cosine):
            raise ValueError(
                f"a usearch index of {index.dtype.name.lower()} values with this metric gives no "
                "cosines; use a float type, or i8 with metric='cos'"
            )
        if index.dtype not in (ScalarKind.F64, ScalarKind.F32):
            self.fidelity = Fidelity.APPROXIMATE
        # A view crashes on remove, and shows itself only by holding less than its file.
        if len(index) and index.memory_usage < index.serialized_length + 65_536:
            self.read_only = "it is a view of a file; load it into memory to change it"

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        keys: Any = np.asarray(self.index.keys) if len(self.index) else []
        return np.sort(signed_labels(keys, self.name)), NO_MARKS

    def size(self) -> int:
        return len(self.index)

    def beam(self) -> int:
        return self.index.expansion_search

    def search(
        self, queries: np.ndarray, depth: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        with _SEARCHING.setdefault(self.index, threading.RLock()):
            found = self.index.search(
                queries, depth, threads=engine_threads(min(threads, len(queries)))
            )
        if isinstance(found, Matches):  # one query: flat, and cut to length
            distances, labels = np.zeros((1, depth), np.float32), np.full((1, depth), -1)
            distances[0, : len(found)], labels[0, : len(found)] = found.distances, found.keys
            return distances, labels
        labels = np.ascontiguousarray(found.keys, np.uint64).view(np.int64)
        labels[np.arange(depth) >= found.counts[:, None]] = -1  # usearch pads with key 0
        return np.ascontiguousarray(found.distances, np.float32), labels

    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        return _read(self.index, labels)

    def preview(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.fidelity is Fidelity.EXACT:
            return rows, NO_MARKS
        twin = Index(
            ndim=self.d, metric=self.index.metric_kind, dtype=self.index.dtype,
            connectivity=2, expansion_add=2,
        )  # fmt: skip
        keys = np.arange(len(rows))
        twin.add(keys, rows, threads=1)
        return _read(twin, keys), NO_MARKS

    def add(self, rows: np.ndarray, ids: np.ndarray, threads: int) -> None:
        self.index.add(ids, rows, threads=engine_threads(min(threads, len(ids))))

    def adding(self, rows: np.ndarray, ids: np.ndarray, marks: np.ndarray, threads: int) -> Step:
        if self.index.contains(ids.astype(np.uint64)).any():  # usearch would raise mid-batch
            raise IndexChangedError

        def step() -> None:
            try:
                self.add(rows, ids, threads)
            except BaseException:
                self.index.remove(ids)
                raise

        return step

    def removing(self, labels: np.ndarray, marks: np.ndarray) -> Step:
        return lambda: self.index.remove(labels)

    def save(self, writer: Writer) -> dict[str, Any]:
        writer.array("engine", np.frombuffer(_serialise(self.index), np.uint8))
        return {
            "expansion_search": self.index.expansion_search,
            "expansion_add": self.index.expansion_add,
        }

    @staticmethod
    def load(sections: Mapping[str, np.ndarray], settings: dict[str, Any]) -> Any:
        index = Index.restore(bytearray(sections["engine"].data))
        for name in ("expansion_search", "expansion_add"):
            setattr(index, name, settings[name])
        return index


def _read(index: Any, labels: np.ndarray) -> np.ndarray:
    rows = index.get(labels, dtype=np.float32) if len(labels) else []
    if any(row is None for row in rows):
        raise IndexChangedError
    return np.array(rows, np.float32).reshape(len(labels), index.ndim)


def _serialise(index: Any) -> bytearray:
    # Index.save() would overwrite index.path, where the index has one.
    return index._compiled.save_index_to_buffer(None)
