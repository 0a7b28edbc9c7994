"""CSLSIndex: the public face of a fitted index, with its input checks and locking."""

from __future__ import annotations

import io
import os
import threading
from typing import Any

import numpy as np

from ..backends import adapt
from ..backends.building import build_engine_index
from ..catalog.stocktaking import take_stock
from ..correction.methods import DEFAULT_METHOD, Method, as_method
from ..correction.reference import as_reference, is_self
from ..exact.results import SearchResult, padded_result
from ..inputs import (
    as_count,
    as_distinct_ids,
    as_ids,
    as_integers,
    as_matrix,
    as_threads,
    check_result_size,
    check_shape,
    unit_vectors,
)
from ..search.base import Request
from ..support import container as storage
from ..support.locks import ReadWriteLock
from . import files as persistence
from .state import Options, State


class CSLSIndex:
    """Searches an existing index by cosine less a penalty for each stored vector.

    Args:
        index: a FAISS, hnswlib, usearch or ScaNN index. Wrapping and searching never change it.
        reference: a sample of queries, or "self" for the stored vectors.
        method: how penalties are computed.
        vectors: the originals, for an index that cannot give them back exactly. They are kept
            by reference, not copied, and a memory map works.
        ids: the id of each row of `vectors`, if they are not in the index's own order.
        low_memory: keep no int8 copy of the vectors.
        threads: how many to use; all cores by default.
        progress: show a bar; by default, for long work on a terminal or in a notebook.
        client: a Dask client to fit on.
    """

    def __init__(
        self,
        index: Any,
        reference: Any,
        *,
        method: Method = DEFAULT_METHOD,
        vectors: Any = None,
        ids: Any = None,
        low_memory: bool = False,
        threads: int | None = None,
        progress: bool | None = None,
        client: Any = None,
    ) -> None:
        method = as_method(method)
        options = Options(
            bool(low_memory), threads if threads is None else as_threads(threads), progress
        )
        contents = take_stock(adapt(index), vectors, ids)
        check_shape((1, contents.d), "index", None)
        queries = as_reference(reference, contents.d)
        self._adopt(State.fitted(contents, queries, method, options, client))

    def _adopt(self, state: State) -> None:
        self._state = state
        self._lock = ReadWriteLock()
        self._changing = threading.Lock()  # one change or save at a time, beside searches

    @classmethod
    def build(
        cls, vectors: Any, reference: Any, *, kind: str = "flat", ids: Any = None, **options: Any
    ) -> CSLSIndex:
        """Makes the index too. `kind` is "flat", "hnsw", "hnswlib" or a FAISS factory string.

        The vectors need not be normalised. `options` are those of the constructor.
        """
        matrix = as_matrix(vectors, "vectors")
        check_shape((1, matrix.shape[1]), "vectors", None)
        ids = None if ids is None else as_distinct_ids(ids, "ids", len(matrix))
        as_method(options.get("method", DEFAULT_METHOD))
        if not is_self(reference):
            as_matrix(reference, "reference", matrix.shape[1])
        index = build_engine_index(matrix, ids, kind, as_threads(options.get("threads")))
        engine = adapt(index)
        if engine.exact:
            return cls(index, reference, **options)
        # The caller has not lent us the array, so only a file may stand in for a copy.
        kept = (
            matrix
            if isinstance(vectors, np.memmap) and engine.readable
            else unit_vectors(matrix, "vectors")
        )
        return cls(index, reference, vectors=kept, ids=ids, **options)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        candidates: int | None = None,
        allow: Any = None,
        reciprocal: bool = False,
    ) -> SearchResult:
        """The best `k` for each query, as `(scores, ids)`.

        Args:
            candidates: the depth fetched, and the beam on a graph. The default was calibrated
                on the reference.
            allow: the ids that may be returned. Unknown ones are ignored.
            reciprocal: drop each hit that would not count the query among its own nearest
                reference queries.
        """
        return self._search(queries, k, candidates, allow, reciprocal, penalised=True)

    def cosine_search(
        self, queries: Any, k: int = 10, *, candidates: int | None = None, allow: Any = None
    ) -> SearchResult:
        """The same search without the penalties, for comparison. Scores are cosines."""
        return self._search(queries, k, candidates, allow, False, penalised=False)

    def _search(
        self,
        queries: Any,
        k: int,
        candidates: int | None,
        allow: Any,
        reciprocal: bool,
        penalised: bool,
    ) -> SearchResult:
        k = as_count(k, "k")
        if candidates is not None and (candidates := as_count(candidates, "candidates")) < k:
            raise ValueError(f"candidates ({candidates}) must be at least k ({k})")
        units = unit_vectors(queries, "queries", self._state.contents.d)
        check_result_size(len(units), k)
        with self._lock:
            state = self._state
            state.check()
            searcher, allowed = state.searcher if penalised else state.searcher.by_cosine(), None
            if allow is not None:
                allowed = state.contents.table.find_distinct(as_ids(allow, "allow"))
            count = searcher.live if allowed is None else len(allowed)
            if not count or not len(units):
                return padded_result(len(units), k)
            depth = max(candidates or state.default_depth(k), searcher.scoring.query_k)
            return searcher.search(units, Request(k, min(depth, count), allowed, bool(reciprocal)))

    def add(self, vectors: Any, ids: Any = None) -> np.ndarray:
        """Adds to the engine's index too, and returns the ids: unused ones by default."""
        units = unit_vectors(vectors, "vectors", self.d)
        with self._changing:
            state = self._state
            state.check()
            engine, table = state.contents.engine, state.contents.table
            if engine.read_only_reason:
                raise ValueError(
                    f"cannot add to the {engine.description}: {engine.read_only_reason}"
                )
            if ids is None:
                ids = table.new_ids(len(units))
            else:
                ids = as_distinct_ids(ids, "ids", len(units)).copy()
                if len(taken := ids[table.find(ids) >= 0]):
                    raise ValueError(f"ids: {taken[0]} is already in the index; remove it first")
            if len(units):
                state.settle(self._lock.exclusive)
                state.add(units, ids, self._lock.exclusive)
        return ids

    def remove(self, ids: Any) -> None:
        """Removes all of these ids, or none if one is unknown."""
        ids = np.unique(as_ids(ids, "ids"))
        with self._changing:
            state = self._state
            state.check()
            if len(state.contents.table.require(ids)):
                state.settle(self._lock.exclusive)
                state.remove(state.contents.table.require(ids), self._lock.exclusive)

    def refit(
        self,
        reference: Any = None,
        method: Method | None = None,
        *,
        vectors: Any = None,
        ids: Any = None,
        client: Any = None,
    ) -> None:
        """Recomputes the penalties, and takes in changes made directly to the engine's index.

        Searches go on meanwhile. `vectors` and `ids` replace the originals.
        """
        with self._changing:
            old = self._state
            method = old.method if method is None else as_method(method)
            queries = old.reference
            if reference is not None:
                queries = as_reference(reference, self.d)
            contents = take_stock(adapt(self.engine), vectors, ids, old.contents, old.outdated)
            state = State.fitted(contents, queries, method, old.options, client)
            with self._lock.exclusive():
                self._state = state

    def penalties(self, ids: Any) -> np.ndarray:
        """The penalty of each id, in the shape of `ids`: r_k(y) under the default method."""
        wanted = as_integers(ids, "ids")
        with self._lock:
            self._state.check()
            table = self._state.contents.table
            return table["penalties"][table.require(wanted.reshape(-1))].reshape(wanted.shape)

    def save(self, path: str | os.PathLike[str], *, include_index: bool = True) -> None:
        """Writes one file, atomically. Without the index it is a sidecar to your own file."""
        with self._changing:
            self._state.check()
            persistence.save(self._state, os.fspath(path), include_index)

    @classmethod
    def load(cls, path: str | os.PathLike[str], index: Any = None) -> CSLSIndex:
        """Opens a saved file without refitting. A sidecar needs the index it was fitted on."""
        loaded = cls.__new__(cls)
        loaded._adopt(persistence.read(storage.map_file(path), path, index))
        return loaded

    def __getstate__(self) -> bytes:
        with self._changing, io.BytesIO() as file:
            self._state.check()
            persistence.write(self._state, file, include_index=True)
            return file.getvalue()

    def __setstate__(self, content: bytes) -> None:
        self._adopt(persistence.read(np.frombuffer(content, np.uint8), "the pickled index"))

    def __len__(self) -> int:
        with self._lock:
            self._state.check()
            return self._state.contents.table.live

    @property
    def ntotal(self) -> int:
        return len(self)

    @property
    def d(self) -> int:
        return self._state.contents.d

    @property
    def method(self) -> Method:
        return self._state.method

    @property
    def engine(self) -> Any:
        """The wrapped index."""
        return self._state.contents.engine.index

    @property
    def ids(self) -> np.ndarray:
        """Of the vectors in the index, ascending."""
        with self._lock:
            self._state.check()
            table = self._state.contents.table
            return np.sort(table["ids"][table["alive"]])

    def sample(self, size: int = 1000) -> tuple[np.ndarray, np.ndarray]:
        """Up to `size` unit vectors of the index, and as many of its reference."""
        size = as_count(size, "size")
        with self._lock:
            self._state.check()
            return self._state.sample_stored(size), self._state.sample_queries(size)

    def info(self) -> dict[str, Any]:
        """What is wrapped and how it is searched, as plain values."""
        with self._lock:
            self._state.check()
            return self._state.describe()

    def __repr__(self) -> str:
        contents = self._state.contents
        return (
            f"<CSLSIndex: {contents.table.live:,} vectors of {contents.d} dimensions, "
            f"{contents.engine.description}, {self.method}>"
        )
