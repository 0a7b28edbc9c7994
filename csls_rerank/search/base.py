"""What every way of searching shares: filters, padding, and an exact scan to fall back on."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import IndexChangedError
from ..catalog.catalog import Contents
from ..correction.methods import Method
from ..exact.nearest import WORTH_CODING, Columns, Ranked, best_of
from ..exact.results import SearchResult, empty_result, padded_result
from ..inputs import as_threads, unit_vectors
from ..kernels.scoring import INNER_PRODUCT, UNKNOWN_LABEL, Scoring, rank_candidates, score_lists
from ..kernels.vectors import listed_cosines
from ..support.arrays import NO_FLAGS, NO_FLOATS, block_ranges, centre_of
from ..support.threads import run_chunks

_RANKED_AT_ONCE = 1 << 14  # candidates


class Settings(NamedTuple):
    method: Method
    query_centre: np.ndarray | None  # for int8 codes; None to keep no codes
    threads: int | None


class Request(NamedTuple):
    k: int
    depth: int
    allowed: np.ndarray | None  # sorted live slots
    reciprocal: bool


class Searcher(ABC):
    name: str
    # The depth is calibrated on so many queries. The target leaves room above the promised 98%
    # for sampling error and unseen queries.
    calibration_queries, target_recall = 400, 0.992

    def __init__(self, contents: Contents, settings: Settings) -> None:
        self.contents, self.settings = contents, settings
        self.threads = as_threads(settings.threads)
        self.refresh(0)

    def refresh(self, first_changed: int) -> None:
        """Follows a change to the contents; vectors before this slot are as they were."""
        table, method = self.contents.table, self.settings.method
        self.scoring = Scoring(
            table["ids"], table.buckets, table["penalties"], table["radii"], table.lengths,
            method.gain, min(method.query_k, table.live),
        )  # fmt: skip
        self.live, self.held, self._alive = table.live, self.contents.held, table.eligible
        self.view = self.contents.engine.float_view()

    def rescored(self, **changes: Any) -> Searcher:
        """A twin with other fields of `Scoring`, valid until the next change."""
        twin = copy.copy(self)
        twin.scoring = self.scoring._replace(**changes)
        return twin

    def by_cosine(self) -> Searcher:
        zeros = np.zeros(len(self.scoring.penalties), np.float32)
        return self.rescored(penalties=zeros, gain=1, query_k=0)

    @abstractmethod
    def search(self, queries: np.ndarray, request: Request) -> SearchResult:
        """For at least one unit query, and at least one eligible vector."""

    def count_eligible(self, request: Request) -> int:
        return self.live if request.allowed is None else len(request.allowed)

    def eligible(self, request: Request) -> np.ndarray:
        if request.allowed is None:
            return self._alive
        mask = np.zeros(len(self.scoring.ids), bool)
        mask[request.allowed] = True
        return mask

    def few_eligible(self, request: Request, read_cost: float) -> bool:
        """Whether reading them all costs less than searching deep enough to meet them.

        The batch's size plays no part, so that it cannot change a query's result.
        """
        eligible = self.count_eligible(request)
        return eligible < self.held and eligible**2 * read_cost <= request.depth * self.held

    def scan(self, queries: np.ndarray, request: Request) -> SearchResult:
        """Exact search that streams the eligible vectors."""
        contents, scoring = self.contents, self.scoring
        slots = contents.table.live_slots() if request.allowed is None else request.allowed
        if self.view is not None and len(queries) * len(slots) <= 2 * len(slots) + 1024:
            return self._scan_in_place(queries, slots, request)
        read, k = contents.reader(), min(request.k, len(slots))
        coded = len(queries) >= WORTH_CODING and self.settings.query_centre is not None
        best: list[Ranked] = []
        for start, stop in block_ranges(len(slots), contents.d):
            block = slots[start:stop]
            rows = read(block) if self.view is not None else unit_vectors(read(block), "index")
            centre = centre_of(queries) if coded else None
            plain, penalised = Columns(rows, centre, self.threads, contents.length_error).nearest(
                queries, scoring.query_k, k, scoring.penalties[block]
            )
            penalised = Ranked(penalised.values, np.append(block, -1)[penalised.columns])
            best = [
                best_of([*best[:1], plain], scoring.query_k),
                best_of([*best[1:], penalised], k),
            ]
        return self.score(best[0], best[1], request)

    def _scan_in_place(
        self, queries: np.ndarray, slots: np.ndarray, request: Request
    ) -> SearchResult:
        assert self.view is not None
        listed = slots[None].repeat(len(queries), axis=0)
        cosines = np.empty(listed.shape, np.float32)
        listed_cosines(queries, listed, self.view, 0, cosines)
        return self.rank_cosines(cosines, listed, request)[0]

    def rank_cosines(
        self, cosines: np.ndarray, slots: np.ndarray, request: Request, wanted: int = 0
    ) -> tuple[SearchResult, int]:
        scoring = self.scoring._replace(lengths=NO_FLOATS)
        return self.rank(scoring, cosines, slots, INNER_PRODUCT, NO_FLAGS, False, wanted, request)

    def rank(
        self, scoring: Scoring, distances: np.ndarray, labels: np.ndarray, form: int,
        eligible: np.ndarray, keyed: bool, wanted: int, request: Request,
    ) -> tuple[SearchResult, int]:  # fmt: skip
        """`rank_candidates`, on all threads if the lists are long."""
        result = empty_result(len(labels), request.k)
        rule = form, eligible, keyed, wanted, request.reciprocal
        if labels.size <= _RANKED_AT_ONCE:
            short = rank_candidates(scoring, distances, labels, *rule, *result)
        else:
            counts = []

            def rank_rows(start: int, stop: int) -> None:
                rows = slice(start, stop)
                scores, ids = result.scores[rows], result.ids[rows]
                counts.append(
                    rank_candidates(scoring, distances[rows], labels[rows], *rule, scores, ids)
                )

            run_chunks(rank_rows, len(labels), _RANKED_AT_ONCE // labels.shape[1] + 1, self.threads)
            short = UNKNOWN_LABEL if UNKNOWN_LABEL in counts else sum(counts)
        if short == UNKNOWN_LABEL:
            raise IndexChangedError
        return result, short

    def score(self, plain: Ranked, penalised: Ranked, request: Request) -> SearchResult:
        rows, found = penalised.values.shape
        result = (empty_result if found == request.k else padded_result)(rows, request.k)
        result.scores[:, :found], result.ids[:, :found] = penalised
        score_lists(self.scoring, np.ascontiguousarray(plain.values), *result, request.reciprocal)
        return result
