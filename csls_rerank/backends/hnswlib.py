"""hnswlib indexes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import hnswlib
import numpy as np

from ..kernels.scoring import ONE_MINUS_PRODUCT, SQUARED_L2
from ..support.container import Writer
from .base import NO_MARKS, Distance, IndexChangedError, SpotChecked, Step, signed_labels

_READ_VALUES = 1 << 16  # get_items builds Python floats, 32 bytes each


class HnswlibEngine(SpotChecked):
    name = "hnswlib"
    description = "hnswlib index"
    read_cost = 5.0

    def __init__(self, index: Any) -> None:
        if not isinstance(index, hnswlib.Index):
            raise TypeError(f"index must be an hnswlib.Index, got {type(index).__name__}")
        if not index.M:  # most calls would crash
            raise ValueError("the hnswlib index is not initialised; call init_index or load_index")
        super().__init__(index, id(index))
        self.d = index.dim
        self.distance = Distance(SQUARED_L2 if index.space == "l2" else ONE_MINUS_PRODUCT)
        self._chunk = max(_READ_VALUES // max(self.d, 1), 1)

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        labels = np.sort(np.array(self.index.get_ids_list(), np.uint64))
        chunks = (labels[i : i + self._chunk] for i in range(0, len(labels), self._chunk))
        return signed_labels(
            np.concatenate([labels[:0], *map(self._live, chunks)]), self.name
        ), NO_MARKS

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

    def size(self) -> int:
        return self.index.element_count

    def beam(self) -> int:
        return self.index.ef

    def search(
        self, queries: np.ndarray, depth: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        try:
            labels, distances = self.index.knn_query(queries, depth, threads)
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

    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        rows = np.empty((len(labels), self.d), np.float32)
        try:
            for i in range(0, len(labels), self._chunk):
                rows[i : i + self._chunk] = self.index.get_items(labels[i : i + self._chunk])
        except RuntimeError as error:
            raise IndexChangedError from error
        return rows

    def add(self, rows: np.ndarray, ids: np.ndarray, threads: int) -> None:
        self.index.add_items(rows, ids, threads)

    def adding(self, rows: np.ndarray, ids: np.ndarray, marks: np.ndarray, threads: int) -> Step:
        index, labels = self.index, ids.tolist()

        def step() -> None:
            needed = index.element_count + len(ids)
            if needed > index.max_elements:  # hnswlib would insert some, then raise
                try:
                    index.resize_index(needed + needed // 8)
                except RuntimeError as error:
                    raise MemoryError(str(error)) from None
            try:
                _each(index.unmark_deleted, labels)
                self.add(rows, ids, threads)
            except BaseException:
                _each(index.mark_deleted, labels)
                raise

        return step

    def removing(self, labels: np.ndarray, marks: np.ndarray) -> Step:
        listed = labels.tolist()
        return lambda: _each(self.index.mark_deleted, listed)

    def emptied(self, room: int) -> Any:
        old, index = self.index, hnswlib.Index(self.index.space, self.d)
        index.init_index(max(room, 1), M=old.M, ef_construction=old.ef_construction)
        index.ef, index.num_threads = old.ef, old.num_threads
        return index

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


def _each(mark: Callable[[int], None], labels: list[int]) -> None:
    for label in labels:
        with contextlib.suppress(RuntimeError):  # it is unknown, or marked so already
            mark(label)
