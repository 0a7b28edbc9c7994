"""What a fit learns from a log of queries, step by step."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...support.arrays import sample_rows
from ..reference import Reference
from . import demand, teaching
from .draft import Draft
from .linear import LowRankMap
from .shortlist import Shortlist
from .stored import Stored
from .whitening import Leading, query_whitening

_SAMPLE = 4096
_HALF_TRUSTED = 70  # queries, at which everything is learnt by half
_HALF_EVEN = 250  # queries: in a shorter log, skew is hard to see

# How much is at stake shows in the part of cosine's answers that a light whitening changes.
_SURE, _USUAL, _WEAK = 0.1, 0.18, (0.25, 0.45)
_STRENGTHS = (0.5, 4.0)
_STRONG = (_SURE, 0.15)
_SHIFT_SPARED, _PENALTY_SPARED = 0.5, 0.6  # for a strong encoder, which has little to gain
_CLICKS_HEEDED = 0.3  # at least, however sure the ranking is
_HUBS_PART = 0.7  # of a weak encoder's skew

# The part of the log beyond even demand from which it counts as skewed, and how much more
# chance and left-over hubs put there when each vector has about one query.
_SKEWED, _SKEW_OF_FEW = 0.06, 0.15
_MOST_SHARE = 8  # so that a long log shows no more of its skew than a short one
_SPARE_SHARES = 8  # that a vector keeps too under even demand
_HUB_WEIGHTS = (0.35, 0.9)  # under skewed demand, and under even demand
_SHARES_COUNTED = (3, 2)  # the same: a vector's own queries are only part of its hubness


class Whitened(NamedTuple):
    queries: LowRankMap
    stored: LowRankMap
    changed: float  # the part of cosine's answers that the light trial changed
    strong: float  # from 0 to 1


def from_log(stored: Stored, reference: Reference, clicked: np.ndarray, strength: float) -> Draft:
    log, times = reference.vectors, demand.times_asked(reference)
    some = sample_rows(len(log), _SAMPLE)
    sample = log if len(some) == len(log) else log[some]
    trust = 1 / (1 + (_HALF_TRUSTED / len(log)) ** 2)

    by_cosine = stored.answers(sample)
    near, side, changed, strong = _whiten(stored, sample, by_cosine, strength, trust)
    mapping = near.then(side.down, side.up)
    shortlist = Shortlist.of(stored, near(log), side)
    answers = shortlist.rows[:, 0]

    def cosine_answers(rows: np.ndarray) -> np.ndarray:
        return by_cosine[rows] if sample is log else stored.answers(log[rows])

    excess, beyond = demand.popularity(answers, times, stored.count, cosine_answers)
    weak = float(np.interp(changed, _WEAK, (0, 1)))
    believed = trust * (1 - _HUBS_PART * weak)
    bonus = demand.with_clicks(believed * demand.log_bonus(excess), clicked)

    # Under even demand a crowd shows a hub, so the log is thinned less and penalises more.
    share = min(demand.fair_share(len(log), stored.count), _MOST_SHARE)
    skew = beyond / max(1 - changed, 0.1) / (_SKEWED + _SKEW_OF_FEW / share**2)
    even = max(1 - skew, weak) / (1 + (_HALF_EVEN / len(log)) ** 2)
    balance = shortlist.balance(even)
    kept = demand.thin(shortlist.answers(balance), int(share * (1 + _SPARE_SHARES * even**2)))
    k = 1 + int(share * np.interp(even, (0, 1), _SHARES_COUNTED))
    hub_weight = trust * float(np.interp(even, (0, 1), _HUB_WEIGHTS))
    # Where most vectors have no query, those near one are mostly just the ones that are wanted.
    hub_weight *= 1 - _PENALTY_SPARED * strong * max(1 - len(log) / stored.count, 0)

    doubt = math.sqrt(min(changed / _SURE, 1))  # a sure ranking has little to gain from demand
    chosen = shortlist.answers(balance + bonus)[some]
    if bonus.any():
        bonus *= max(doubt, _CLICKS_HEEDED * bool(len(clicked))) * stored.margin(mapping(sample))
    mapping = teaching.with_crowds(
        mapping, stored, side, sample, chosen, times[some], believed * doubt
    )
    found = stored.take(answers[some]) - side.shift
    return Draft(mapping, side, log[kept], k, hub_weight, sample, trust * found, bonus)


def _whiten(
    stored: Stored, queries: np.ndarray, by_cosine: np.ndarray, strength: float, trust: float
) -> Whitened:
    """A light trial gives better answers to learn from, and shows how strong to be."""
    leading = Leading.of(stored.sample - stored.centre, strength * _STRENGTHS[1])
    light = min(strength, 1)
    trial = query_whitening(stored, queries, by_cosine, light * trust)
    answers = stored.answers(trial(queries), LowRankMap(stored.centre, *leading.damping(light)))
    changed = float((answers != by_cosine).mean())

    strength *= float(np.clip((changed / _USUAL) ** 2, *_STRENGTHS)) ** trust
    near = query_whitening(stored, queries, answers, strength * trust)
    strong = float(np.interp(changed, _STRONG, (1, 0)))
    return Whitened(
        LowRankMap(trust * (1 - _SHIFT_SPARED * strong) * near.shift, near.down, near.up),
        LowRankMap(trust * stored.centre, *leading.damping(strength * math.sqrt(trust))),
        changed,
        strong,
    )
