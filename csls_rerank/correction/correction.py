"""Correction: a fit as one small object, for the index and for stores that we do not wrap."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from ..exact.results import SearchResult
from ..inputs import as_count, as_distinct_ids, as_ids, as_number, check_shape, unit_vectors
from ..support import container
from ..support.arrays import sample_rows
from .blocks import Blocks, Running, Source
from .clicks import Clicks, as_clicks
from .fitting import check_evidence, open_blocks
from .methods import DEFAULT_METHOD, as_method, method_from_dict, method_to_dict
from .model import Evidence, Measured, Method, Model, QueryMap, Sections, checked_array
from .reference import Reference, as_reference
from .reranking import rank_candidates
from .signatures import Signatures

_KIND = "correction"  # tells its file from an index's
_SAME_TOTAL = 0.01  # rounding moves a sum of unit vectors by far less, another vector by more


@dataclass(frozen=True, eq=False, repr=False)
class Correction:
    """What corrects a search in any store: a penalty for each vector, and a map for queries.

    Keep `penalties(vectors, ids)` beside the vectors, search the store with `queries(queries)`,
    and rank by `2 * similarity - penalty`, or with `rerank`. Make one with `fit` or `load`.
    It never changes, so threads may share it.
    """

    _model: Model
    d: int
    _typical: float | None = None
    _total: np.ndarray | None = None  # of a coupled fit's unit vectors, to tell them again
    _signatures: Signatures | None = None
    _knows_ids: bool = True  # False if it had only row numbers, which a store's ids may not be

    @classmethod
    def fit(
        cls,
        vectors: Any,
        reference: Any,
        ids: Any = None,
        method: Method = DEFAULT_METHOD,
        *,
        clicks: Any = None,
        client: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Correction:
        """Fits to the stored vectors, or to a large sample of them.

        Args:
            vectors: an array, a memory map, a Dask array or the path of a .npy file. It streams.
            reference: a sample of queries, or "self".
            ids: one non-negative integer a vector; by default, the row numbers.
            clicks: `(queries, ids)`, each query and the id chosen for it. `queries` may be None.
            client: a Dask client to fit on.
        """
        method, blocks = as_method(method), open_blocks(vectors, Running(threads, progress, client))
        queries = as_reference(reference, blocks.d or None)
        if not blocks.d and queries is not None:  # an empty list has no width
            blocks = open_blocks(queries.vectors[:0], Running(threads, progress))
        check_shape((1, blocks.d), "vectors", None)
        knows_ids = ids is not None or clicks is not None
        ids = np.arange(blocks.count) if ids is None else as_distinct_ids(ids, "ids", blocks.count)
        evidence = Evidence(ids, queries, as_clicks(clicks, blocks.d))
        return replace(_fit(method, blocks, evidence, True)[0], _knows_ids=knows_ids)

    def penalties(
        self,
        vectors: Any,
        ids: Any = None,
        *,
        client: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> np.ndarray:
        """One float32 a vector, in any pages and for new vectors too.

        Popular and clicked vectors get their due by `ids`; if this call or the fit had none, they
        are recognised by their values. A zero vector gets a penalty that sinks it. Where penalties
        depend on one another, as under `Sinkhorn`, only the whole fitted set is accepted.
        """
        blocks = open_blocks(vectors, Running(threads, progress, client))
        if ids is not None and len(ids := as_ids(ids, "ids")) != blocks.count:
            raise ValueError(f"ids has {len(ids)} entries for {blocks.count} vectors")
        if not blocks.count:
            return np.empty(0, np.float32)
        check_shape(blocks.source.shape, "vectors", self.d)
        return self._measure(blocks, ids if self._knows_ids else None).penalties

    def queries(self, queries: Any) -> np.ndarray:
        """What to search the store with: one float32 unit row a query."""
        units = unit_vectors(queries, "queries", self.d)
        return units if self.map is None else self.map(units)

    def rerank(self, similarities: Any, ids: Any, penalties: Any, k: int = 10) -> SearchResult:
        """The best `k` of each query's candidates, from the store's cosines to `queries(...)`.

        The three share one shape, (queries, candidates) or (candidates,). Id -1 marks padding.
        """
        return rank_candidates(similarities, ids, penalties, k, self.method)

    @property
    def method(self) -> Method:
        return self._model.method

    @cached_property
    def typical_penalty(self) -> float:
        """The fitted vectors' median, for a row that has no penalty yet."""
        if self._typical is not None or self.reference is None:
            return self._typical or 0.0
        # Nothing was stored, so some queries stand in.
        rows = self.reference.vectors[sample_rows(len(self.reference), 256)]
        blocks = open_blocks(rows, Running(progress=False))
        return float(np.median(self._model.measure(blocks, None).penalties))

    @cached_property
    def fingerprint(self) -> str:
        """32 hexadecimal digits. Corrections that share it give the same penalties and queries."""
        settings, arrays = self.sections()
        del settings["typical_penalty"], settings["knows_ids"]
        shapes = {name: array.shape for name, array in arrays.items()}
        digest = xxhash.xxh3_128(json.dumps([settings, shapes], sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).data)
        return digest.hexdigest()

    def save(self, file: container.File) -> None:
        """To a path, atomically, or to a binary file object."""
        settings, arrays = self.sections()
        with container.writing(file) as writer:
            for name, array in arrays.items():
                writer.array(name, array)
            writer.finish({"kind": _KIND, _KIND: settings})

    @classmethod
    def load(cls, file: container.File) -> Correction:
        """From a path or a binary file object. Checks the file, and runs no code from it."""
        (settings, arrays), name = container.read(file), container.name_of(file)
        if settings.get("kind") != _KIND:
            raise ValueError(f"{name} holds an index; use CSLSIndex.load(file).correction")
        try:
            return cls.from_sections(settings.get(_KIND, {}), arrays)
        except ValueError as error:
            raise container.DamagedFileError(name, str(error)) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Correction.from_sections, self.sections()

    def __repr__(self) -> str:
        return f"<Correction {self.fingerprint[:8]}: {self.d} dimensions, {self.method}>"

    # The rest serves CSLSIndex.

    @property
    def map(self) -> QueryMap | None:
        return self._model.map

    @property
    def reference(self) -> Reference | None:
        """What later vectors are measured against."""
        return self._model.reference

    @property
    def coupled(self) -> bool:
        """Whether any add or remove needs a whole new fit."""
        return self._model.coupled

    @property
    def provisional(self) -> bool:
        """Whether the fit learnt from the stored vectors, so is worth redoing when they double."""
        return self._model.provisional

    def measure(self, source: Source, ids: np.ndarray, running: Running) -> Measured:
        """For added vectors, in one pass. Not for a coupled fit."""
        return self._measure(open_blocks(source, running), ids)

    def _measure(self, blocks: Blocks, ids: np.ndarray | None) -> Measured:
        def measure(blocks: Blocks) -> Measured:
            if self.coupled:
                self._require_fitted(blocks)
            kept = None if ids is None else blocks.without_blanks(ids)
            if kept is None and self._signatures and blocks.count:
                kept = self._signatures.recognise(blocks)
            return _with_blanks(blocks, self._model.measure(blocks, kept))

        return blocks.skipping_blanks(measure)

    def _require_fitted(self, blocks: Blocks) -> None:
        if self._total is None or np.linalg.norm(blocks.total() - self._total) > _SAME_TOTAL:
            cause = 'reference="self"' if self.reference is None else "this method"
            raise ValueError(
                f"under {self.method} with {cause}, each penalty depends on all the stored "
                "vectors, and these are not the ones that were fitted; pass them all at once, "
                "or fit with the default method, which takes pages and new vectors"
            )

    def sections(self) -> Sections:
        settings, arrays = self._model.sections()
        own = {"method": method_to_dict(self.method), "dimensions": self.d}
        own |= {"typical_penalty": self._typical, "knows_ids": self._knows_ids}
        total = {} if self._total is None else {"total": self._total}
        return settings | own, arrays | total | (
            self._signatures.arrays() if self._signatures else {}
        )

    @classmethod
    def from_sections(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Correction:
        """Raises ValueError for sections that do not make a correction."""
        try:
            d, typical = as_count(settings["dimensions"], "d"), settings.get("typical_penalty")
            check_shape((1, d), "it", None)
            model = method_from_dict(settings["method"]).restore(settings, arrays, d)
            typical = None if typical is None else as_number(typical, "its typical penalty")
            signatures = Signatures.from_arrays(arrays)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"its correction is incomplete ({error!r})") from None
        total = checked_array(arrays, "total", (d,), np.float64) if "total" in arrays else None
        return cls(model, d, typical, total, signatures, bool(settings.get("knows_ids", True)))


def fit(
    method: Method,
    source: Source,
    ids: np.ndarray,
    reference: Reference | None,
    clicks: Clicks | None,
    running: Running,
    *,
    updating: bool = False,
) -> tuple[Correction, Measured]:
    """With `updating`, after an add or a remove, too few vectors for "self" are no error."""
    evidence = Evidence(ids, reference, clicks)
    return _fit(method, open_blocks(source, running), evidence, not updating)


def _fit(
    method: Method, blocks: Blocks, evidence: Evidence, checked: bool
) -> tuple[Correction, Measured]:
    def work(blocks: Blocks) -> tuple[Correction, Measured]:
        if checked:
            check_evidence(method, blocks, evidence)
        ids = blocks.without_blanks(evidence.ids)
        model, measured = method.fit(blocks, evidence._replace(ids=ids))
        typical = float(np.median(measured.penalties)) if blocks.count else None
        total = blocks.total() if model.coupled else None
        signatures = Signatures.of(blocks, ids, model.favoured)
        return Correction(model, blocks.d, typical, total, signatures), _with_blanks(
            blocks, measured
        )

    return blocks.skipping_blanks(work)


def _with_blanks(blocks: Blocks, measured: Measured) -> Measured:
    return Measured(blocks.with_blanks(measured.penalties), blocks.with_blanks(measured.radii, 1))
