"""What the wrapper needs from an engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from ..support.arrays import block_ranges

if TYPE_CHECKING:
    from ..support.container import Writer

Reader = Callable[[np.ndarray], np.ndarray]


class IndexChangedError(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "the engine's index was changed directly, so the penalties no longer match it; "
            "call refit() to take the change in"
        )


class Removal(Enum):
    TOMBSTONE = auto()  # the engine keeps the vector, and we hide it
    SHIFT = auto()  # the engine deletes it, and later positions move down
    BY_ID = auto()  # the engine deletes it, and no other label changes


class Links(NamedTuple):
    """An HNSW graph in FAISS's layout; the first fields of `kernels.walk.Graph`."""

    neighbours: np.ndarray
    offsets: np.ndarray
    level_starts: np.ndarray
    entry: int
    top_level: int


class Engine(ABC):
    """A label is what the engine's search returns: an id if `keyed`, else a position."""

    name: str
    description: str  # for messages
    index: Any
    d: int  # 0 if the engine does not say
    form: int  # what its distances are; see kernels.scoring
    removal: Removal
    keyed = True
    stores_ids = True
    normalises = False  # its distances are cosines, whatever the stored lengths
    estimates = False  # its distances estimate those to the vectors it was given
    exact = True  # it gives back the vectors it was given
    readable = True  # it gives back at least an approximation
    originals_reason: str | None = None  # why `vectors=` is required
    read_only_reason: str | None = None
    median_lengths = (0.9, 1.1)  # what approximations of unit vectors may measure
    partial = False  # it probes only some of the vectors, so rows may be short by design
    scans = False  # it is a plain table of `float_view()`
    selects = False  # it has `search_among`
    read_cost = 0.2  # of reading a vector, against one unit of search depth

    @abstractmethod
    def ids(self) -> np.ndarray:
        """Of the vectors held, in position order if not `keyed`."""

    @abstractmethod
    def stamp(self) -> object:
        """Differs after a direct change, as far as constant time can tell."""

    @abstractmethod
    def search(
        self, queries: np.ndarray, depth: int, threads: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """New float32 distances and int64 labels: C-ordered (queries, depth), padded with -1."""

    @abstractmethod
    def save(self, writer: Writer) -> dict[str, Any]:
        """Writes sections, and returns the settings that `load` needs."""

    @staticmethod
    @abstractmethod
    def load(sections: Mapping[str, np.ndarray], settings: dict[str, Any]) -> Any:
        """The engine's own index."""

    def reader(self) -> Reader:
        """From labels to float32 rows, valid until the index changes."""
        raise NotImplementedError

    def as_stored(self, units: np.ndarray) -> np.ndarray:
        """What `reader` would give for these vectors once added."""
        return units

    def add(self, units: np.ndarray, ids: np.ndarray, threads: int | None) -> None:
        raise NotImplementedError

    def remove(self, labels: np.ndarray) -> None:
        raise NotImplementedError

    def search_among(
        self, queries: np.ndarray, depth: int, threads: int | None, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `search`, over every one of these labels and no other."""
        raise NotImplementedError

    def first_unused_id(self) -> int:
        """Above the ids of deleted vectors, if the engine remembers those."""
        return 0

    def beam(self) -> int:
        """The user's own beam width, on a graph."""
        return 0

    def reach(self) -> float:
        """Grows with the user's settings that widen a partial search."""
        return 0

    def float_view(self) -> np.ndarray | None:
        """The engine's own float32 rows by position. It dangles once the stamp differs."""
        return None

    def links(self, verify: bool) -> Links | None:
        """The graph over `float_view()`, if we can walk it. It dangles likewise."""
        return None

    def digests(self, first: int) -> np.ndarray:
        """A uint32 for each position from `first`, to recognise a row after it has moved."""
        return np.zeros(len(self.ids()) - first, np.uint32)

    def fingerprint(self) -> str:
        """Of ids and contents, unchanged by the engine's own save and load."""
        ids, read, digest = np.sort(self.ids()), self.reader(), xxhash.xxh3_128()
        for start, stop in block_ranges(len(ids), self.d):
            digest.update(ids[start:stop].data)
            digest.update(read(ids[start:stop]).data)
        return digest.hexdigest()


def signed_labels(labels: Any, engine: str) -> np.ndarray:
    unsigned = np.asarray(labels, np.uint64)
    if len(unsigned) and unsigned.max() > np.iinfo(np.int64).max:
        raise ValueError(
            f"the {engine} index holds label {unsigned.max()}, which is negative or too large "
            "for an int64 id; relabel it"
        )
    return unsigned.astype(np.int64)
