"""From candidates to scores and ids."""

from typing import NamedTuple

import numpy as np

from .compiling import (
    Flags,
    FloatsOut,
    Int32sOut,
    IntMatrix,
    IntMatrixOut,
    IntsOut,
    Matrix,
    MatrixOut,
    kernel,
    per_query_kernel,
    rare_step,
    step,
)
from .heap import clear, keep, sort_best_first
from .lookup import slot_of
from .simd import insert_sorted, prefetch

# What an engine's distance is. INNER_PRODUCT is also the form of a ready cosine.
INNER_PRODUCT, ONE_MINUS_PRODUCT, SQUARED_L2 = 0, 1, 2
UNKNOWN_LABEL = -1
COSINE_LIMIT = 1.5  # leaves room for a compressed store's estimates
_RADIUS_ROUNDING = 1e-6  # lets a query that is itself the k-th nearest pass


class Scoring(NamedTuple):
    """Arrays by slot, and the rule  score = gain * (cosine - penalty / 2) - r_k(x)."""

    ids: IntsOut
    buckets: Int32sOut
    penalties: FloatsOut
    radii: FloatsOut  # cosine to the k-th nearest reference query
    lengths: FloatsOut  # of the vectors as the engine holds them; empty for 1
    gain: int
    query_k: int


@step
def mean_of_found(values: np.ndarray, size: int) -> np.float32:
    total, count = 0.0, 0
    for i in range(size):
        if values[i] > -np.inf:
            total += values[i]
            count += 1
    return np.float32(total / max(count, 1))


@rare_step
def write_hits(
    scoring: Scoring,
    scores: np.ndarray,
    ids: np.ndarray,
    size: int,
    query_term: np.float32,
    reciprocal: bool,
) -> None:
    """Turns `size` sorted penalised cosines and slots into a padded result row, in place."""
    count = 0
    for i in range(size):
        value, slot = scores[i], ids[i]
        if slot < 0:
            break
        cosine = value + np.float32(0.5) * scoring.penalties[slot]
        if not reciprocal or cosine >= scoring.radii[slot] - _RADIUS_ROUNDING:
            scores[count] = np.float32(scoring.gain) * value - query_term
            ids[count] = scoring.ids[slot]
            count += 1
    for i in range(count, len(ids)):
        scores[i] = -np.inf
        ids[i] = -1


@per_query_kernel
def score_lists(
    scoring: Scoring, cosines: Matrix, scores: MatrixOut, ids: IntMatrixOut, reciprocal: bool
) -> None:
    """For exact lists: each query's best cosines, and its best penalised ones with slots."""
    for row in range(len(ids)):
        query_term = mean_of_found(cosines[row], cosines.shape[1])
        write_hits(scoring, scores[row], ids[row], ids.shape[1], query_term, reciprocal)


@kernel
def labels_to_slots(scoring: Scoring, labels: IntMatrixOut, eligible: Flags, keyed: bool) -> bool:
    """In place, with -1 for padding and for what may not be returned. False if one is unknown."""
    for row in range(len(labels)):
        for i in range(labels.shape[1]):
            slot = _slot(scoring, labels[row, i], eligible, keyed)
            if slot < -1:
                return False
            labels[row, i] = slot
    return True


@step
def _slot(scoring: Scoring, label: int, eligible: np.ndarray, keyed: bool) -> int:
    """-1 for padding or an ineligible slot, and -2 for a label that the table lacks."""
    if label < 0:
        return -1
    slot = slot_of(scoring.ids, scoring.buckets, label) if keyed else label
    if not 0 <= slot < len(scoring.ids):
        return -2
    return slot if not len(eligible) or eligible[slot] else -1


@step
def _cosine(distance: np.float32, form: int, length: np.float32) -> np.float32:
    if form == ONE_MINUS_PRODUCT:
        distance = np.float32(1) - distance
    elif form == SQUARED_L2:
        distance = np.float32(0.5) * (np.float32(1) + length * length - distance)
    # A compressed index only estimates, and may overshoot.
    return min(max(distance / length, np.float32(-1)), np.float32(1))


@per_query_kernel
def rank_candidates(
    scoring: Scoring,
    distances: MatrixOut,
    labels: IntMatrixOut,
    form: int,
    eligible: Flags,
    keyed: bool,
    wanted: int,
    reciprocal: bool,
    scores: MatrixOut,
    ids: IntMatrixOut,
) -> int:
    """Re-ranks an engine's lists, using them as scratch space.

    Returns how many rows had fewer than `wanted` candidates, or UNKNOWN_LABEL.
    Leaves each row's number of candidates in `labels[:, 0]`.
    """
    short = 0
    for row in range(len(ids)):
        cosines, slots, count = distances[row], labels[row], 0
        for i in range(len(slots)):
            slot = _slot(scoring, slots[i], eligible, keyed)
            if slot < -1:
                return UNKNOWN_LABEL
            if slot >= 0:
                prefetch(scoring.penalties, slot)
                cosines[count], slots[count] = cosines[i], slot
                count += 1
        for i in range(count):
            length = scoring.lengths[slots[i]] if len(scoring.lengths) else np.float32(1)
            cosines[i] = _cosine(cosines[i], form, length)

        size = min(ids.shape[1], count)
        clear(scores[row], ids[row], size)
        for i in range(count):
            value = cosines[i] - np.float32(0.5) * scoring.penalties[slots[i]]
            keep(scores[row], ids[row], size, value, slots[i])
        sort_best_first(scores[row], ids[row], size)

        nearest = _move_best_to_front(cosines, slots, count, scoring.query_k)
        write_hits(
            scoring, scores[row], ids[row], size, mean_of_found(cosines, nearest), reciprocal
        )
        if len(slots):
            slots[0] = count
        short += count < wanted
    return short


@step
def _move_best_to_front(values: np.ndarray, tags: np.ndarray, count: int, k: int) -> int:
    k = min(k, count)
    if k:
        # Grows a heap from the front: each value enters before its place is needed.
        for size in range(1, k):
            node = size
            while node and values[node] < values[(node - 1) // 2]:
                parent = (node - 1) // 2
                values[node], values[parent] = values[parent], values[node]
                node = parent
        for i in range(k, count):
            keep(values, tags, k, values[i], tags[i])
    return k


@kernel
def rank_lists(
    cosines: Matrix,
    ids: IntMatrix,
    penalties: Matrix,
    gain: int,
    nearest: FloatsOut,
    scores: MatrixOut,
    found: IntMatrixOut,
) -> int:
    """Re-ranks a caller's lists. Returns the flat position of an unusable entry, or -1.

    `nearest` is scratch space for r_k(x): k values and 16 more.
    """
    width, query_k = ids.shape[1], len(nearest) - 16
    size = min(found.shape[1], width)
    for row in range(len(ids)):
        best, places = scores[row], found[row]
        clear(best, places, len(best))
        for i in range(len(nearest)):
            nearest[i] = -np.inf if i < query_k else np.inf
        for i in range(width):
            cosine, penalty = cosines[row, i], penalties[row, i]
            if ids[row, i] == -1:
                continue
            if ids[row, i] < 0 or not abs(cosine) <= COSINE_LIMIT or not abs(penalty) < np.inf:
                return row * width + i
            cosine = _cosine(cosine, INNER_PRODUCT, np.float32(1))
            keep(best, places, size, cosine - np.float32(0.5) * penalty, i)
            if cosine > nearest[0]:
                insert_sorted(nearest, query_k, cosine)
        sort_best_first(best, places, size)
        query_term = mean_of_found(nearest, query_k)
        for i in range(size):
            if places[i] >= 0:
                best[i], places[i] = np.float32(gain) * best[i] - query_term, ids[row, places[i]]
    return -1
