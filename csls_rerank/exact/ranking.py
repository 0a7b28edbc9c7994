"""Candidates to results, on as many threads as they are worth."""

from __future__ import annotations

import numpy as np

from ..kernels.scoring import Scoring, rank_slots, score_lists
from ..support.threads import run_chunks
from .nearest import Ranked
from .results import SearchResult, empty_result, padded_result

_RANKED_AT_ONCE = 1 << 14  # candidates
Found = tuple[SearchResult, bool]  # and whether any row is marked GAVE_UP


def rank(
    scoring: Scoring, cosines: np.ndarray, slots: np.ndarray, k: int, reciprocal: bool,
    threads: int, wanted: int = 0,
) -> Found:  # fmt: skip
    """Overwrites the lists, in which -1 is a gap. A row with fewer than `wanted` gives up."""
    scores, ids = result = empty_result(len(slots), k)
    room = scoring.query_k + 16
    if slots.size <= _RANKED_AT_ONCE:
        nearest = np.empty(room, np.float32)
        gave_up = rank_slots(scoring, cosines, slots, wanted, nearest, reciprocal, scores, ids)
        return result, gave_up > 0
    counts = []

    def rank_rows(start: int, stop: int) -> None:
        rows, nearest = slice(start, stop), np.empty(room, np.float32)
        lists, out = (cosines[rows], slots[rows]), (scores[rows], ids[rows])
        counts.append(rank_slots(scoring, *lists, wanted, nearest, reciprocal, *out))

    run_chunks(rank_rows, len(slots), _RANKED_AT_ONCE // slots.shape[1] + 1, threads)
    return result, any(counts)


def score(
    scoring: Scoring, plain: Ranked, penalised: Ranked, k: int, reciprocal: bool
) -> SearchResult:
    """For lists that are ranked already: the best by cosine, and the best with the penalty."""
    rows, found = penalised.values.shape
    result = (empty_result if found == k else padded_result)(rows, k)
    result.scores[:, :found], result.ids[:, :found] = penalised
    score_lists(scoring, np.ascontiguousarray(plain.values), *result, reciprocal)
    return result
