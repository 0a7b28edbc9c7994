"""What the wrapper needs from an engine."""

from __future__ import annotations

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from ..support.arrays import block_ranges
from ..support.container import Writer
from ..support.locks import ReadWriteLock

Step = Callable[[], None]
NO_MARKS = np.empty(0, np.uint32)


class IndexChangedError(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "the engine's index was changed directly or through another wrapper, so the penalties "
            "no longer match it; call refit() to take the change in"
        )


class Labels(Enum):
    """What an engine's search returns."""

    IDS = auto()
    POSITIONS = auto()  # which a removal moves down
    MAPPED = auto()  # positions too, and the engine keeps an id for each


class Fidelity(Enum):
    """How well an engine gives its vectors back."""

    EXACT = auto()
    APPROXIMATE = auto()
    NONE = auto()


class Distance(NamedTuple):
    """How an engine's distance becomes a cosine."""

    form: int  # see kernels.scoring
    # It is to the stored row, and so depends on that row's length. Otherwise it is to the vector
    # that was given, which the engine estimates.
    to_stored: bool = True
    normalises: bool = False  # it is a cosine, whatever the lengths


class FlatRows(NamedTuple):
    """The view of an engine that is nothing but its `rows()`."""


class Links(NamedTuple):
    """The view of an HNSW graph, in FAISS's layout."""

    neighbours: np.ndarray
    offsets: np.ndarray
    level_starts: np.ndarray
    entry: int
    top_level: int


class CopyableGraph(NamedTuple):
    """The view of an HNSW graph that can only be copied out whole."""

    copy: Callable[[], tuple[Links, np.ndarray, np.ndarray]]  # and each node's id or -1, and row


class InvertedLists(NamedTuple):
    """The view of float32 vectors in lists. Any change may move a list, so ask at each call."""

    lists: int
    choose: Callable[[np.ndarray, int], np.ndarray]  # each query's nearest lists, padded with -1
    locate: Callable[[np.ndarray], np.ndarray]  # of each: size, addresses of labels and vectors
    entries: Callable[[int], tuple[np.ndarray, np.ndarray]]  # one list's labels and vectors


View = FlatRows | Links | CopyableGraph | InvertedLists


@dataclass
class Shared:
    """What all wrappers of one engine have in common."""

    lock: ReadWriteLock = field(default_factory=ReadWriteLock)
    changes: int = 0


_SHARED: WeakValueDictionary[int, Shared] = WeakValueDictionary()
_sharing = threading.RLock()


class Engine(ABC):
    """Views and rows are the engine's own memory, and dangle once `check` would raise."""

    name: str
    description: str  # for messages
    d: int  # 0 if the engine does not say
    distance: Distance
    labels = Labels.IDS
    fidelity = Fidelity.EXACT
    hashes = False  # whether a mark tells one vector from another
    read_only: str | None = None  # the reason
    read_cost = 0.2  # of reading a vector, against one unit of search depth

    def __init__(self, index: Any, identity: int) -> None:
        self.index, self._identity = index, identity
        with _sharing:
            self.shared = _SHARED.setdefault(identity, Shared())
        self._changes = -1
        self._stamp: object = None

    def share(self, shared: Shared) -> None:
        """For a new engine that takes another's place, under its lock."""
        self.shared = _SHARED[self._identity] = shared

    def watch(self, ids: np.ndarray, alive: np.ndarray) -> None:
        """Takes the engine as it now is, holding these ids, for the one that `check` expects."""
        self._changes, self._stamp = self.shared.changes, self.stamp()

    def check(self) -> None:
        if self.shared.changes != self._changes or self.stamp() != self._stamp:
            raise IndexChangedError

    @abstractmethod
    def stamp(self) -> object:
        """Differs after a direct change, as far as constant time can tell."""

    @abstractmethod
    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids, by position where labels are positions, and each vector's mark or NO_MARKS.

        A mark is a uint32 by which the engine knows a vector again.
        """

    @abstractmethod
    def size(self) -> int:
        """How many vectors take up room in it."""

    @abstractmethod
    def search(
        self, queries: np.ndarray, depth: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """New float32 distances and int64 labels: C-ordered (queries, depth), padded with -1."""

    @abstractmethod
    def save(self, writer: Writer) -> dict[str, Any]:
        """Writes sections, and returns the settings that `load` needs."""

    @staticmethod
    @abstractmethod
    def load(sections: Mapping[str, np.ndarray], settings: dict[str, Any]) -> Any:
        """The engine's own index."""

    def read(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """Float32 rows, unless the fidelity is NONE."""
        raise NotImplementedError

    def reading_all(self, may_copy: bool) -> AbstractContextManager[None]:
        """Within it the engine does not change, and is read through several times."""
        return nullcontext()

    def preview(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What `read` would give for these vectors once added, and their marks."""
        return rows, NO_MARKS

    def add(self, rows: np.ndarray, ids: np.ndarray, threads: int) -> None:
        raise NotImplementedError

    def adding(self, rows: np.ndarray, ids: np.ndarray, marks: np.ndarray, threads: int) -> Step:
        """A step that adds them all. After any error but IndexChangedError, it has added none."""
        raise NotImplementedError

    def deletes(self) -> bool:
        """Whether it has `removing`. If not, the wrapper hides what is removed."""
        return self.read_only is None

    def removing(self, labels: np.ndarray, marks: np.ndarray) -> Step:
        raise NotImplementedError

    def emptied(self, room: int) -> Any:
        """A new index with the same settings and no vectors."""
        raise NotImplementedError

    def rows(self) -> np.ndarray | None:
        """The float32 vectors by position, if they can be read in place."""
        return None

    def view(self, verify: bool = False) -> View | None:
        """Its structure, if we can search that ourselves."""
        return None

    def beam(self) -> int:
        """The user's own beam width, on a graph."""
        return 0

    def probes(self) -> int | None:
        """If it looks at only some of its lists, so that rows may be short: how many."""
        return None

    def first_unused_id(self) -> int:
        """Above the ids of deleted vectors, if the engine remembers those."""
        return 0

    def fingerprint(self) -> str:
        """Of ids and contents, unchanged by the engine's own save and load."""
        ids, digest = np.sort(self.survey()[0]), xxhash.xxh3_128()
        for start, stop in block_ranges(len(ids), self.d):
            digest.update(ids[start:stop].data)
            digest.update(self.read(ids[start:stop], NO_MARKS).data)
        return digest.hexdigest()


class SpotChecked(Engine):
    """An engine whose vectors are slow to read, so that its stamp looks at only a few.

    A rewrite takes longer than `_SECONDS`, so calls closer together than that share one look.
    """

    _SECONDS = 0.002
    _spots, _seen, _looked = np.empty(0, np.int64), b"", -math.inf

    def watch(self, ids: np.ndarray, alive: np.ndarray) -> None:
        step = 1 << len(ids).bit_length() >> 4 or 1  # so that most changes keep the same spots
        spots = ids[::step][alive[::step]][::3]
        if spots.tobytes() != self._spots.tobytes():
            self._spots, self._looked = spots, -math.inf
        super().watch(ids, alive)

    def stamp(self) -> object:
        if time.monotonic() > self._looked + self._SECONDS:
            try:
                self._seen = self.read(self._spots, NO_MARKS).tobytes()
            except IndexChangedError:
                self._seen = b""
            self._looked = time.monotonic()
        return self.size(), self._seen


def signed_labels(labels: Any, engine: str) -> np.ndarray:
    unsigned = np.asarray(labels, np.uint64)
    if len(unsigned) and unsigned.max() > np.iinfo(np.int64).max:
        raise ValueError(
            f"the {engine} index holds label {unsigned.max()}, which is negative or too large "
            "for an int64 id; relabel it"
        )
    return unsigned.astype(np.int64)
