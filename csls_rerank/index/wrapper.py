"""CSLSIndex: the public face of a fitted index, with its input checks and locking."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backends import adapt
from ..backends.base import Fidelity
from ..backends.building import build_engine_index
from ..catalog.checks import as_engine_rows
from ..catalog.stocktaking import take_stock
from ..correction.correction import Correction
from ..correction.methods import DEFAULT_METHOD, as_method
from ..correction.model import Method
from ..correction.reference import as_reference, is_self
from ..exact.results import SearchResult
from ..inputs import (
    MAX_RESULTS,
    as_count,
    as_distinct_ids,
    as_ids,
    as_integers,
    as_matrix,
    as_numbers,
    as_threads,
    check_result_size,
    check_shape,
    unit_vectors,
)
from ..measures.tuning import Tuning, tune_stored
from ..support.container import File
from . import files
from .keeper import Keeper
from .state import Setup, State, source_of


class CSLSIndex:
    """Searches an existing index by cosine less a penalty for each stored vector.

    Args:
        index: a FAISS, hnswlib, usearch or ScaNN index. Wrapping and searching never change it.
        reference: a sample of queries, or "self" for the stored vectors.
        method: how penalties are computed.
        clicks: `(queries, ids)`, each query and the id chosen for it; `queries` may be None.
        vectors: the originals, for an index that cannot give them back exactly. They are kept
            by reference, not copied, and a memory map works.
        ids: the id of each row of `vectors`, if they are not in the index's own order.
        low_memory: keep no int8 copy of the vectors.
        threads: how many to use; by default, all that the process may.
        progress: show a bar; by default, for long work on a terminal or in a notebook.
        client: a Dask client to fit on.
    """

    def __init__(
        self,
        index: Any,
        reference: Any,
        *,
        method: Method = DEFAULT_METHOD,
        clicks: Any = None,
        vectors: Any = None,
        ids: Any = None,
        low_memory: bool = False,
        threads: int | None = None,
        progress: bool | None = None,
        client: Any = None,
    ) -> None:
        method, engine = as_method(method), adapt(index)
        threads = threads if threads is None else as_threads(threads)
        with engine.shared.lock.changing(), engine.reading_all(not low_memory):
            catalog = take_stock(engine, vectors, ids)
            check_shape((1, catalog.d), "index", None)
            queries = as_reference(reference, catalog.d)
            setup = Setup(method, queries, None, bool(low_memory), threads, progress)
            self._adopt(State.fitted(setup.with_clicks(clicks, catalog.d), catalog, client), {})

    def _adopt(self, state: State, attachments: dict[str, np.ndarray]) -> None:
        self._keeper, self._d, self.attachments = Keeper(state), state.catalog.d, attachments
        self._lock = self._keeper.lock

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
        if engine.fidelity is Fidelity.EXACT:
            return cls(index, reference, **options)
        # The caller has not lent us the array, so only a file may stand in for a copy.
        lent = isinstance(vectors, np.memmap) and engine.fidelity is Fidelity.APPROXIMATE
        kept = matrix if lent else unit_vectors(matrix, "vectors", blanks=True)
        return cls(index, reference, vectors=kept, ids=ids, **options)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        candidates: int | None = None,
        allow: Any = None,
        reciprocal: bool = False,
        scores: str = "corrected",
    ) -> SearchResult:
        """The best `k` for each query, as `(scores, ids)`.

        Args:
            candidates: the depth fetched, and the beam on a graph. The default was calibrated
                on the reference.
            allow: the ids that may be returned. Unknown ones are ignored.
            reciprocal: drop each hit that would not count the query among its own nearest
                reference queries.
            scores: "cosine" gives the same hits in the same order, with their plain cosines.
        """
        if scores != "corrected" and scores != "cosine":
            raise ValueError(f"scores must be 'corrected' or 'cosine', got {scores!r}")
        return self._search(queries, k, candidates, allow, bool(reciprocal), scores)

    def cosine_search(
        self, queries: Any, k: int = 10, *, candidates: int | None = None, allow: Any = None
    ) -> SearchResult:
        """The same search without the penalties, for comparison. Scores are cosines."""
        return self._search(queries, k, candidates, allow, False, None)

    def _search(
        self,
        queries: Any,
        k: int,
        candidates: int | None,
        allow: Any,
        reciprocal: bool,
        scores: str | None,
    ) -> SearchResult:
        """`scores` is None for a search by cosine."""
        if type(k) is not int or k < 1:  # each call shows in one query on a small index
            k = as_count(k, "k")
        if candidates is not None and (candidates := as_count(candidates, "candidates")) < k:
            raise ValueError(f"candidates ({candidates}) must be at least k ({k})")
        units = unit_vectors(queries, "queries", self._d)
        if (len(units) or 1) * k > MAX_RESULTS:
            check_result_size(len(units), k)
        if allow is not None and not isinstance(allow, range):
            allow = as_ids(allow, "allow")
        with self._lock.reading():
            state = self._keeper.state
            state.catalog.engine.check()
            allowed = None if allow is None else state.catalog.table.select(allow)
            searcher, penalised = state.searcher, scores is not None
            result = searcher.search(units, k, candidates, allowed, reciprocal, penalised)
            if scores == "cosine":
                searcher.to_cosines(units, result)
            return result

    def add(self, vectors: Any, ids: Any = None) -> np.ndarray:
        """Adds to the engine's index too, and returns the ids: unused ones by default."""
        with self._lock.changing():
            catalog = self._keeper.current().catalog
            engine, table, rows = catalog.engine, catalog.table, as_engine_rows(vectors, catalog)
            if engine.read_only:
                raise ValueError(f"cannot add to the {engine.description}: {engine.read_only}")
            if given := ids is not None:
                ids = as_distinct_ids(ids, "ids", len(rows)).copy()
                if len(taken := ids[table.find(ids) >= 0]):
                    raise ValueError(f"ids: {taken[0]} is already in the index; remove it first")
            else:
                ids = table.new_ids(len(rows))
            if len(rows):
                self._keeper.add(rows, ids, given)
        return ids

    def remove(self, ids: Any) -> None:
        """Removes all of these ids, or none if one is unknown."""
        ids = as_ids(ids, "ids")
        with self._lock.changing():
            slots = self._keeper.current().catalog.table.require(ids)
            if len(slots):
                self._keeper.remove(np.unique(slots) if len(slots) > 1 else slots)

    def refit(
        self,
        reference: Any = None,
        method: Method | None = None,
        *,
        clicks: Any = None,
        vectors: Any = None,
        ids: Any = None,
        client: Any = None,
    ) -> None:
        """Recomputes the penalties, and takes in changes made directly to the engine's index.

        Searches go on meanwhile. What is not given stays; `clicks=(None, [])` forgets the clicks.
        `vectors` and `ids` replace the originals.
        """
        with self._lock.changing():
            setup, before = self._keeper.state.setup, self._keeper.state.catalog
            if method is not None:
                setup = setup._replace(method=as_method(method))
            if reference is not None:
                setup = setup._replace(reference=as_reference(reference, self._d))
            if clicks is not None:
                setup = setup.with_clicks(clicks, self._d)
            engine = adapt(self.engine)
            with engine.reading_all(not setup.low_memory):
                catalog = take_stock(engine, vectors, ids, before)
                if clicks is None:
                    setup = setup.renumbered(before, catalog)
                state = State.fitted(setup, catalog, client)
            self._keeper.replace(state)

    def tune(self, queries: Any, gold: Any, *, metric: str = "success@1", seed: int = 0) -> Tuning:
        """Tries the methods whose `add` is one pass on labelled queries, and refits with the best.

        `gold` holds each query's right id, a collection of them, or a mapping from id to grade.
        """
        with self._lock.changing():
            setup, catalog = self._keeper.current()[:2]
            slots = catalog.table.findable_slots()
            tuning = tune_stored(
                source_of(catalog, slots, self._d), catalog.table["ids"][slots], setup.reference,
                setup.clicks, queries, gold, metric=metric, seed=seed, running=setup.running(),
            )  # fmt: skip
            self._keeper.replace(State.fitted(setup._replace(method=tuning.method), catalog))
        return tuning

    def compact(self) -> None:
        """Drops the tombstones, by building a new `engine` from the live vectors. Ids stay."""
        with self._lock.changing():
            self._keeper.current()
            self._keeper.compact()

    def penalties(self, ids: Any) -> np.ndarray:
        """The penalty of each id, in the shape of `ids`."""
        wanted = as_integers(ids, "ids")
        with self._lock.reading():
            state = self._keeper.current()
            slots = state.catalog.table.require(wanted.reshape(-1))
            return state.penalties(slots).reshape(wanted.shape)

    def reconstruct(self, ids: Any) -> np.ndarray:
        """The stored vector of each id, along a new last axis."""
        wanted = as_integers(ids, "ids")
        with self._lock.reading():
            catalog = self._keeper.current().catalog
            rows = catalog.read(catalog.table.require(wanted.reshape(-1)))
        if catalog.originals is not None:  # as the engine was given them
            rows = unit_vectors(rows, "vectors", self._d, blanks=True)
        return rows.reshape(*wanted.shape, self._d)

    def save(
        self,
        path: File,
        *,
        include_index: bool = True,
        attachments: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes one file, atomically, or to a binary file object. Without the index it is a
        sidecar to your own file. `attachments` are your own arrays of numbers, by name."""
        named = self.attachments if attachments is None else attachments
        arrays = {name: np.atleast_1d(as_numbers(named[name], name)) for name in named}
        with self._lock.reading():
            files.save(self._keeper.current(), path, include_index, arrays)

    @classmethod
    def load(
        cls, path: File, index: Any = None, *, threads: int | None = None, mmap: bool = False
    ) -> CSLSIndex:
        """Opens a saved file without refitting. A sidecar needs the index it was fitted on.

        With `mmap`, a compressed index's originals stay in the file, which must not be rewritten
        in place while they do.
        """
        loaded = cls.__new__(cls)
        threads = threads if threads is None else as_threads(threads)
        loaded._adopt(*files.load(path, index, threads, bool(mmap)))
        return loaded

    def __getstate__(self) -> bytes:
        self.save(file := io.BytesIO())
        return file.getvalue()

    def __setstate__(self, content: bytes) -> None:
        self._adopt(*files.load(io.BytesIO(content), None, None, False))

    def __len__(self) -> int:
        with self._lock.reading():
            return self._keeper.current().catalog.table.live

    @property
    def ntotal(self) -> int:
        return len(self)

    @property
    def d(self) -> int:
        return self._d

    @property
    def method(self) -> Method:
        return self._keeper.state.setup.method

    @property
    def correction(self) -> Correction:
        """The fit, for stores that hold the same vectors."""
        return self._keeper.state.correction

    @property
    def engine(self) -> Any:
        """The wrapped index."""
        return self._keeper.state.catalog.engine.index

    @property
    def ids(self) -> np.ndarray:
        """Of the vectors in the index, ascending."""
        with self._lock.reading():
            table = self._keeper.current().catalog.table
            return np.sort(table["ids"][table["alive"]])

    def sample(self, size: int = 1000) -> tuple[np.ndarray, np.ndarray]:
        """Up to `size` unit vectors of the index, and as many of its reference."""
        size = as_count(size, "size")
        with self._lock.reading():
            state = self._keeper.current()
            return state.catalog.sample(size), state.searcher.probes.sample(state.catalog, size)

    def info(self) -> dict[str, Any]:
        """What is wrapped and how it is searched, as plain values."""
        with self._lock.reading():
            return self._keeper.current().describe()

    def __repr__(self) -> str:
        catalog = self._keeper.state.catalog
        return (
            f"<CSLSIndex: {catalog.table.live:,} vectors of {self._d} dimensions, "
            f"{catalog.engine.description}, {self.method}>"
        )
