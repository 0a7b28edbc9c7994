"""What the stores on a server share: fitting from them, and filling in their penalties.

Each penalty is kept under the name of its fit. So a search cannot read another fit's, and a
refill leaves the old ones at work until it is complete.
"""

from __future__ import annotations

import operator
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xxhash
from tqdm import tqdm

from .. import Correction, Method

DEFAULT_DEPTH = 100
LEAST_SCORE = -1e3  # only the penalty of a zero vector sinks a score below this
_PAGE = 1024
_GLANCE = 64  # rows that tell whether a fill has begun
_UNIT_TOLERANCE = 0.01
_ROUNDING = 1e-5


class MissingPenaltiesWarning(UserWarning):
    """A search met rows that were filled for another fit only, or a store that was never filled."""


class Holds(IntEnum):
    """Whose penalty a row has."""

    NONE = 0
    OWN = 1
    OTHER = 2


class Row(NamedTuple):
    id: Any
    vector: np.ndarray  # float32
    checksum: float | None  # of the vector that this fit's penalty was made for, if there is one


class Entry(NamedTuple):
    id: Any
    penalty: float
    checksum: float


class Plan(NamedTuple):
    """One search, checked."""

    correction: Correction
    mapped: np.ndarray
    raw: np.ndarray | None  # the query as a unit vector, if cosines are wanted
    k: int
    depth: int


def fit_name(correction: Correction) -> str:
    return "fit_" + correction.fingerprint[:12]


class Store(ABC):
    """`correction` is the one that searches use: None until it is given or fitted."""

    _name: str  # for messages
    _d: int | None
    _remedy: str | None  # for vectors that are not unit length; None if the store takes any

    def __init__(self, correction: Correction | None) -> None:
        self.correction = None if correction is None else self._checked(correction)

    def fill(
        self,
        reference: Any = None,
        *,
        ids: Iterable[Any] | None = None,
        method: Method | None = None,
        clicks: Any = None,
        progress: bool | None = None,
    ) -> int:
        """Gives a penalty to each row that is new or whose vector has changed; returns how many.

        Safe to repeat, and to interrupt. Searches change to a new fit only once it is filled in.

        Args:
            reference: a sample of queries or "self", to fit to the stored vectors first; or a
                `Correction`. By default, the present one.
            ids: looks at these rows only, which is quicker after a few writes.
            method, clicks: as in `Correction.fit`; clicks name the store's own ids.
        """
        if reference is not None and ids is not None:
            raise ValueError("a new fit needs every row filled; leave out ids=")
        if isinstance(ids, str | bytes):
            raise TypeError(f"ids must be a list of ids, got {ids!r}")
        if reference is not None and not isinstance(reference, Correction):
            correction = self._fit(reference, method, clicks, progress)
        elif method is not None or clicks is not None:
            raise ValueError("method= and clicks= are for a new fit; pass the reference too")
        else:
            correction = self._present() if reference is None else reference
        fit, written = fit_name(self._checked(correction)), 0
        self._prepare(fit)
        for page in self._read("filling", fit, None if ids is None else list(ids), progress):
            if due := [row for row in page if _is_due(row)]:
                vectors = self._stacked(due, correction.d)
                numbers = _numbers(row.id for row in due)
                penalties = correction.penalties(vectors, numbers, progress=False).tolist()
                pairs = zip(due, penalties, strict=True)
                self._write(
                    fit, [Entry(r.id, penalty, _checksum(r.vector)) for r, penalty in pairs]
                )
                written += len(due)
        self.correction = correction
        return written

    def prune(self) -> None:
        """Completes this fit's penalties, and deletes those of all others."""
        self.fill()
        self._delete_others(fit_name(self._present()))

    def _fit(
        self, reference: Any, method: Method | None, clicks: Any, progress: bool | None
    ) -> Correction:
        options: dict[str, Any] = {} if method is None else {"method": method}
        d, numbers = self._d, [np.empty(0, np.int64)]
        with tempfile.TemporaryFile() as spool:  # so that the vectors need not fit in memory
            for page in self._read("reading", "", None, progress):
                d = d or len(page[0].vector)
                spool.write(self._stacked(page, d).data)
                numbers.append(_numbers(row.id for row in page))
            spool.flush()
            ids = np.concatenate(numbers)
            if isinstance(clicks, tuple | list) and len(clicks) == 2:
                clicks = clicks[0], _numbers(clicks[1])
                if len(clicks[1]) and not np.isin(clicks[1], ids).any():
                    raise ValueError(
                        f"no id of clicks is in {self._name}; write them as a search returns them"
                    )
            vectors: Any = np.empty((0, d)) if d else []
            if d and len(ids):
                vectors = np.memmap(spool, np.float32, "r", shape=(len(ids), d))
            return Correction.fit(
                vectors, reference, ids, clicks=clicks, progress=progress, **options
            )

    def _read(
        self, label: str, fit: str, ids: list[Any] | None, progress: bool | None
    ) -> Iterator[list[Row]]:
        hidden = None if progress is None else not progress  # None: shown on a terminal
        with tqdm(desc=label, unit=" rows", disable=hidden, delay=0 if progress else 1) as bar:
            if not bar.disable:
                bar.total = self._count() if ids is None else len(ids)
            pages = self._pages(fit, _PAGE)
            if ids is not None:
                pages = (self._rows(fit, ids[i : i + _PAGE]) for i in range(0, len(ids), _PAGE))
            for page in filter(None, pages):
                yield page
                bar.update(len(page))

    def _stacked(self, rows: list[Row], d: int) -> np.ndarray:
        for row in rows:
            if len(row.vector) != d:
                raise ValueError(
                    f"id {row.id} of {self._name} has {len(row.vector)} dimensions, not {d}"
                )
        vectors = np.array([row.vector for row in rows], np.float32)
        if self._remedy:
            lengths = np.linalg.norm(vectors, axis=1)
            for i in np.flatnonzero((abs(lengths - 1) > _UNIT_TOLERANCE) & (lengths > 0)):
                raise ValueError(
                    f"id {rows[i].id} of {self._name} has length {lengths[i]:.3g}, so its distance "
                    f"is no cosine; store unit vectors, or {self._remedy}. If the lengths are the "
                    "signal, as in a recommender, do not correct this search"
                )
        return vectors

    def _checked(self, correction: Correction) -> Correction:
        if not isinstance(correction, Correction):
            raise TypeError(f"correction must be a Correction, got {type(correction).__name__}")
        if self._d not in (None, correction.d):
            raise ValueError(
                f"the correction has {correction.d} dimensions, but {self._name} has {self._d}"
            )
        if correction.coupled:
            raise ValueError(
                f"in this fit of {correction.method} each penalty depends on all the rows, so it "
                "cannot be filled in by pages or for new rows; use the default method"
            )
        return correction

    def _present(self) -> Correction:
        if self.correction is None:
            raise RuntimeError(
                f"{self._name} has no correction; call fill(reference), or pass "
                "correction=Correction.load(file)"
            )
        return self.correction

    def _plan(self, query: Any, k: int, candidates: int | None, scores: str) -> Plan:
        correction, k = self._present(), _count(k, "the number of results", 1)
        depth = max(DEFAULT_DEPTH, 2 * k) if candidates is None else candidates
        if scores not in ("corrected", "cosine"):
            raise ValueError(f"scores must be 'corrected' or 'cosine', got {scores!r}")
        mapped, raw = correction.queries(query), None
        if len(mapped) != 1:
            raise ValueError(f"search takes one query, got {len(mapped)}")
        if scores == "cosine":
            raw = np.asarray(query, np.float64).reshape(-1)
            raw = raw / np.linalg.norm(raw)
        return Plan(correction, mapped[0], raw, k, _count(depth, "candidates", k))

    def _notice(self, correction: Correction, hits: list[Holds]) -> None:
        """Speaks up if the hits show that the store was not filled for this correction."""
        if not hits or (Holds.OWN in hits and Holds.OTHER not in hits):
            return
        fit = fit_name(correction)
        begun = Holds.OWN in hits or self._has_begun(fit)
        if not begun and Holds.OTHER in hits:
            raise RuntimeError(
                f"the penalties of {self._name} come from another fit than {correction}; load "
                "the correction that filled it, or call fill()"
            )
        if not begun or Holds.OTHER in hits:
            cause = "rows with only another fit's penalties" if begun else "no penalties"
            message = f"{self._name} has {cause}, so a typical one stands in; call fill()"
            warnings.warn(message, MissingPenaltiesWarning, stacklevel=3)

    def _has_begun(self, fit: str) -> bool:
        return any(row.checksum is not None for row in next(self._pages(fit, _GLANCE), []))

    @abstractmethod
    def _count(self) -> int: ...

    @abstractmethod
    def _pages(self, fit: str, size: int) -> Iterator[list[Row]]:
        """Every row that has a vector, in the order of their ids."""

    @abstractmethod
    def _rows(self, fit: str, ids: list[Any]) -> list[Row]: ...

    @abstractmethod
    def _prepare(self, fit: str) -> None:
        """Makes a place for the penalties, if there is none."""

    @abstractmethod
    def _write(self, fit: str, entries: list[Entry]) -> None: ...

    @abstractmethod
    def _delete_others(self, fit: str) -> None: ...


def _count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return operator.index(value)


@cache
def _direction(d: int) -> np.ndarray:
    return np.sin(np.arange(1.0, d + 1) ** 2)


def _checksum(vector: np.ndarray) -> float:
    """A projection and not a hash, since a store that normalises again moves the last bits."""
    return float(vector @ _direction(len(vector)))


def _is_due(row: Row) -> bool:
    if row.checksum is None:
        return True
    return abs(row.checksum - _checksum(row.vector)) > _ROUNDING * np.linalg.norm(row.vector)


def _numbers(ids: Iterable[Any]) -> np.ndarray:
    """The ids that a `Correction` knows: whole numbers as they are, and a hash of any other."""

    def number(text: str) -> int:
        if text.isdecimal() and len(text) < 19 and str(int(text)) == text:
            return int(text)
        return xxhash.xxh3_64_intdigest(text.encode()) >> 1

    return np.array([number(str(id_)) for id_ in ids], np.int64)
