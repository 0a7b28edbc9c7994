"""The default search depth, measured on the reference."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .base import Request, Searcher

_K = 10
_LEAST, _MOST = 24, 1 << 16
_NO_GAIN = 0.002


class Depth(NamedTuple):
    at_ten: int
    size: int  # of the index when it was measured
    reach: float  # the engine's, then

    def for_k(self, k: int) -> int:
        """Longer lists need less depth for each hit."""
        if k <= _K:
            return self.at_ten
        return int(max(self.at_ten * (k / _K) ** 0.75, 1.5 * k))


def calibrate(searcher: Searcher, queries: np.ndarray) -> Depth:
    """The least depth that finds the exact top 10, or as much of it as any depth does."""
    engine, live = searcher.contents.engine, searcher.live
    if engine.scans or live <= _LEAST:
        return Depth(2 * _LEAST, live, engine.reach())
    searcher = searcher.rescored(query_k=0)  # without r_k(x), which varies with the depth
    exact = searcher.scan(queries, Request(_K, live, None, False))
    recalls: dict[int, float] = {}

    def recall(depth: int) -> float:
        if depth not in recalls:
            found = searcher.search(queries, Request(_K, depth, None, False))
            same = found.ids[:, :, None] == exact.ids[:, None, :]
            tied = np.abs(found.scores[:, :, None] - exact.scores[:, None, :]) < 2e-6
            recalls[depth] = float((same | tied).any(axis=2).mean())
        return recalls[depth]

    depth, target = _LEAST, searcher.target_recall
    while recall(depth) < target:
        if depth >= min(live, _MOST) or (
            depth >= 4 * _LEAST and 0 < recall(depth) < recall(depth // 4) + _NO_GAIN
        ):
            # The engine's own settings or compression set the limit, not the depth.
            target = max(recalls.values()) * (target if engine.partial else 1 - _NO_GAIN)
            depth = min(tried for tried, share in recalls.items() if share >= target)
            break
        depth *= 2
    if depth > _LEAST and recall(depth * 3 // 4) >= target:
        depth = depth * 3 // 4
    # A small index may double before the next measurement, and depth costs it little.
    return Depth(
        max(depth, min(2 * live, 2 * _LEAST)) if live < 1000 else depth, live, engine.reach()
    )
