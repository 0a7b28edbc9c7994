"""hnswlib indexes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import hnswlib
import numpy as np

from ..kernels.scoring import ONE_MINUS_PRODUCT, SQUARED_L2
from ..support.container import Writer
from .base import (
    NO_MARKS,
    CopyableGraph,
    Distance,
    IndexChangedError,
    Links,
    SpotChecked,
    Step,
    View,
    signed_labels,
)

_READ_VALUES = 1 << 16  # get_items builds Python floats, 32 bytes each


class _Copy:
    """The whole index, which is quicker to take than to read it once through get_items."""

    def __init__(self, index: Any) -> None:
        self._state = index.__getstate__()[0]
        self._nodes = _nodes(self._state)
        # A node is dead if it is marked deleted, or if its label has passed to another.
        nodes, labels = (self._state[f"label_lookup_{side}"] for side in ("internal", "external"))
        live = np.flatnonzero(self._nodes["flags"][nodes] & 1 == 0)
        live = live[labels[live].argsort()]
        self._by_label, self.labels = nodes[live], signed_labels(labels[live], "hnswlib")

    def read(self, labels: np.ndarray) -> np.ndarray:
        places = self.labels.searchsorted(labels)
        if (places == len(self.labels)).any() or (self.labels[places] != labels).any():
            raise IndexChangedError
        return self._nodes["vector"][self._by_label[places]]

    def graph(self) -> tuple[Links, np.ndarray, np.ndarray]:
        ids = np.full(len(self._nodes), -1)
        ids[self._by_label] = self.labels
        return _links(self._state, self._nodes), ids, self._nodes["vector"]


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
        self._copy: _Copy | None = None

    @contextlib.contextmanager
    def reading_all(self, may_copy: bool) -> Iterator[None]:
        try:
            self._copy = _Copy(self.index) if may_copy else None
            yield
        finally:
            self._copy = None

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        if self._copy is not None:
            return self._copy.labels.copy(), NO_MARKS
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
        if (copy := self._copy) is not None:
            return copy.read(labels)
        rows = np.empty((len(labels), self.d), np.float32)
        try:
            for i in range(0, len(labels), self._chunk):
                rows[i : i + self._chunk] = self.index.get_items(labels[i : i + self._chunk])
        except RuntimeError as error:
            raise IndexChangedError from error
        return rows

    def view(self, verify: bool = False) -> View | None:
        return CopyableGraph(self._copy_graph)

    def _copy_graph(self) -> tuple[Links, np.ndarray, np.ndarray]:
        copy, self._copy = self._copy or _Copy(self.index), None  # its last use
        return copy.graph()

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


def _link_list(most: int) -> list[Any]:
    return [("size", "u2"), ("flags", "u2"), ("links", "i4", (most,))]


def _nodes(state: dict[str, Any]) -> np.ndarray:
    """The lowest level, as hnswlib lays it out."""
    fields = [*_link_list(state["max_M0"]), ("vector", "f4", (state["dim"],)), ("label", "u8")]
    return np.frombuffer(state["data_level0"], fields, state["cur_element_count"])


def _links(state: dict[str, Any], nodes: np.ndarray) -> Links:
    """A node that is only on the lowest level gets no padding."""
    lowest, upper = state["max_M0"], state["max_M"]
    levels, top = state["element_levels"][: len(nodes)], max(state["max_level"], 0)
    level_starts = np.append(0, lowest + upper * np.arange(top + 1)).astype(np.int32)
    offsets = np.append(0, np.where(levels, level_starts[levels + 1], nodes["size"]).cumsum())
    neighbours = np.full(offsets[-1], -1, np.int32)

    owners = np.repeat(np.arange(len(nodes)), levels)
    heights = np.arange(len(owners)) - owners.searchsorted(owners) + 1
    above = np.frombuffer(state["link_lists"], _link_list(upper), len(owners))
    for starts, lists in (offsets[:-1], nodes), (offsets[owners] + level_starts[heights], above):
        ranks = np.arange(lists["links"].shape[1])
        for start in range(0, len(lists), 4096):
            part = slice(start, start + 4096)
            used = ranks < lists["size"][part, None]
            neighbours[(starts[part, None] + ranks)[used]] = lists["links"][part][used]
    entry = state["enterpoint_node"] if len(nodes) else -1
    return Links(neighbours, offsets, level_starts, entry, top)


def _each(mark: Callable[[int], None], labels: list[int]) -> None:
    for label in labels:
        with contextlib.suppress(RuntimeError):  # it is unknown, or marked so already
            mark(label)
