"""From candidates to scores and ids.

Every search ends in `write_hits`, with r_k(x) as `mean_of_found` of the best cosines that it saw.
`rank_row` is the one re-ranker, for an engine's candidates and a caller's alike.
"""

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
GAVE_UP = -2  # as a row's first id: the searcher must scan for that query
BLANK_PENALTY = 1e4  # of a zero vector, which sinks it in any store
COSINE_LIMIT = 1.5  # leaves room for a compressed store's estimates


class Scoring(NamedTuple):
    """Arrays by slot, and the rule  score = gain * (cosine - penalty / 2) - r_k(x)."""

    ids: IntsOut
    buckets: Int32sOut
    penalties: FloatsOut
    radii: FloatsOut  # cosine to the k-th nearest reference query
    lengths: FloatsOut  # of the vectors as the engine holds them; empty for 1
    gain: int
    query_k: int
    rounding: float  # of a cosine: lets a query that is itself the k-th nearest pass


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
        if not reciprocal or cosine >= scoring.radii[slot] - scoring.rounding:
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


@rare_step
def rank_row(
    scoring: Scoring,
    cosines: np.ndarray,
    slots: np.ndarray,
    count: int,
    nearest: np.ndarray,
    reciprocal: bool,
    scores: np.ndarray,
    ids: np.ndarray,
) -> None:
    """One result row from `count` candidates. `nearest` is scratch for query_k + 16 values."""
    size, query_k = min(len(ids), count), min(scoring.query_k, count)
    clear(scores, ids, size)
    for i in range(query_k + 16):
        nearest[i] = -np.inf if i < query_k else np.inf
    for i in range(count):
        # A compressed index only estimates, and may overshoot.
        cosine = min(max(cosines[i], np.float32(-1)), np.float32(1))
        keep(scores, ids, size, cosine - np.float32(0.5) * scoring.penalties[slots[i]], slots[i])
        if cosine > nearest[0]:
            insert_sorted(nearest, query_k, cosine)
    sort_best_first(scores, ids, size)
    write_hits(scoring, scores, ids, size, mean_of_found(nearest, query_k), reciprocal)


@per_query_kernel
def resolve(
    scoring: Scoring,
    distances: MatrixOut,
    labels: IntMatrixOut,
    by_id: bool,
    eligible: Flags,
    form: int,
    query_length: float,
) -> bool:
    """Turns an engine's lists into cosines and slots in place, with -1 for what may not be
    returned. False if a label is unknown."""
    one = np.float32(1)
    for row in range(len(labels)):
        for i in range(labels.shape[1]):
            slot = labels[row, i]
            if slot < 0:
                continue
            slot = slot_of(scoring.ids, scoring.buckets, slot) if by_id else slot
            if not 0 <= slot < len(scoring.ids):
                return False
            prefetch(scoring.penalties, slot)
            labels[row, i] = slot if not len(eligible) or eligible[slot] else -1
            length = scoring.lengths[slot] if len(scoring.lengths) else one
            product = one - distances[row, i] if form == ONE_MINUS_PRODUCT else distances[row, i]
            if form == SQUARED_L2:
                product = np.float32(0.5) * (query_length**2 + length**2 - product)
            distances[row, i] = product / (length * query_length)
    return True


@per_query_kernel
def rank_slots(
    scoring: Scoring,
    cosines: MatrixOut,
    slots: IntMatrixOut,
    wanted: int,
    nearest: FloatsOut,
    reciprocal: bool,
    scores: MatrixOut,
    ids: IntMatrixOut,
) -> int:
    """Overwrites the lists. Returns how many rows GAVE_UP, with fewer than `wanted` slots."""
    gave_up = 0
    for row in range(len(ids)):
        count = 0
        for i in range(slots.shape[1]):
            slot = slots[row, i]
            cosines[row, count], slots[row, count] = cosines[row, i], slot
            count += slot >= 0
        if count < wanted:
            ids[row, 0] = GAVE_UP
            gave_up += 1
        else:
            rank_row(
                scoring, cosines[row], slots[row], count, nearest, reciprocal, scores[row], ids[row]
            )
    return gave_up


@kernel
def rank_lists(
    cosines: Matrix,
    ids: IntMatrix,
    penalties: Matrix,
    gain: int,
    query_k: int,
    floats: MatrixOut,
    ints: IntMatrixOut,
    scores: MatrixOut,
    found: IntMatrixOut,
) -> int:
    """Re-ranks a caller's lists. Returns the flat position of an unusable entry, or -1.

    Each list is copied to the two rows of `ints` and three of `floats`, 16 wider than it, and
    ranked as a little index of its own.
    """
    none, zero = floats[0, :0], np.float32(0)
    scoring = Scoring(ints[0], none.view(np.int32), floats[0], floats[0], none, gain, query_k, zero)
    for row in range(len(ids)):
        count = 0
        for i in range(ids.shape[1]):
            cosine, penalty = cosines[row, i], penalties[row, i]
            if ids[row, i] == -1 or penalty == BLANK_PENALTY:
                continue
            if ids[row, i] < 0 or not abs(cosine) <= COSINE_LIMIT or not abs(penalty) < np.inf:
                return row * ids.shape[1] + i
            ints[0, count], ints[1, count] = ids[row, i], count
            floats[0, count], floats[1, count] = penalty, cosine
            count += 1
        rank_row(
            scoring, floats[1], ints[1], count, floats[2], np.bool_(False), scores[row], found[row]
        )
    return -1
