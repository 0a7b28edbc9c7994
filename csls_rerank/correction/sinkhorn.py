"""Sinkhorn's balancing in a few passes.

A pass over all pairs makes one true iteration, and lists the shares large enough to matter.
The many iterations that convergence needs then run on that list, with the small shares
summed up as a rank-one term. That model is exact at the potentials it was made from, so
when a pass finds the shares balanced, the dense problem is solved.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels.softmax import Shares, balance_step
from .blocks import Blocks
from .model import BothSides, Candidate, Evidence, Method
from .softmax import Scale, measure_scale, softmax_block

_TEMPERATURE = 0.3  # times the spread of the cosines
_LARGE_SHARE = 1 / 3000
# The rank-one term spreads what is really local, so the model's step falls a little short.
_OVERSHOOT = 1.2
_EXACT_PAIRS = 1 << 25  # up to here passes are cheap: use float32, and converge further
_TIGHT, _LOOSE = 0.0002, 0.01
_MAX_PASSES = 100
_STALLED = 0.25  # a pass that changes the imbalance by less has stalled
_MAX_STEPS = 3000
_MAX_SCALING = 1e100
_TRIED_TEMPERATURE, _TRIED_WEIGHTS = 0.4, (0.5, 0.9, 1.0)
_TRIAL_TOLERANCE = 0.05  # enough to compare settings, in about two passes


@dataclass(frozen=True)
class Sinkhorn(Method):
    """Penalties under which every stored vector draws an equal share of the reference.

    The default temperature is 0.3 times the spread of the cosines between the two sides.
    A `weight` below 1 applies only that part of the penalty.
    """

    name = "sinkhorn"
    couples = True
    temperature: float | None = None
    weight: float = 1.0

    def potentials(self, blocks: Blocks) -> Potentials:
        scale = measure_scale(blocks)
        return solve(blocks, self.temperature or _TEMPERATURE * scale.spread, scale)

    def from_potentials(self, side: np.ndarray) -> np.ndarray:
        return np.float32(2 * self.weight) * side

    def penalties(self, blocks: Blocks) -> np.ndarray:
        return self.from_potentials(self.potentials(blocks).stored)

    def both_sides(self, targets: Blocks, sources: Blocks) -> BothSides:
        stored, reference = map(self.from_potentials, self.potentials(targets))
        return BothSides(stored, lambda _: reference)

    @classmethod
    def candidates(cls, blocks: Blocks, evidence: Evidence) -> Iterator[Candidate]:
        blocks = blocks.against(evidence.reference)
        scale = measure_scale(blocks)
        temperature = float(f"{_TRIED_TEMPERATURE * scale.spread:.3g}")
        stored = solve(blocks, temperature, scale, _TRIAL_TOLERANCE).stored
        for weight in _TRIED_WEIGHTS:
            method = cls(temperature, weight)
            yield Candidate(method, method.from_potentials(stored))


class Potentials(NamedTuple):
    """Shares are exp((cosine - stored - reference) / temperature)."""

    stored: np.ndarray
    reference: np.ndarray


class Balanced(NamedTuple):
    stored: np.ndarray
    reference: np.ndarray
    excess: np.ndarray  # of each reference row over its due, as the pass found it

    @property
    def imbalance(self) -> float:
        return float(np.abs(self.excess).mean())


def softmax_pass(
    blocks: Blocks, offsets: np.ndarray, temperature: float, centre: np.ndarray | None
) -> Shares:
    large = _LARGE_SHARE * min(1, blocks.count / blocks.reference_rows)
    parts, rest = [], np.zeros(blocks.reference_rows)
    for _, part in blocks.map("Sinkhorn", softmax_block, offsets, temperature, large, centre):
        parts.append(part[:4])
        rest += part.rest
    levels, counts, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return Shares(levels, counts, columns, values, rest)


def solve(
    blocks: Blocks, temperature: float, scale: Scale, tolerance: float | None = None
) -> Potentials:
    """`tolerance` is the mean imbalance to aim for."""
    if tolerance is None:
        large = blocks.count * blocks.reference_rows > _EXACT_PAIRS
        tolerance = _LOOSE if large else _TIGHT
    centre = scale.centre if tolerance >= _LOOSE else None
    offsets = np.zeros(blocks.reference_rows, np.float32)
    # Cold problems converge only from the solution of a warmer one.
    current = max(temperature, _TEMPERATURE * scale.spread / 2)
    best = last = None
    stalled = False
    for _ in range(_MAX_PASSES):
        found = balance(softmax_pass(blocks, offsets, current, centre), offsets, current, tolerance)
        offsets = offsets + np.float32(_OVERSHOOT) * (found.reference - offsets)
        if current > temperature:
            best = found
            current = max(temperature, current / 2) if found.imbalance < 1 else current
            continue
        # While passes gain fast, the model is good, and the steps after this one will gain too.
        rate = np.clip(found.imbalance / best.imbalance, 1 / 3, 1) if best and last else 1
        if not (best and last) or found.imbalance < best.imbalance:
            best = found
        if found.imbalance * rate**2 < tolerance:
            break
        if last and (stalled := stalled or abs(found.imbalance / last.imbalance - 1) < _STALLED):
            offsets = _extrapolate(last, found)
        last = found
    else:
        if not (best and last) or best.imbalance > max(tolerance, _LOOSE):
            warnings.warn(
                f"Sinkhorn did not converge in {_MAX_PASSES} passes, so some vectors draw over "
                f"their share; pass a temperature above {temperature:.2g}, or use another method",
                RuntimeWarning,
                stacklevel=2,
            )
    assert best
    # A constant can move between the sides; split it evenly, as CSLS does.
    shift = (best.stored.mean() - best.reference.mean()) / 2
    return Potentials(best.stored - shift, best.reference + shift)


def _extrapolate(last: Balanced, found: Balanced) -> np.ndarray:
    """Goes on along the last move, as far as the slopes at its two ends suggest.

    The rank-one term lets shares flow between topics that are really far apart. So the model
    moves a whole topic by a tiny step where it needs a long way.
    """
    move = found.reference - last.reference
    before, now = last.excess @ move, found.excess @ move
    stride = now / max(before - now, now / 2) if now > 0 else 0
    return found.reference + np.float32(stride) * move


def balance(shares: Shares, offsets: np.ndarray, temperature: float, tolerance: float) -> Balanced:
    """Solves the model of one pass."""
    rows, columns = len(shares.levels), len(offsets)
    target = rows / columns
    inverse_totals = np.empty(rows)  # of each row's listed shares, plus 1
    balance_step(*shares[1:4], np.ones(rows), np.ones(columns), inverse_totals, np.zeros(columns))
    row_rests = np.maximum(2 - 1 / inverse_totals, 1e-9)
    column_rests = np.maximum(shares.rest, 1e-30)
    column_rests *= 1 / column_rests.sum()
    row_rests *= max(shares.rest.sum(), 1e-9) / row_rests.sum()

    row_scales, column_scales = np.empty(rows), np.ones(columns)
    imbalances: list[float] = []
    for step in range(_MAX_STEPS):
        totals = np.zeros(columns)
        rests = row_rests * (column_rests * column_scales).sum()
        balance_step(
            shares.counts, shares.columns, shares.values, rests, column_scales, row_scales, totals
        )
        totals += column_rests * (row_rests * row_scales).sum()
        ratios = totals * column_scales / target
        if not step:
            excess = ratios - ratios.mean()
        imbalances.append(float(np.abs(ratios - 1).mean()))
        # Far from the solution the model is rough, and not worth solving closely.
        if imbalances[-1] < max(tolerance / 10, imbalances[0] / 100) or step == _MAX_STEPS - 1:
            break
        # Near balance, overshooting each correction converges several times sooner.
        column_scales /= ratios * np.clip(ratios, 0.7, 1.4) ** 0.8
        np.clip(column_scales, 1 / _MAX_SCALING, _MAX_SCALING, out=column_scales)
    stored = shares.levels - temperature * np.log(row_scales)
    reference = offsets - temperature * np.log(column_scales)
    return Balanced(stored.astype(np.float32), reference.astype(np.float32), excess)
