"""Whether live queries come from the same traffic as the reference."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..correction.reference import repeated_rows

_SAMPLE, _LEAST = 1000, 10  # distinct queries a side
_NEIGHBOURS, _SHUFFLES = 8, 999
_P_VALUE, _SEPARATION = 0.01, 0.53
_SESSION = 10  # rephrasings of one need
_TIGHT = 0.1  # of the reference's mean distance: this close is one need, however many queries


@dataclass(frozen=True)
class Drift:
    """In a mix of live and reference queries, how often neighbours are of one kind."""

    drifted: bool | None  # None with too few distinct queries to tell
    separation: float | None  # 0.5 if the two are alike, 1 if they are apart
    p_value: float | None


def measure_drift(live: np.ndarray, reference: np.ndarray, random: np.random.Generator) -> Drift:
    """A two-sample test on unit rows, with a p-value from shuffled kinds.

    Shuffling is fair only to independent queries. A live query that recurs in the reference would
    pull the kinds together and hide drift, so it is set aside and counts as alike. Rephrasings
    would pull them apart, so one stands for all.
    """
    live = random.permutation(live)
    # Without its repeats a longer log leans more to rare queries, so stop at the same length.
    live = live[~repeated_rows(live)][: len(reference)][:_SAMPLE]
    if len(live) < _LEAST:
        return Drift(None, None, None)
    new = live[~repeated_rows(np.vstack([reference, live]))[len(reference) :]]
    if len(new) <= len(live) * 2 * (_SEPARATION - 0.5):  # too few to matter, however unlike
        return Drift(False, 0.5, 1.0)
    old = random.choice(reference, min(len(reference), 2 * len(live), _SAMPLE), replace=False)
    mixed = np.vstack([new, old])
    distances = 1 - mixed @ mixed.T
    is_new = np.arange(len(mixed)) < len(new)
    alike, chance = _alike(distances, is_new[:, None])[0], 1 - 2 * is_new.var(ddof=1)
    separation = float(0.5 + 0.5 * (alike - chance) / (1 - chance) * len(new) / len(live))
    needs = _one_of_each_need(distances, len(new), random)
    if len(needs) < _LEAST:
        return Drift(None, None, None)
    p_value = _p_value(mixed[needs], is_new[needs], random)
    return Drift(p_value <= _P_VALUE and separation >= _SEPARATION, separation, p_value)


def _one_of_each_need(distances: np.ndarray, new: int, random: np.random.Generator) -> np.ndarray:
    """Rows of the mix, chosen blind to their kind, of which no two are rephrasings.

    Rephrasings are closer than a query usually comes to the other side. Sides far apart would
    then shrink to one query each, so a session's size limits the reach.
    """
    old = distances[new:, new:]
    mates = min(_SESSION, len(old) // 8)
    reach = min(
        *(np.quantile(distances[:new, new:].min(axis=side), 0.6) for side in (0, 1)),
        np.quantile(np.partition(old, mates, axis=1)[:, mates], 0.9),
    )
    close = distances < max(reach, _TIGHT * old.mean())
    taken, kept = np.zeros(len(distances), bool), []
    for row in random.permutation(len(distances)):
        if not taken[row]:
            kept.append(row)
            taken |= close[row]
    return np.array(kept)


def _p_value(units: np.ndarray, kinds: np.ndarray, random: np.random.Generator) -> float:
    """Of the stronger of two signs: neighbours show new topics, and the means a broad shift."""
    shuffled = np.vstack([kinds, random.permuted(np.tile(kinds, (_SHUFFLES, 1)), axis=1)]).T.copy()
    shifts = np.linalg.norm(units.T @ (shuffled - np.float32(kinds.mean())), axis=0)
    signs = np.stack([_alike(1 - units @ units.T, shuffled), shifts])
    ranks = (signs[:, None] >= signs[:, :, None]).sum(axis=2).min(axis=0)
    return float((ranks <= ranks[0]).mean())


def _alike(distances: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """For each column of kinds, the share of neighbours that are of one's own kind."""
    others = np.where(np.eye(len(distances), dtype=bool), np.inf, distances)
    neighbours = np.argpartition(others, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    return (kinds[neighbours] == kinds[:, None]).mean(axis=(0, 1))
