"""Mutual best pairs between two sets of vectors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import xxhash

from .correction.blocks import Blocks, array_source
from .correction.csls import CSLS
from .correction.methods import Method, Sinkhorn, as_method
from .correction.reference import Reference
from .inputs import as_number, as_threads, unit_vectors
from .support.progress import progress_bar

_LISTED = 8  # targets kept for each source
_ROUNDING = 1e-6
_ROWS_AT_ONCE = 8192


class Matches(NamedTuple):
    """Row numbers of the pairs, in source order, and their scores."""

    source: np.ndarray
    target: np.ndarray
    scores: np.ndarray


def match(
    source: Any,
    target: Any,
    method: Method = CSLS(),
    *,
    threshold: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Matches:
    """The pairs in which each is the other's best match, exactly; of identical rows, the first.

    Each side is the other's reference, as given. Scores are those of `CSLSIndex.search` from
    source to target, and `threshold` is the least score kept.
    """
    method, threads = as_method(method), as_threads(threads)
    least = -np.inf if threshold is None else as_number(threshold, "threshold")
    sources = Reference(unit_vectors(source, "source"))
    targets = Reference(unit_vectors(target, "target", sources.vectors.shape[1] or None))
    if not len(sources) or not len(targets):
        return Matches(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))

    def blocks(side: Reference, other: Reference) -> Blocks:
        return Blocks(array_source(side.vectors), threads, progress).against(other)

    if isinstance(method, Sinkhorn):
        potentials = method.potentials(blocks(targets, sources))
        target_penalties, source_penalties = (2 * method.weight * side for side in potentials[:2])
    else:
        target_penalties = method.penalties(blocks(targets, sources))
    if not isinstance(method, CSLS):
        target_penalties = target_penalties[_first_twins(targets.vectors)]

    count, listed = len(sources), min(_LISTED, len(targets))
    values, chosen = np.empty((count, listed), np.float32), np.empty((count, listed), np.int64)
    query_terms = np.zeros(count, np.float32)
    columns, query_k = targets.columns(sources.vectors, threads), min(method.query_k, len(targets))
    size = max(_ROWS_AT_ONCE * 16 // max(query_k, 16), 1)
    with progress_bar("matching", count, progress) as advance:
        for start in range(0, count, size):
            rows = slice(start, start + size)
            plain, (values[rows], chosen[rows]) = columns.nearest(
                sources.vectors[rows], query_k, listed, target_penalties
            )
            query_terms[rows] = plain.values.sum(axis=1, dtype=np.float64) / max(query_k, 1)
            advance(len(plain.values))

    if isinstance(method, CSLS):
        source_penalties = np.float32(method.weight) * query_terms
    else:
        if not isinstance(method, Sinkhorn):
            source_penalties = method.penalties(blocks(sources, targets))
        source_penalties = source_penalties[_first_twins(sources.vectors)]
    scores = method.gain * values[:, 0] - query_terms
    joint = values - source_penalties[:, None] / 2
    pairs = _mutual(
        joint, chosen, np.flatnonzero(scores >= least), sources, targets, source_penalties, threads
    )
    return Matches(pairs, chosen[pairs, 0], scores[pairs])


def _first_twins(units: np.ndarray) -> list[int]:
    """Each row's first identical row. BLAS can round twins' penalties apart, and break a tie."""
    first: dict[bytes, int] = {}
    return [first.setdefault(xxhash.xxh3_128_digest(row), i) for i, row in enumerate(units)]


def _mutual(
    joint: np.ndarray,
    chosen: np.ndarray,
    wanted: np.ndarray,
    sources: Reference,
    targets: Reference,
    source_penalties: np.ndarray,
    threads: int,
) -> np.ndarray:
    """Those `wanted` sources that are their best target's best source.

    `joint` scores each source's list with both penalties, so it ranks in both directions.
    A pair that is not listed scores no more than the end of its source's list. That settles
    most pairs, and the rest get a search from the target's side.
    """
    best = np.full(len(targets), -np.inf, np.float32)
    np.maximum.at(best, chosen.ravel(), joint.ravel())
    rivals = np.bincount(chosen[joint >= best[chosen] - _ROUNDING], minlength=len(targets))
    pairs = wanted[joint[wanted, 0] >= best[chosen[wanted, 0]] - _ROUNDING]
    partners = chosen[pairs, 0]
    settled = (rivals[partners] == 1) & (joint[pairs, 0] > joint[:, -1].max() + _ROUNDING)

    doubtful, places = np.unique(partners[~settled], return_inverse=True)
    winners = np.empty(len(doubtful), np.int64)
    for start in range(0, len(doubtful), _ROWS_AT_ONCE):
        rows = targets.vectors[doubtful[start : start + _ROWS_AT_ONCE]]
        found = sources.columns(rows, threads).nearest(rows, 0, 1, source_penalties)[1]
        winners[start : start + len(rows)] = found.columns[:, 0]
    settled[~settled] = winners[places] == pairs[~settled]
    return pairs[settled]
