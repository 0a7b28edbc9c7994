"""Paired comparison of two rankings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_RESAMPLES = 4000


@dataclass(frozen=True)
class Comparison:
    """One metric under cosine and under the method, with the gain's 95% interval."""

    cosine: float
    method: float
    gain: float
    low: float
    high: float
    wins: int
    losses: int


def compare(cosine: np.ndarray, method: np.ndarray, seed: int) -> Comparison:
    """A paired bootstrap over the queries' values."""
    gains = method.astype(np.float64) - cosine
    # Resampling queries is a multinomial draw over their few distinct gains.
    values, counts = np.unique(gains, return_counts=True)
    draws = np.random.default_rng(seed).multinomial(len(gains), counts / len(gains), _RESAMPLES)
    low, high = np.quantile((draws * values).sum(axis=1) / len(gains), [0.025, 0.975])
    return Comparison(
        float(cosine.mean()), float(method.mean()), float(gains.mean()), float(low), float(high),
        int((gains > 0).sum()), int((gains < 0).sum()),
    )  # fmt: skip


def compare_ranks(
    cosine: np.ndarray, method: np.ndarray, ks: Iterable[int], seed: int
) -> dict[str, Comparison]:
    """From the rank of each query's best right answer: 1 for first, infinite for not found."""
    metrics = {f"recall@{k}": compare(cosine <= k, method <= k, seed) for k in ks}
    return metrics | {"mrr": compare(1 / cosine, 1 / method, seed)}


def comparison_rows(metrics: dict[str, Comparison], method: str) -> list[list[str]]:
    return [["", "cosine", method, "gain", "95% interval", "wins", "losses"]] + [
        [
            name.replace("recall", "Recall").replace("mrr", "MRR"),
            f"{row.cosine:.3f}",
            f"{row.method:.3f}",
            f"{row.gain:+.3f}",
            f"{row.low:+.3f} to {row.high:+.3f}",
            str(row.wins),
            str(row.losses),
        ]
        for name, row in metrics.items()
    ]
