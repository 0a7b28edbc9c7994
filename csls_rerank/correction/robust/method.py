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
from ..reference import Reference
from . import alignment, teaching
from .draft import from_stored
from .log import from_log
from .penalty import RobustModel, places_of
from .stored import Stored
from .whitening import LEAST_ROWS

_CLICK_SAMPLE = 8192
_BONUS_KEPT = 0.4  # once the map has learnt from the clicks: more only hides unclicked vectors
_TRIED_STRENGTHS, _TRIED_WEIGHTS = (1.0, 0.3, 4.0), (1.0, 0.3, 1.6)


@dataclass(frozen=True)
class RobustCSLS(Method):
    """CSLS for real query logs: it whitens lightly, tells popular vectors from hubs, and learns
    from clicks. Its penalties suit only queries that went through its map.

    Args:
        whitening: scales the strength that the fit chooses; 0 turns whitening off.
        weight: scales the penalty for being near many reference queries.
    """

    name = "robust"
    maps = True
    takes_clicks = True
    whitening: float = 1.0
    weight: float = 1.0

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
    hub_weight = model.rule.hub_weight * method.weight
    return replace(model, method=method, rule=model.rule._replace(hub_weight=hub_weight))


def _learn(strength: float, blocks: Blocks, evidence: Evidence) -> RobustModel:
    stored, ids, reference = Stored(blocks), evidence.ids, evidence.reference
    if stored.count < 2:
        return RobustModel.empty(RobustCSLS(), stored.d)
    queries, clicked = _stored_clicks(evidence.clicks, ids)
    with serial_blas():  # so that the threads do not change the sums
        if reference is None or len(reference) < LEAST_ROWS:
            draft = from_stored(stored, clicked, strength)
        else:
            draft = from_log(stored, reference, clicked, strength)
        if queries is not None:
            raw, clicked = queries
            penalties = draft.model(RobustCSLS(), stored, ids).measure(blocks, ids).penalties
            taught = teaching.with_clicks(draft.map, stored, raw, clicked, penalties)
            draft = replace(draft, map=taught, bonus=_BONUS_KEPT * draft.bonus)
        return draft.model(RobustCSLS(), stored, ids)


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
