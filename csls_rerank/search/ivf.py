"""IVFFlat: the exact scan of the lists that each query probes."""

from __future__ import annotations

import logging
from typing import Any, Self

import numpy as np

from ..backends.base import IndexChangedError, InvertedLists, Labels
from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..exact import nearest
from ..exact.passes import NO_PANELS, SMALL_JOB, Ranked, list_room, new_found, rows_of
from ..exact.ranking import Found, score
from ..exact.scratch import borrow, give_back
from ..exact.store import CodeStore
from ..kernels.inverted import Slots, Snapshot, scan_lists
from ..kernels.tiles import PANEL
from ..kernels.topk import Found as Lists
from ..support.arrays import NO_FLAGS, centre_of
from ..support.threads import even_chunk, run_chunks
from .base import Request, Settings, Strategy

_NO_BUCKETS = np.empty(0, np.int32)
_ROW_ZERO = np.zeros(1, np.int64)
_CHUNK_ROWS = 1024  # the more, the more of them share the reading of a list
_LIST_ENTRIES = 1 << 18  # rows times room in one chunk, which bounds its scratch space
_UNCODED = 1 / 16  # the share of the index that may change before it is coded again
_STARVED = 0.4  # of a filter's usual share: with less, the query's own region was left out
log = logging.getLogger(__name__)


class Probe(Strategy):
    name = "scan of the probed lists"
    least_depth = None

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        super().__init__(catalog, settings)
        lists = catalog.engine.view()
        assert isinstance(lists, InvertedLists)
        self._view, self._changes = lists, 0
        self._by_id = catalog.engine.labels is Labels.IDS
        self._snapshot = self._take_snapshot()

    def _take_snapshot(self) -> Snapshot:
        catalog, (queries, threads), count = self.catalog, self.settings, self._view.lists
        starts = np.zeros(count + 1, np.int64)
        if queries is None or not catalog.table.findable or not nearest.int8_is_fast():
            return Snapshot(starts, starts[:0], _NO_BUCKETS, NO_PANELS)
        labels, vectors = zip(*map(self._view.entries, range(count)), strict=True)
        starts[1:] = np.cumsum(list(map(len, labels)))
        held = np.concatenate(labels)
        slots = catalog.table.find(held) if self._by_id else held
        codes = CodeStore.like(catalog.sample(512), centre_of(queries), turn=False)
        codes = codes.extended(list(vectors), threads)
        return Snapshot(starts, held, slots.astype(np.int32), codes.panels)

    def following(self, change: Change) -> Self:
        twin = super().following(change)
        twin._changes += len(change.added) + len(change.removed) * (change.engine_step is not None)
        if change.kept is not None:
            moved = np.full(change.before.table.size + 1, -1, np.int32)
            moved[change.kept] = np.arange(len(change.kept))
            twin._snapshot = self._snapshot._replace(slots=moved[self._snapshot.slots])
        return twin

    def outgrown(self) -> bool:
        coding = self.settings.queries is not None
        return coding and self._changes > _UNCODED * self.catalog.held + PANEL

    def _probed(self) -> int:
        return min(self.catalog.engine.probes() or 1, self._view.lists)

    def _is_narrow(self, request: Request) -> bool:
        """Whether a filter allows so few vectors that all of them are searched."""
        held = self.catalog.held
        usual = held * self._probed() / self._view.lists
        return request.allowed is not None and request.count <= max(usual / 2, (128 * held) ** 0.5)

    def cost(self, request: Request) -> float:
        """In microseconds, roughly. But for a narrow filter, the lists are the user's choice."""
        if not self._is_narrow(request):
            return 0
        return min(request.count / self._view.lists, 1) * self.catalog.held / 400

    def scan_cost(self, request: Request) -> float:
        return 10 * min(request.count, self._view.lists) + request.count / 2

    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        catalog, scoring, k = self.catalog, request.scoring, min(request.k, request.count)
        every = self._probed() == self._view.lists
        if request.allowed is not None and self._is_narrow(request):
            numbers = np.unique(catalog.marks(request.allowed)).astype(np.int64)
            found, met = self._scan(queries, request, numbers)
            starved = met[:, 0] < request.count  # a mark is wrong where two centroids tie
        else:
            found, met = self._scan(queries, request, np.arange(self._view.lists) if every else raw)
            # A plain search of a few lists may come up short, as the user's own does.
            starved = NO_FLAGS
            if not every and (request.allowed is not None or catalog.has_removed):
                usual = met[:, 1] * (request.count / catalog.held)
                starved = met[:, 0] < np.maximum(_STARVED * usual, k)
        if len(starved) and starved.any():
            log.info("searching every list for %d queries that met too few", starved.sum())
            again = self._scan(queries[starved], request, np.arange(self._view.lists))[0]
            for whole, part in zip(found, again, strict=True):
                whole[starved] = part
        lists = Ranked(*found[:2]), Ranked(*found[2:])
        return score(scoring, *lists, request.k, request.reciprocal), False

    def _scan(
        self, queries: np.ndarray, request: Request, where: np.ndarray
    ) -> tuple[Lists, np.ndarray]:
        """Also returns how many eligible vectors each query met, and how many in all.

        `where` is either the numbers of the lists for all, or a vector for each to choose by.
        """
        catalog, table, scoring = self.catalog, self.catalog.table, request.scoring
        (count, d), k, by_id = queries.shape, min(request.k, request.count), self._by_id
        slots = Slots(
            scoring.ids,
            table.buckets if by_id else _NO_BUCKETS,
            table["alive"] if by_id and table.live < table.size else NO_FLAGS,
            request.eligible,
            scoring.penalties,
        )
        found, met = new_found(count, scoring.query_k, k), np.zeros((count, 2), np.int64)
        room, chooses = list_room(max(k, scoring.query_k)), where.ndim == 2
        probed = self._probed() if chooses else len(where)

        def scan(start: int, stop: int) -> None:
            rows, own = stop - start, where[start:stop]
            if not chooses:
                numbers, members, spans = where, np.arange(rows), (0, rows)
            else:
                numbers, members, spans = _grouped(self._choose(own, probed))
            visits = np.empty((len(numbers), 6), np.int64)
            visits[:, 0], visits[:, 1:4] = numbers, self._view.locate(numbers)
            visits[:, 4], visits[:, 5] = spans
            scratch = borrow(rows, d, d, len(members), room)
            scratch.bench.members[: len(members)] = members
            if scan_lists(
                queries[start:stop], visits, self._snapshot, slots, scratch.bench, scratch.pending,
                found if rows == count else rows_of(found, start, stop), met[start:stop],
            ):  # fmt: skip
                raise IndexChangedError
            give_back(scratch)

        work = count * probed * catalog.held // self._view.lists * d
        threads = self.settings.threads if work >= SMALL_JOB else 1
        largest = max(min(_CHUNK_ROWS, _LIST_ENTRIES // room, 4 * _LIST_ENTRIES // probed), 1)
        run_chunks(scan, count, even_chunk(count, largest, threads), threads)
        return found, met

    def _choose(self, raw: np.ndarray, probed: int) -> np.ndarray:
        scale = self.catalog.scale
        return self._view.choose(raw * np.float32(scale) if scale else raw, probed)


def _grouped(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[Any, Any]]:
    """From each row's lists: the lists, the rows list after list, and each list's span of those."""
    rows, probed = chosen.shape
    chosen = chosen.ravel()
    if rows == 1:
        return chosen if chosen[-1] >= 0 else chosen[chosen >= 0], _ROW_ZERO, (0, 1)
    order = chosen.argsort(kind="stable")[np.count_nonzero(chosen < 0) :]
    firsts = np.flatnonzero(np.diff(chosen[order], prepend=-1))
    lasts = np.append(firsts[1:], len(order))[: len(firsts)]
    return chosen[order[firsts]], order // probed, (firsts, lasts)
