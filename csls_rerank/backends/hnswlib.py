"""hnswlib indexes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import hnswlib
import numpy as np

from ..kernels.scoring import ONE_MINUS_PRODUCT, SQUARED_L2
from .base import Engine, IndexChangedError, Reader, Removal, signed_labels

if TYPE_CHECKING:
    from ..support.container import Writer

_READ_VALUES = 1 << 16  # get_items builds Python floats, 32 bytes each


class HnswlibEngine(Engine):
    name = "hnswlib"
    description = "hnswlib index"
    removal = Removal.BY_ID
    read_cost = 5.0

    def __init__(self, index: Any) -> None:
        if not isinstance(index, hnswlib.Index):
            raise TypeError(f"index must be an hnswlib.Index, got {type(index).__name__}")
        if not index.M:  # most calls would crash
            raise ValueError("the hnswlib index is not initialised; call init_index or load_index")
        self.index, self.d = index, index.dim
        self.form = SQUARED_L2 if index.space == "l2" else ONE_MINUS_PRODUCT
        self._chunk = max(_READ_VALUES // max(self.d, 1), 1)

    def ids(self) -> np.ndarray:
        labels = np.sort(np.array(self.index.get_ids_list(), np.uint64))
        chunks = (labels[i : i + self._chunk] for i in range(0, len(labels), self._chunk))
        return signed_labels(np.concatenate([labels[:0], *map(self._live, chunks)]), self.name)

    def _live(self, labels: np.ndarray) -> np.ndarray:
        """Only a failed read tells that a label is marked deleted."""
        try:
            self.index.get_items(labels, "list")
        except RuntimeError:
            if len(labels) == 1:
                return labels[:0]
            return np.concatenate([self._live(half) for half in np.array_split(labels, 2)])
        return labels

    def first_unused_id(self) -> int:
        return max(self.index.get_ids_list(), default=-1) + 1

    def stamp(self) -> object:
        return self.index.element_count

    def beam(self) -> int:
        return self.index.ef

    def search(
        self, queries: np.ndarray, depth: int, threads: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        try:
            labels, distances = self.index.knn_query(queries, depth, threads or -1)
            return distances, labels.view(np.int64)
        except RuntimeError:  # one query that reaches too few nodes fails the whole batch
            distances = np.zeros((len(queries), depth), np.float32)
            labels = np.full((len(queries), depth), -1)
        for row, query in enumerate(queries):
            reached = depth
            while reached:
                with contextlib.suppress(RuntimeError):
                    found = self.index.knn_query(query, reached, 1)
                    labels[row, :reached], distances[row, :reached] = found[0][0], found[1][0]
                    break
                reached = reached * 15 // 16
        return distances, labels

    def reader(self) -> Reader:
        def read(labels: np.ndarray) -> np.ndarray:
            rows = np.empty((len(labels), self.d), np.float32)
            try:
                for i in range(0, len(labels), self._chunk):
                    rows[i : i + self._chunk] = self.index.get_items(labels[i : i + self._chunk])
            except RuntimeError as error:
                raise IndexChangedError from error
            return rows

        return read

    def add(self, units: np.ndarray, ids: np.ndarray, threads: int | None) -> None:
        needed = self.index.element_count + len(ids)
        if needed > self.index.max_elements:  # hnswlib would insert some, then raise
            self.index.resize_index(needed + needed // 8)
        for label in ids.tolist():
            with contextlib.suppress(RuntimeError):  # raised for a label that is new
                self.index.unmark_deleted(label)
        self.index.add_items(units, ids, threads or -1)

    def remove(self, labels: np.ndarray) -> None:
        self.reader()(labels)  # fails first if one of them was deleted directly
        for label in labels.tolist():
            self.index.mark_deleted(label)

    def save(self, writer: Writer) -> dict[str, Any]:
        # Unlike save_index, the state keeps ef, space and dimension, and cannot fail silently.
        settings = {}
        for key, value in self.index.__getstate__()[0].items():
            if isinstance(value, np.ndarray):
                writer.array(f"engine.{key}", value)
            else:
                settings[key] = value
        return settings

    @staticmethod
    def load(sections: Mapping[str, np.ndarray], settings: dict[str, Any]) -> Any:
        arrays = {
            name.removeprefix("engine."): array
            for name, array in sections.items()
            if name.startswith("engine.")
        }
        return hnswlib.Index(params=settings | arrays)
