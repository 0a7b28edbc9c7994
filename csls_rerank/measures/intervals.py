"""A paired gain, with an interval that holds however few queries changed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

_Z = 1.959964  # leaves 2.5% in each tail


@dataclass(frozen=True)
class Comparison:
    """One metric under cosine (or another baseline) and the method, with a 95% interval."""

    cosine: float
    method: float
    gain: float
    low: float
    high: float
    wins: int
    losses: int


def paired(cosine: np.ndarray, method: np.ndarray) -> Comparison:
    """From each query's two values, which lie between 0 and 1."""
    gains = (np.asarray(method, np.float64) - cosine).round(12)  # rounding alone is no win
    return Comparison(
        float(cosine.mean()), float(method.mean()), float(gains.mean()),
        _lower_bound(gains), -_lower_bound(-gains), int((gains > 0).sum()), int((gains < 0).sum()),
    )  # fmt: skip


def _lower_bound(gains: np.ndarray) -> float:
    """The 2.5% point of the mean under flat Dirichlet weights, after adding one total loss.

    That is Gaffke's bound for a bounded mean. The added loss stands for what a small sample may
    have missed; on wins and losses, it makes the bound clear 0 when the exact sign test does.
    The point comes from a saddlepoint approximation, so no draws are needed: weights tilt toward
    the losses until the tilt is as unlikely as _Z.
    """
    values, counts = np.unique(np.append(gains, -1), return_counts=True)
    if len(values) == 1:
        return -1.0
    total, gentle, steep = len(gains) + 1, -16.0, 16.0
    for _ in range(36):
        tilt = (gentle + steep) / 2
        weights = 1 / (1 + math.exp(tilt) * (values + 1))
        weights *= total / (counts @ weights)
        root = math.sqrt(max(-2 * (counts @ np.log(weights)), 0))
        spread = math.sqrt(counts @ (weights - 1) ** 2)
        if root > 0.1 and root + math.log(spread / root) / root > _Z:
            steep = tilt
        else:
            gentle = tilt
    return float((counts * weights) @ values / total)
