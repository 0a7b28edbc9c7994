"""From a labelled set to a log, some clicks and the queries that are scored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from csls_rerank import Cosine, CSLSIndex

from .beir import Grades
from .sets import Labelled

DEPTH = 10
CLICKS = 300
_ZIPF_LOG, _ZIPF_SCORED = 1000, 2000
_ONE_TO_ONE = 1.2  # fewer queries an answer than this


class Clicks(NamedTuple):
    queries: np.ndarray
    ids: np.ndarray


@dataclass(frozen=True)
class Task:
    """Ids are rows of the set's stored side. `log`, `clicked` and `tested` are of its queries."""

    source: Labelled
    ids: np.ndarray
    log: np.ndarray
    clicked: np.ndarray
    tested: np.ndarray
    asked: np.ndarray  # rows of `tested`, each as often as the traffic asks it
    seed: int

    @cached_property
    def stored(self) -> np.ndarray:
        return self.source.stored[self.ids]

    @cached_property
    def queries(self) -> np.ndarray:
        return self.source.queries[self.tested]

    @cached_property
    def gold(self) -> list[Grades]:
        return [self.source.gold[row] for row in self.tested]

    @cached_property
    def reference(self) -> np.ndarray:
        rows = np.vstack([self.source.queries[self.log], self.source.unlabelled])
        return np.random.default_rng(self.seed).permutation(rows)

    @cached_property
    def _plain(self) -> CSLSIndex:
        return CSLSIndex.build(self.stored, self.reference[:1], ids=self.ids, method=Cosine())

    @cached_property
    def by_cosine(self) -> np.ndarray:
        return self._plain.search(self.queries, DEPTH).ids

    @cached_property
    def clicks(self) -> Clicks:
        return Clicks(self.source.queries[self.clicked], self.source.answers[self.clicked])

    @cached_property
    def biased_clicks(self) -> Clicks:
        """A fifth click cosine's first result blindly. The rest must see the answer to click it."""
        queries, answers = self.clicks
        shown = self._plain.search(queries, DEPTH).ids
        blind, luck = np.random.default_rng([self.seed, 1]).random((2, len(queries)))
        chance = ((shown == answers[:, None]) / np.sqrt(np.arange(1, DEPTH + 1))).sum(axis=1)
        happens = (blind < 0.2) | (luck < chance)
        return Clicks(queries[happens], np.where(blind < 0.2, shown[:, 0], answers)[happens])


def as_it_comes(source: Labelled, seed: int, with_clicks: bool = False) -> Task:
    """Half of the labelled queries join the log, and the rest are scored."""
    order = np.random.default_rng(seed).permutation(len(source.queries))
    tested, log = (order, order[:0]) if source.presplit else np.array_split(order, 2)
    clicked = log[: min(CLICKS, len(log) // 2) if with_clicks else 0]
    ids = np.arange(len(source.stored))
    if source.queries_an_answer < _ONE_TO_ONE:
        # Nobody asks for the log's answers again. If they stayed, the log would penalise exactly
        # the wrong answers and flatter every method. Clicked answers must stay, so their queries
        # leave the log.
        log = log[len(clicked) :]
        needed = {id_ for row in (*tested, *clicked) for id_ in source.gold[row]}
        ids = np.setdiff1d(ids, list({id_ for row in log for id_ in source.gold[row]} - needed))
    return Task(source, ids, log, clicked, tested, np.arange(len(tested)), seed)


def has_paraphrases(source: Labelled) -> bool:
    return not source.presplit and source.queries_an_answer >= 3


def zipf(source: Labelled, seed: int, exponent: float) -> Task:
    """The item of rank r is wanted in proportion to r ** -exponent, in any of its phrasings.

    The log, the clicks and the scored queries come from different thirds of the queries.
    """
    random = np.random.default_rng(seed)
    demand = (1.0 + random.permutation(len(source.stored))) ** -exponent
    logged, clicked, tested = np.array_split(random.permutation(len(source.queries)), 3)

    def draw(third: np.ndarray, count: int) -> np.ndarray:
        items = source.answers[third]
        weights = demand[items] / np.bincount(items)[items]
        return random.choice(len(third), count, p=weights / weights.sum())

    log, clicks = logged[draw(logged, _ZIPF_LOG)], clicked[draw(clicked, CLICKS)]
    everything = np.arange(len(source.stored))
    labelled = replace(source, unlabelled=source.unlabelled[:0])  # those follow another demand
    return Task(labelled, everything, log, clicks, tested, draw(tested, _ZIPF_SCORED), seed)
