"""The default search depth, measured on queries like the live ones."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..catalog.catalog import Catalog
from ..catalog.table import Table
from ..correction.model import QueryMap
from ..correction.reference import Reference
from ..exact.results import SearchResult
from ..inputs import unit_vectors
from ..support.arrays import sample_rows
from .base import Strategy

_SMALL, _MOST = 48, 1 << 16
_NO_GAIN = 0.002
_TIE = 2e-6
_WATCHED = 96
_BLENDED = 8  # stored vectors in a made-up query
log = logging.getLogger(__name__)

# Mapped and raw queries to their top 10 at a depth, or for None exactly.
Search = Callable[[np.ndarray, np.ndarray, int | None], SearchResult]


class Depth(NamedTuple):
    at_ten: int
    size: int  # of the index when it was measured
    reach: float  # the engine's probes, then
    hits: Sequence[int] = ()  # some of the ids that it was measured to find

    def is_outdated(self, table: Table) -> bool:
        """Also when the queries' own topics are removed, which leaves them far from the rest."""
        if table.findable != self.size and not self.size / 2 < table.findable < 2 * self.size:
            return True
        gone = np.count_nonzero(table.find(np.array(self.hits, np.int64)) < 0)
        return bool(gone > max(len(self.hits) / 8, 8))

    def for_k(self, k: int) -> int:
        """Longer lists need less depth for each hit."""
        if k <= 10:
            return self.at_ten
        return int(max(self.at_ten * (k / 10) ** 0.75, 1.5 * k))


class Probes(NamedTuple):
    """Where queries for measuring come from."""

    reference: Reference | None
    map: QueryMap | None

    def sample(self, catalog: Catalog, size: int) -> np.ndarray:
        if self.reference is None:
            return catalog.sample(size)
        return self.reference.vectors[sample_rows(len(self.reference), size)]

    def made_up(self, catalog: Catalog, size: int) -> np.ndarray:
        """Blends of stored vectors and reference queries. Like a vague query they are near no
        stored vector and drawn to the hubs, which is what takes depth."""
        random, stored = np.random.default_rng(0), catalog.sample(size)
        known = self.sample(catalog, size)
        blends = sum(stored[random.integers(len(stored), size=size)] for _ in range(_BLENDED))
        blends = unit_vectors(blends, "probes", blanks=True)
        blends[::2] += known[random.integers(len(known), size=len(blends[::2]))]
        return unit_vectors(blends[blends.any(axis=1)], "probes")

    def mapped(self, queries: np.ndarray) -> np.ndarray:
        return queries if self.map is None or not len(queries) else self.map(queries)


class _Group(NamedTuple):
    queries: np.ndarray
    raw: np.ndarray
    exact: SearchResult

    def recall(self, found: SearchResult) -> float:
        """Of the top 10 or of the first result, whichever is worse. A hit that ties with the
        last of the exact list is as good as that one, but not as any better one."""
        scores, ids = self.exact
        right = (found.ids[:, :, None] == ids[:, None, :]).any(axis=2)
        right |= np.abs(found.scores - scores[:, -1:]) < _TIE
        first = (found.ids == ids[:, :1]).any(axis=1) | (found.scores[:, 0] > scores[:, 0] - _TIE)
        return min(float(right.mean()), float(first.mean()))


def _groups(strategy: Strategy, search: Search, probes: Probes) -> list[_Group]:
    """The reference, and made-up queries where that says too little about live ones."""
    catalog, size = strategy.catalog, strategy.calibration_queries

    def group(raw: np.ndarray) -> _Group:
        queries = probes.mapped(raw)
        return _Group(queries, raw, search(queries, raw, None))

    if probes.reference is None:
        return [group(probes.made_up(catalog, size))]
    queries, raw, (scores, ids) = group(probes.sample(catalog, size))
    order = ids[:, 0].argsort(kind="stable")
    repeats = np.arange(len(ids)) - ids[order, 0].searchsorted(ids[order, 0])
    rows = order[repeats <= size // 100]  # paraphrases of one need must not drown the others
    groups = [_Group(queries[rows], raw[rows], SearchResult(scores[rows], ids[rows]))]
    if np.count_nonzero(repeats == 0) < min(size, catalog.table.findable) // 4:
        groups.append(group(probes.made_up(catalog, size)))
    return groups


def calibrate(
    strategy: Strategy, search: Search, scans: Callable[[int], bool], probes: Probes
) -> Depth:
    """About the least depth that finds the exact top 10, or as much of it as any depth does."""
    count, reach = strategy.catalog.table.findable, strategy.catalog.engine.probes()
    least = strategy.least_depth
    if least is None or count <= _SMALL:
        return Depth(2 * _SMALL, count, reach or 0)
    groups, tried = _groups(strategy, search, probes), [least]

    @cache
    def recall(depth: int) -> float:
        return min(each.recall(search(each.queries, each.raw, depth)) for each in groups)

    target = strategy.target_recall
    while recall(depth := tried[-1]) < target:
        stalled = len(tried) > 2 and 0 < recall(depth) < recall(tried[-3]) + _NO_GAIN
        if stalled or depth >= min(count, _MOST):
            # The engine's own settings or compression set the limit, not the depth.
            target = max(map(recall, tried)) * (1 - _NO_GAIN if reach is None else target)
            break
        tried.append(2 * depth)
    depth = next(depth for depth in tried if recall(depth) >= target)
    too_low = max(depth // 2, least)
    while depth > 1.15 * too_low:
        middle = round((depth * too_low) ** 0.5)
        too_low, depth = (too_low, middle) if recall(middle) >= target else (middle, depth)
    log.info("calibrated a depth of %d on %d vectors: recall %.3f", depth, count, recall(depth))
    if scans(depth):  # the strategy is untried there, so it must not take over as the index grows
        depth *= 4
    hits = np.unique(groups[0].exact.ids)
    hits = hits[sample_rows(len(hits), _WATCHED)].tolist()
    # A small index may double before the next measurement, and depth costs it little.
    return Depth(max(depth, _SMALL) if count < 1000 else depth, count, reach or 0, hits)
