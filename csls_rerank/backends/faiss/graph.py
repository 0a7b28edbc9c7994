"""HNSW indexes: a graph over a table of codes."""

from __future__ import annotations

from typing import Any

import faiss
import numpy as np

from ..base import Links, View
from .flat import CodeTable
from .layers import memory, owns, reserve, type_name

_NODE_BYTES = 16  # more than the lock and the visited flags that an add makes for every node


class Graph(CodeTable):
    def __init__(self, index: Any) -> None:
        super().__init__(index, faiss.downcast_index(index.storage))
        self.graph = index.hnsw
        self._neighbours = self.graph.neighbors
        self._top = self.graph.entry_point, self.graph.max_level

    def stamp(self) -> object:
        size = self._neighbours.size()
        return super().stamp(), size, size and int(self._neighbours.data()), self.graph.entry_point

    def is_sound(self) -> bool:
        graph, count = self.graph, self.index.ntotal
        return (
            super().is_sound()
            and self.store.ntotal == graph.levels.size() == graph.offsets.size() - 1 == count
            and graph.offsets.at(count) <= self._neighbours.size()
            and (not count or 0 <= graph.entry_point < count)
        )

    def is_mapped(self) -> bool:
        return super().is_mapped() or not owns(self._neighbours)

    def parameters(self, depth: int) -> Any:
        """FAISS does not widen its beam to k, and new parameters replace every setting."""
        parameters = faiss.SearchParametersHNSW()
        parameters.efSearch = max(self.graph.efSearch, depth)
        parameters.check_relative_distance = self.graph.check_relative_distance
        if hasattr(self.graph, "search_bounded_queue"):
            parameters.bounded_queue = self.graph.search_bounded_queue
        return parameters

    def view(self, verify: bool) -> View | None:
        """None if the graph is not laid out as the walk expects."""
        graph, count = self.graph, self.index.ntotal
        kinds = (
            type_name(part).replace("Vector", "") for part in (self._neighbours, graph.offsets)
        )
        if not (next(kinds).endswith("Int32") and next(kinds).endswith("UInt64")):
            return None
        links = Links(
            memory(self._neighbours.data(), self._neighbours.size(), np.int32),
            memory(graph.offsets.data(), count + 1, np.int64),
            faiss.vector_to_array(graph.cum_nneighbor_per_level),
            graph.entry_point,
            graph.max_level,
        )
        if not verify or not count:
            return links
        levels, starts = faiss.vector_to_array(graph.levels), links.level_starts
        expected = (
            0 <= links.top_level < len(starts) - 1
            and starts[0] == links.offsets[0] == 0
            and (np.diff(starts) > 0).all()
            and 1 <= levels.min() <= levels.max() < len(starts)
            and np.array_equal(np.diff(links.offsets), starts[levels])
            and links.offsets[-1] == len(links.neighbours)
        )
        return links if expected else None

    def make_room(self, marks: np.ndarray) -> None:
        super().make_room(marks)
        graph, count = self.graph, len(marks)
        self._top = graph.entry_point, graph.max_level
        reserve(graph.levels, count)
        reserve(graph.offsets, count)
        reserve(self._neighbours, (count + 8) * graph.nb_neighbors(0) * 5 // 4)
        # FAISS allocates these on its threads, where running out would abort the process.
        np.empty((self.index.ntotal + count) * _NODE_BYTES, np.uint8)

    def take_back(self, count: int, labels: np.ndarray) -> None:
        super().take_back(count, labels)
        graph, self.index.ntotal = self.graph, count
        graph.levels.resize(count)
        graph.offsets.resize(count + 1)
        self._neighbours.resize(graph.offsets.at(count))
        graph.entry_point, graph.max_level = self._top
        links = memory(self._neighbours.data(), self._neighbours.size(), np.int32)
        if links.max(initial=-1) >= count:  # -1 would cut a list short; a link to itself is idle
            places = np.flatnonzero(links >= count)
            offsets = memory(graph.offsets.data(), count + 1, np.int64)
            links[places] = np.searchsorted(offsets, places, side="right") - 1
