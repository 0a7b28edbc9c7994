"""IVF indexes: a list of labels and codes for each centroid."""

from __future__ import annotations

from typing import Any

import faiss
import numpy as np

from ..base import Fidelity, IndexChangedError, InvertedLists, Step
from .directory import Directory
from .layers import call, memory, owns, type_name
from .part import Part, wipe_vacated_lanes

_MOST_LISTS_STAMPED = 2048  # keeps the stamp's time bounded
_REMOVED_FROM_LISTS = 4000  # entries that FAISS looks through while we remove one
_STAMPED = 3  # lists whose first code it looks at


class InvertedFile(Part):
    """A vector's mark is the number of its list."""

    def __init__(self, index: Any) -> None:
        super().__init__(index, index)
        self._lists, self._direct_map = index.invlists, index.direct_map
        self._kind = type(faiss.downcast_InvertedLists(self._lists))
        self._in_blocks = self._kind is faiss.BlockInvertedLists
        if type_name(index) == "IndexIVFPQFastScan" and getattr(index, "fine_quantizer", 0) is None:
            index.fine_quantizer = index.pq  # lost on reload; reading would crash
        by_size = sorted(range(index.nlist), key=self._lists.list_size)
        self._stamped = by_size[-_STAMPED:]

    def has_fixed_positions(self) -> bool:
        """An array direct map ties ids to positions, and forbids deletes and chosen ids."""
        return self._direct_map.type == faiss.DirectMap.Array

    def fidelity(self) -> Fidelity:
        if self._in_blocks and faiss.__version__.startswith("1.9."):  # it aborts on reading them
            return Fidelity.NONE
        return super().fidelity()

    def aborts_on_removal(self) -> bool:
        """As FastScan's lists do in FAISS 1.8, where a failed add could not be undone either."""
        return self._in_blocks and not hasattr(self._kind, "remove_ids")

    def is_on_disk(self) -> bool:
        return self._kind not in (faiss.ArrayInvertedLists, faiss.BlockInvertedLists)

    def is_mapped(self) -> bool:
        if self._kind is not faiss.ArrayInvertedLists:
            return self.is_on_disk()
        codes = faiss.downcast_InvertedLists(self._lists).codes
        return not all(owns(codes.at(number)) for number in range(self.index.nlist))

    def _labels(self, number: int) -> np.ndarray:
        return memory(self._lists.get_ids(number), self._lists.list_size(number), np.int64)

    def _codes(self, number: int) -> np.ndarray:
        lists, count = self._lists, self._lists.list_size(number)
        size = count * self.index.code_size
        if self._in_blocks:
            blocks = faiss.downcast_InvertedLists(lists)
            size = -(-count // blocks.n_per_block) * blocks.block_size
        return memory(lists.get_codes(number), size, np.uint8)

    def view(self, verify: bool) -> InvertedLists | None:
        if type_name(self.index) != "IndexIVFFlat" or self.is_on_disk():
            return None
        locate = Directory(self._lists).locate
        return InvertedLists(self.index.nlist, self._choose, locate, self._entries)

    def _choose(self, queries: np.ndarray, count: int) -> np.ndarray:
        return call(1, self.index.quantizer.search, queries, count)[1]

    def _entries(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        return self._labels(number), self._codes(number).view(np.float32).reshape(-1, self.index.d)

    def stamp(self) -> object:
        lists, count = self._lists, self.index.ntotal
        if int(self.index.invlists.this) != int(lists.this):  # replaced, and so perhaps freed
            return None
        marks = [count, self.has_fixed_positions()]
        if count and self.index.nlist <= _MOST_LISTS_STAMPED:
            marks.append(lists.imbalance_factor())
        width = self.index.code_size
        for number in self._stamped:
            if lists.list_size(number):
                marks.append(faiss.rev_swig_ptr(lists.get_codes(number), width).tobytes())
        return marks

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        lists = [self._labels(number) for number in range(self.index.nlist)]
        numbers = np.arange(len(lists), dtype=np.uint32)
        return np.concatenate(lists), numbers.repeat(list(map(len, lists)))

    def is_sound(self) -> bool:
        if (held := self._lists.compute_ntotal()) != self.index.ntotal:
            raise ValueError(
                f"the FAISS {type_name(self.index)} counts {self.index.ntotal} vectors but holds "
                f"{held}, as happens when NaN vectors are added; rebuild it without them"
            )
        return True

    def _offsets(self, number: int, labels: np.ndarray) -> np.ndarray:
        held = self._labels(number)
        if len(held):
            offsets = np.minimum(held.searchsorted(labels), len(held) - 1)  # most lists ascend
            if (held[offsets] == labels).all():
                return offsets
            order = held.argsort()
            offsets = order[np.minimum(held.searchsorted(labels, sorter=order), len(held) - 1)]
            if (held[offsets] == labels).all():
                return offsets
        raise IndexChangedError

    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        try:
            return self._read(labels, marks)
        except IndexChangedError:  # a tie between centroids may have gone the other way
            held, numbers = self.survey()
            order = held.argsort()
            places = held.searchsorted(labels, sorter=order)
            return self._read(labels, np.append(numbers[order], 0)[places])

    def _read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        index, by_list = self.index, marks.argsort(kind="stable")
        groups = np.split(by_list, np.flatnonzero(np.diff(marks[by_list])) + 1)
        if self._in_blocks:
            rows = np.empty((len(labels), index.d), np.float32)
            for group in groups:
                number = int(marks[group[0]])
                for row, offset in zip(group, self._offsets(number, labels[group]), strict=True):
                    index.reconstruct_from_offset(number, int(offset), faiss.swig_ptr(rows[row]))
            return rows
        codes = np.empty((len(labels), index.code_size), np.uint8)
        for group in groups:
            number = int(marks[group[0]])
            offsets = self._offsets(number, labels[group])
            codes[group] = self._codes(number).reshape(-1, index.code_size)[offsets]
        if type_name(index) == "IndexIVFFlat":
            return codes.view(np.float32)
        numbers = marks.astype("<u8")[:, None].view(np.uint8)[:, : index.coarse_code_size()]
        return index.sa_decode(np.hstack([numbers, codes]))

    def marks_for(self, rows: np.ndarray) -> np.ndarray:
        return self.index.quantizer.assign(rows, 1)[:, 0].clip(min=0).astype(np.uint32)

    def _wipe(self, numbers: list[int]) -> None:
        lists = self._lists
        wipe_vacated_lanes(self.index, ((lists.get_codes(i), lists.list_size(i)) for i in numbers))

    def make_room(self, marks: np.ndarray) -> None:
        """FAISS grows the lists on its threads, where running out would abort the process."""
        counts = np.bincount(marks)
        numbers = np.flatnonzero(counts).tolist()
        if self._in_blocks:
            return self._wipe(numbers)
        for number in numbers:
            size = self._lists.list_size(number)
            try:
                self._lists.resize(number, size + int(counts[number]))
            finally:
                self._lists.resize(number, size)

    def _remove_unmapped(self, labels: np.ndarray) -> None:
        """A direct map refuses batches and may lack rows, so it is made anew."""
        kind = self._direct_map.type
        self.index.set_direct_map_type(faiss.DirectMap.NoMap)
        self.index.remove_ids(faiss.IDSelectorBatch(labels))
        self.index.ntotal = self._lists.compute_ntotal()
        self.index.set_direct_map_type(kind)

    def take_back(self, count: int, labels: np.ndarray) -> None:
        if self._lists.compute_ntotal() > count:
            self._remove_unmapped(labels)
        self.index.ntotal = count

    def _removing_few(self, ids: np.ndarray, marks: np.ndarray) -> Step | None:
        """From their own lists, where FAISS would look through all. None if one is elsewhere."""
        lists, places = self._lists, []
        for label, number in zip(ids.tolist(), marks.tolist(), strict=True):
            offsets = np.flatnonzero(self._labels(number) == label)
            if len(offsets) != 1:
                return None
            places.append((number, int(offsets[0])))
        places.sort(reverse=True)

        def step() -> None:
            for number, offset in places:
                last = lists.list_size(number) - 1
                if offset < last:
                    label, code = (
                        lists.get_single_id(number, last),
                        lists.get_single_code(number, last),
                    )
                    lists.update_entry(number, offset, label, code)
                lists.resize(number, last)
                self.index.ntotal -= 1

        return step

    def removing(self, outermost: Any, ids: np.ndarray, marks: np.ndarray) -> Step:
        plain = self._direct_map.type == faiss.DirectMap.NoMap and not self._in_blocks
        few = plain and len(ids) * _REMOVED_FROM_LISTS <= self.index.ntotal
        if few and (quick := self._removing_few(ids, marks)):
            return quick
        hashed = self._direct_map.type == faiss.DirectMap.Hashtable
        selector = (faiss.IDSelectorArray if hashed else faiss.IDSelectorBatch)(ids)
        numbers = np.unique(marks).tolist() if self._in_blocks else []

        def step() -> None:
            if (hashed and self._in_blocks) or outermost.remove_ids(selector) < len(ids):
                self._remove_unmapped(ids)
            if numbers:
                self._wipe(numbers)

        return step

    def hash_into(self, digest: Any) -> None:
        for number in range(self.index.nlist):
            digest.update(self._labels(number).data)
            digest.update(self._codes(number).data)
