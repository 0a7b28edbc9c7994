"""Where an IVF index keeps each of its lists just now."""

from __future__ import annotations

from typing import Any

import faiss
import numpy as np

from .layers import memory


class Directory:
    """Asking FAISS takes over a microsecond a list, so answers are kept.

    A list is two C++ vectors, each a small header with its address and size. An answer is used
    only while both headers hold the bytes that they held when it was given, so it never dangles.
    """

    def __init__(self, lists: Any) -> None:
        self._lists = lists = faiss.downcast_InvertedLists(lists)
        # The headers lie in two more vectors, whose own first words say where they start and end.
        tables = (getattr(table, "this", table) for table in (lists.ids, lists.codes))
        self._tables = [memory(table, 2, np.int64) for table in tables]
        sizes = [(end - start) / lists.nlist for start, end in map(np.ndarray.tolist, self._tables)]
        self._readable = all(size in range(24, 129, 8) for size in sizes)
        self._known: tuple[bytes, list[np.ndarray], list[np.ndarray], np.ndarray] | None = None

    def _ask(self, number: int) -> tuple[int, int, int]:
        lists = self._lists
        labels, codes = lists.get_ids(number), lists.get_codes(number)
        return lists.list_size(number), int(labels or 0), int(codes or 0)

    def _headers(self, table: np.ndarray) -> np.ndarray:
        start, end = table.tolist()
        return memory(start, (end - start) // 8, np.int64).reshape(self._lists.nlist, -1)

    def locate(self, numbers: np.ndarray) -> np.ndarray:
        """For each list: its size, and the addresses of its labels and of its codes."""
        if not self._readable:
            return np.array(list(map(self._ask, numbers.tolist())), np.int64).reshape(-1, 3)
        tables, known = self._tables[0].tobytes() + self._tables[1].tobytes(), self._known
        if known is None or known[0] != tables:
            headers = list(map(self._headers, self._tables))
            unseen = [np.full_like(each, -1) for each in headers]
            known = self._known = tables, headers, unseen, np.empty((len(unseen[0]), 3), np.int64)
        _, headers, seen, places = known
        now = [each.take(numbers, 0) for each in headers]
        then = [each.take(numbers, 0) for each in seen]
        if now[0].tobytes() != then[0].tobytes() or now[1].tobytes() != then[1].tobytes():
            for number in numbers[(np.hstack(now) != np.hstack(then)).any(axis=1)].tolist():
                places[number] = self._ask(number)
            seen[0][numbers], seen[1][numbers] = now
        return places.take(numbers, 0)
