"""What the families of FAISS index have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import faiss
import numpy as np

from ..base import Fidelity, Step, View
from .layers import FLAT, memory, type_name

# These decode to vectors that are unlike what their distances estimate.
_ESTIMATING = {getattr(faiss.ScalarQuantizer, name)
    for name in dir(faiss.ScalarQuantizer)
    if name.startswith("QT_") and name.endswith(("tq", "tqmse", "eden"))
}  # fmt: skip


class Part(ABC):
    """An index with no id map, transform or refinement. `store` is what holds its codes."""

    def __init__(self, index: Any, store: Any) -> None:
        self.index, self.store = index, store
        self.estimates = hasattr(store, "rabitq") or (
            hasattr(store, "sq") and store.sq.qtype in _ESTIMATING
        )

    def fidelity(self) -> Fidelity:
        store = self.store
        if type_name(store) in {*FLAT, "IndexIVFFlat"}:
            return Fidelity.EXACT
        # FAISS decodes only the sign bit of RaBitQ, and not even that from FastScan's lists.
        bits = getattr(getattr(store, "rabitq", None), "nb_bits", 1)
        if bits > 1 or type_name(store) == "IndexIVFRaBitQFastScan":
            return Fidelity.NONE
        return Fidelity.APPROXIMATE

    @abstractmethod
    def stamp(self) -> object: ...

    @abstractmethod
    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        """Its labels, and their marks."""

    @abstractmethod
    def is_sound(self) -> bool:
        """Whether FAISS could load it again."""

    @abstractmethod
    def is_mapped(self) -> bool: ...

    @abstractmethod
    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def marks_for(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def make_room(self, marks: np.ndarray) -> None:
        """Before an add, so that it runs out of memory while nothing has changed."""

    @abstractmethod
    def take_back(self, count: int, labels: np.ndarray) -> None:
        """Returns to the `count` vectors that it held before a failed add of `labels`."""

    @abstractmethod
    def hash_into(self, digest: Any) -> None: ...

    def removing(self, outermost: Any, ids: np.ndarray, marks: np.ndarray) -> Step:
        raise NotImplementedError

    def parameters(self, depth: int) -> Any:
        """For a search. Without any, the user's own settings apply."""
        return None

    def rows(self) -> np.ndarray | None:
        return None

    def view(self, verify: bool) -> View | None:
        return None

    def round_trip(self, rows: np.ndarray) -> np.ndarray:
        return self.store.sa_decode(self.store.sa_encode(rows))


def wipe_vacated_lanes(store: Any, tables: Iterable[tuple[Any, int]]) -> None:
    """FastScan packs codes in blocks. Removal leaves old bits in the last block of each table
    (its address and count), and the next add would merge them into its own codes."""
    packer, pointer = store.get_CodePacker(), faiss.swig_ptr
    ones = np.full(packer.code_size, 0xFF, np.uint8)
    masks = np.zeros((packer.nvec, packer.block_size), np.uint8)  # by lanes in use
    pack = getattr(packer, "pack_1_c", packer.pack_1)
    for lanes in range(1, packer.nvec):
        masks[lanes] = masks[lanes - 1]
        pack(pointer(ones), lanes - 1, pointer(masks[lanes]))
    for codes, count in tables:
        blocks, lanes = divmod(count, packer.nvec)
        if lanes:
            last = memory(int(codes) + blocks * packer.block_size, packer.block_size, np.uint8)
            last &= masks[lanes]
