"""Mutual best pairs between two sets of vectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .correction.blocks import Blocks, array_source
from .correction.methods import DEFAULT_METHOD, as_method
from .correction.model import Method
from .correction.reference import Reference, keep_distinct
from .inputs import as_number, as_threads, unit_vectors
from .measures.thresholds import lowest_threshold
from .support.progress import progress_bar

_LISTED = 8  # targets kept for each source
_ROUNDING = 1e-6
_ROWS_AT_ONCE = 8192


class Matches(NamedTuple):
    """Row numbers of the pairs, in source order, and their scores."""

    source: np.ndarray
    target: np.ndarray
    scores: np.ndarray

    def threshold_for(
        self, precision: float, labels: Mapping[tuple[int, int], bool], confidence: float = 0.9
    ) -> float:
        """The lowest score at and above which at least `precision` of these pairs are right.

        `labels` says of a random sample of them, by `(source, target)`, whether each is right.
        Raises ValueError if the labels cannot vouch for any threshold with that `confidence`.
        """
        precision = as_number(precision, "precision", 0.001, 0.9999)
        confidence = as_number(confidence, "confidence", 0.5, 0.9999)
        if not isinstance(labels, Mapping):
            raise TypeError("labels must be a dict from (source, target) to True or False")
        pairs = zip(self.source.tolist(), self.target.tolist(), strict=True)
        scores = dict(zip(pairs, self.scores.tolist(), strict=True))
        for pair, label in labels.items():
            if pair not in scores:
                raise ValueError(
                    f"labels holds {pair!r}, which is not one of these (source, target) pairs; "
                    "label a random sample of them, the wrong ones too"
                )
            if not isinstance(label, int | np.integer | np.bool_) or label not in (0, 1):
                raise TypeError(f"the label of {pair!r} must be True or False, got {label!r}")
        sampled, right = [scores[pair] for pair in labels], list(labels.values())
        return lowest_threshold(np.array(sampled), np.array(right, bool), precision, confidence)


def match(
    source: Any,
    target: Any,
    method: Method = DEFAULT_METHOD,
    *,
    threshold: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Matches:
    """The pairs in which each is the other's best match, exactly.

    Each side is the other's reference. Repeated rows count once, as the first of them, and a zero
    vector matches nothing. `threshold` is the least score kept: see `Matches.threshold_for`.
    """
    method, threads = as_method(method), as_threads(threads)
    least = -np.inf if threshold is None else as_number(threshold, "threshold")
    sources, source_rows = keep_distinct(unit_vectors(source, "source", blanks=True))
    d = sources.shape[1] or None
    targets, target_rows = keep_distinct(unit_vectors(target, "target", d, blanks=True))
    if not len(sources) or not len(targets):
        return Matches(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
    method = method.for_matching(sources, targets, threads)
    found = _match(Reference(sources), Reference(targets), method, least, threads, progress)
    return Matches(source_rows[found.source], target_rows[found.target], found.scores)


def _match(
    sources: Reference,
    targets: Reference,
    method: Method,
    least: float,
    threads: int,
    progress: bool | None,
) -> Matches:
    def blocks(side: Reference, other: Reference) -> Blocks:
        return Blocks(array_source(side.vectors), threads, progress).against(other)

    penalties = method.both_sides(blocks(targets, sources), blocks(sources, targets))
    count, listed = len(sources), min(_LISTED, len(targets))
    values, chosen = np.empty((count, listed), np.float32), np.empty((count, listed), np.int64)
    query_terms = np.zeros(count, np.float32)
    columns, query_k = targets.columns(sources.vectors, threads), min(method.query_k, len(targets))
    size = max(_ROWS_AT_ONCE * 16 // max(query_k, 16), 1)
    with progress_bar("matching", count, progress) as advance:
        for start in range(0, count, size):
            rows = slice(start, start + size)
            plain, (values[rows], chosen[rows]) = columns.nearest(
                sources.vectors[rows], query_k, listed, penalties.targets
            )
            query_terms[rows] = plain.values.sum(axis=1, dtype=np.float64) / max(query_k, 1)
            advance(len(plain.values))

    source_penalties = penalties.sources(query_terms)
    scores = method.gain * values[:, 0] - query_terms
    joint = values - source_penalties[:, None] / 2
    pairs = _mutual(
        joint, chosen, np.flatnonzero(scores >= least), sources, targets, source_penalties, threads
    )
    return Matches(pairs, chosen[pairs, 0], scores[pairs])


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
