"""Indexes that are one table of codes: Flat, SQ, PQ, RaBitQ and their FastScan forms."""

from __future__ import annotations

from typing import Any

import faiss
import numpy as np
import xxhash

from ...support.arrays import block_ranges
from ..base import NO_MARKS, FlatRows, Step, View
from .layers import FLAT, memory, owns, reserve, type_name
from .part import Part, wipe_vacated_lanes

_STAMPED_ROWS, _STAMPED_BYTES = 9, 256  # what the stamp looks at


def _hashes(rows: np.ndarray) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(row) & 0xFFFFFFFF for row in rows], np.uint32)


class CodeTable(Part):
    """A vector's mark is a hash of its code, by which it is found after it has moved."""

    def __init__(self, index: Any, store: Any) -> None:
        super().__init__(index, store)
        self._codes = store.codes
        self._stamped: tuple[object, np.ndarray] = (None, NO_MARKS)

    def _table(self) -> np.ndarray:
        count, width = self.store.ntotal, self.store.code_size
        return memory(self._codes.data(), count * width, np.uint8).reshape(count, width)

    def stamp(self) -> object:
        count = self.store.ntotal
        if not count:
            return 0
        layout = count, int(self._codes.data())
        known, sample = self._stamped
        if layout != known:
            table = self._table()
            # From the end, where an add lands, and by an odd step, which interleaving cannot dodge.
            step, width = len(table) // _STAMPED_ROWS | 1, max(table.shape[1] // 8, _STAMPED_BYTES)
            sample = table[::-step, :width]
            sample = sample.view(f"V{sample.shape[1]}")[:, 0]  # copies sooner
            self._stamped = layout, sample
        return layout, sample.tobytes()

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.store.ntotal), _hashes(self._table())

    def is_sound(self) -> bool:
        return self._codes.size() == self.store.ntotal * self.store.code_size

    def is_mapped(self) -> bool:
        return not owns(self._codes)

    def rows(self) -> np.ndarray | None:
        return self._table().view(np.float32) if type_name(self.store) in FLAT else None

    def view(self, verify: bool) -> View | None:
        return FlatRows()

    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        rows = self.rows()
        return self.store.reconstruct_batch(labels) if rows is None else rows.take(labels, axis=0)

    def marks_for(self, rows: np.ndarray) -> np.ndarray:
        return _hashes(self.store.sa_encode(rows))

    def parameters(self, depth: int) -> Any:
        if getattr(self.index, "search_type", 0) != faiss.IndexPQ.ST_PQ:
            raise ValueError(
                "this IndexPQ searches by Hamming or symmetric distances, which are not cosines; "
                "set index.search_type = faiss.IndexPQ.ST_PQ"
            )

    def make_room(self, marks: np.ndarray) -> None:
        reserve(self._codes, len(marks) * self.store.code_size)

    def take_back(self, count: int, labels: np.ndarray) -> None:
        self.store.ntotal = count
        self._codes.resize(count * self.store.code_size)

    def removing(self, outermost: Any, ids: np.ndarray, marks: np.ndarray) -> Step:
        selector = faiss.IDSelectorBatch(ids)
        return lambda: outermost.remove_ids(selector)

    def hash_into(self, digest: Any) -> None:
        digest.update(self._table().reshape(-1).data)


class BlockTable(CodeTable):
    """FastScan interleaves the codes of 32 vectors, so a mark is a hash of the decoded row."""

    def _table(self) -> np.ndarray:
        """A row for each block."""
        blocks = -(-self.store.ntotal // self.store.bbs)
        return memory(self._codes.data(), self._codes.size(), np.uint8).reshape(blocks or 1, -1)

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        labels = np.arange(self.store.ntotal)
        marks = np.empty(len(labels), np.uint32)
        for start, stop in block_ranges(len(labels), self.store.d):
            marks[start:stop] = _hashes(self.store.reconstruct_batch(labels[start:stop]))
        return labels, marks

    def is_sound(self) -> bool:
        return True

    def round_trip(self, rows: np.ndarray) -> np.ndarray:
        if pq := getattr(self.store, "pq", None):  # older FAISS has no sa_encode for these
            return pq.decode(pq.compute_codes(rows))
        return super().round_trip(rows)

    def marks_for(self, rows: np.ndarray) -> np.ndarray:
        return _hashes(self.round_trip(rows))

    def make_room(self, marks: np.ndarray) -> None:
        wipe_vacated_lanes(self.store, [(self._codes.data(), self.store.ntotal)])

    def take_back(self, count: int, labels: np.ndarray) -> None:
        if self.store.ntotal > count:
            self.store.remove_ids(faiss.IDSelectorRange(count, self.store.ntotal))

    def removing(self, outermost: Any, ids: np.ndarray, marks: np.ndarray) -> Step:
        remove = super().removing(outermost, ids, marks)

        def step() -> None:
            remove()
            self.make_room(marks)

        return step

    def hash_into(self, digest: Any) -> None:
        digest.update(self.survey()[1].data)
