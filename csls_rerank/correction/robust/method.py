"""RobustCSLS's settings, and the order of its fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...inputs import as_number
from ...support.arrays import sample_rows
from ...support.threads import serial_blas
from ..blocks import Blocks
from ..clicks import Clicks
from ..csls import CSLS
from ..model import MAX_WEIGHT, Candidate, Evidence, Measured, Method, Model
from ..reference import Reference, keep_distinct
from . import alignment, demand, teaching
from .linear import LowRankMap
from .penalty import Discounts, RobustModel, Rule, places_of
from .stored import Stored
from .whitening import LEAST_ROWS, query_whitening, self_whitening, whitening

_WEIGHT = 0.75
_LENGTH_WEIGHT = 0.65  # of what would normalise the whitened vector for its best query
_QUERY_SAMPLE, _CLICK_SAMPLE, _SELF_SAMPLE = 4096, 8192, 32768
_HALF_TRUSTED = 30  # reference rows
_SELF_STRENGTH, _SELF_WEIGHT, _SELF_K = 0.25, 0.15, 3
_TRIED_STRENGTHS, _TRIED_WEIGHTS = (1.0, 3.0, 10.0), (_WEIGHT, 0.25, 1.25)


@dataclass(frozen=True)
class RobustCSLS(Method):
    """CSLS for real query logs: it whitens lightly, tells popular vectors from hubs, and learns
    from clicks. Its penalties suit only queries that went through its map.

    Args:
        whitening: its strength, from 0 for none. Weak encoders gain from more, strong ones lose.
        weight: of the penalty for being near many reference queries.
    """

    name = "robust"
    maps = True
    takes_clicks = True
    whitening: float = 1.0
    weight: float = _WEIGHT

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["whitening"] = as_number(self.whitening, "whitening", 0, 100)

    @property
    def least_reference(self) -> int:
        return 0

    @classmethod
    def adds_in_one_pass(cls, reference: Reference | None) -> bool:
        return True

    def fit(self, blocks: Blocks, evidence: Evidence) -> tuple[Model, Measured]:
        model = _weighted(_learn(self.whitening, blocks, evidence), self)
        return model, model.measure(blocks, evidence.ids)

    def restore(self, settings: dict[str, Any], arrays: dict[str, np.ndarray], d: int) -> Model:
        return RobustModel.restore(self, settings, arrays, d)

    def for_matching(self, sources: np.ndarray, targets: np.ndarray, threads: int) -> Method:
        alignment.align(sources, targets, self.whitening, threads)
        return CSLS(alignment.NEIGHBOURS, min(self.weight / RobustCSLS.weight, MAX_WEIGHT))

    @classmethod
    def candidates(cls, blocks: Blocks, evidence: Evidence) -> Iterator[Candidate]:
        for strength in _TRIED_STRENGTHS:
            learnt = _learn(strength, blocks, evidence)
            terms = learnt.terms(blocks)
            for weight in _TRIED_WEIGHTS:
                model = _weighted(learnt, cls(strength, weight))
                yield Candidate(
                    model.method, model.from_terms(terms, evidence.ids).penalties, model.map
                )


def _weighted(model: RobustModel, method: RobustCSLS) -> RobustModel:
    """Nothing that is learnt depends on the weight, so `tune` tries several for one fit."""
    hub_weight = model.rule.hub_weight * method.weight / _WEIGHT
    return replace(model, method=method, rule=model.rule._replace(hub_weight=hub_weight))


@dataclass(frozen=True)
class Draft:
    """All of a model that is settled before its map has learnt from clicks."""

    map: LowRankMap
    side: LowRankMap
    kept: np.ndarray  # the thinned reference, unmapped
    k: int
    hub_weight: float
    queries: np.ndarray  # a sample of the reference, which sets the scales
    found: np.ndarray  # their answers' vectors, centred
    bonus: np.ndarray  # by stored row
    twins: bool = False

    def model(self, stored: Stored, ids: np.ndarray) -> RobustModel:
        mapped = self.map(self.queries)
        best = max(float(np.einsum("ij,ij->", mapped, self.found)) / len(mapped), 0)
        length = float(self.side.lengths(stored.sample).mean())
        length_weight = 2 * _LENGTH_WEIGHT * best / max(length, 1e-4)
        rows = np.flatnonzero(self.bonus)
        rows = rows[np.argsort(ids[rows])]
        amounts = 2 * (stored.margin(mapped) if len(rows) else 0) * self.bonus[rows]
        return RobustModel(
            method=RobustCSLS(),
            reference=Reference(self.map(self.kept)),
            map=self.map,
            side=self.side,
            rule=Rule(self.k, self.hub_weight, length_weight, -length_weight * length),
            discounts=Discounts(ids[rows].astype(np.int64), amounts.astype(np.float32)),
            twins=self.twins,
        )


def _learn(strength: float, blocks: Blocks, evidence: Evidence) -> RobustModel:
    stored, ids, reference = Stored(blocks), evidence.ids, evidence.reference
    if stored.count < 2:
        return RobustModel.empty(RobustCSLS(), stored.d)
    queries, clicked = _stored_clicks(evidence.clicks, ids)
    with serial_blas():  # so that the threads do not change the sums
        if reference is None or len(reference) < LEAST_ROWS:
            draft = _from_stored(stored, clicked, strength)
        else:
            draft = _from_log(stored, reference, clicked, strength)
        if queries is not None:
            raw, clicked = queries
            penalties = draft.model(stored, ids).measure(blocks, ids).penalties
            lesson = teaching.click_lesson(stored, raw, draft.map(raw), clicked, penalties)
            draft = replace(draft, map=draft.map.then(*lesson))
        return draft.model(stored, ids)


def _stored_clicks(
    clicks: Clicks | None, ids: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray] | None, np.ndarray]:
    """A sample of the clicks' queries with their rows, and the rows of all the clicks."""
    if clicks is None:
        return None, np.empty(0, np.int64)
    order = np.argsort(ids)
    places = places_of(clicks.ids, ids[order])
    valid = np.flatnonzero(places >= 0)
    rows = order[places[valid]]
    if clicks.queries is None or not len(valid):
        return None, rows
    some = sample_rows(len(valid), _CLICK_SAMPLE)
    return (clicks.queries[valid[some]], rows[some]), rows


def _from_stored(stored: Stored, clicked: np.ndarray, strength: float) -> Draft:
    """Without a log the queries may be unlike the stored vectors, so everything is slight."""
    side = self_whitening(stored.sample, _SELF_STRENGTH * strength)
    kept = keep_distinct(stored.take(sample_rows(stored.count, _SELF_SAMPLE)))[0]
    bonus = np.zeros(stored.count)
    if len(clicked):
        bonus = demand.with_clicks(bonus, clicked)
    mapping = side.then(side.down, side.up)
    return Draft(
        mapping, side, kept, _SELF_K, _SELF_WEIGHT, stored.sample, stored.sample, bonus, twins=True
    )


def _from_log(stored: Stored, reference: Reference, clicked: np.ndarray, strength: float) -> Draft:
    log, times = reference.vectors, demand.times_asked(reference)
    some = sample_rows(len(log), _QUERY_SAMPLE)
    whole = len(some) == len(log)
    sample, side = log if whole else log[some], whitening(stored.sample, strength)

    def whiten(answers: np.ndarray) -> LowRankMap:
        found = stored.take(answers) - stored.centre
        return query_whitening(sample, answers, found, stored.centre, stored.count, strength)

    by_cosine = stored.answers(sample)
    near = whiten(stored.answers(whiten(by_cosine)(sample), side))
    whitened = near(log)
    answers = stored.answers(whitened, side)

    # Hubs owe their queries to cosine; popular vectors keep them under whitening too.
    total = float(times.sum())
    suspects = np.flatnonzero(demand.excess(answers, times, stored.count, total)[answers] > 1)
    if len(suspects):
        raw = by_cosine[suspects] if whole else stored.answers(log[suspects])
        suspects = suspects[raw == answers[suspects]]
    bonus = demand.log_bonus(demand.excess(answers[suspects], times[suspects], stored.count, total))
    if len(clicked):
        bonus = demand.with_clicks(bonus, clicked)

    mapping, chosen = near.then(side.down, side.up), answers[some]
    found = stored.take(chosen)
    if bonus.any():
        discounts = (2 * stored.margin(whitened, side) * bonus).astype(np.float32)
        chosen = stored.answers(whitened[some], side, -discounts)
    crowded = np.bincount(chosen, times[some])[chosen] >= teaching.CROWD
    if crowded.any():
        targets = side.then(side.down, side.up)(stored.take(chosen[crowded]))
        pull = teaching.crowd_pull(mapping(sample[crowded]), targets, float(crowded.mean()))
        mapping = mapping.then(*pull)

    kept, share = demand.thin(answers, stored.count)
    weight = _WEIGHT * len(log) / (len(log) + _HALF_TRUSTED)
    return Draft(
        mapping, side, log[kept], 1 + 2 * share, weight, sample, found - stored.centre, bonus
    )
