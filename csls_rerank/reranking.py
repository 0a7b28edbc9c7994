"""CSLS for candidate lists from any store."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import NO_FLAGS, NO_FLOATS, as_count, as_integers, as_numbers, check_result_size
from .kernels.scoring import INNER_PRODUCT, Scoring, rank_candidates
from .methods import CSLS, Method, as_method
from .parallel import available_threads, run_chunks
from .search.base import SearchResult, empty_result

_COSINE_LIMIT = 1.5  # leaves room for a compressed store's estimates
_NO_BUCKETS = np.empty(0, np.int32)


def rerank(
    cosines: Any, ids: Any, penalties: Any, k: int = 10, *, method: Method = CSLS()
) -> SearchResult:
    """The best `k` of each query's candidates.

    `cosines`, `ids` and `penalties` share one shape, (queries, candidates) or (candidates,),
    in any order. Id -1 marks padding, whose cosine and penalty are ignored. `method` is the one
    that made the penalties; here it only sets the k of r_k(x).
    """
    k, method = as_count(k, "k"), as_method(method)
    ids = np.atleast_2d(as_integers(ids, "ids"))
    with np.errstate(over="ignore"):
        cosines, penalties = (
            np.atleast_2d(as_numbers(values, name)).astype(np.float32, order="C", copy=False)
            for values, name in ((cosines, "cosines"), (penalties, "penalties"))
        )
    if ids.ndim != 2 or not ids.shape == cosines.shape == penalties.shape:
        raise ValueError(
            f"cosines {cosines.shape}, ids {ids.shape} and penalties {penalties.shape} must share "
            "one shape, (queries, candidates); look the penalties up by id first"
        )
    check_result_size(len(ids), k)
    result = empty_result(len(ids), k)
    depth = ids.shape[1]

    def rank(start: int, stop: int) -> None:
        rows = slice(start, stop)
        padding = ids[rows] < 0
        if (lowest := ids[rows].min(initial=0)) < -1:
            raise ValueError(f"ids holds {lowest}; ids must not be negative, -1 marks padding")
        _check(np.abs(cosines[rows]) <= _COSINE_LIMIT, padding, cosines[rows], start, "cosines")
        _check(np.isfinite(penalties[rows]), padding, penalties[rows], start, "penalties")
        slots = np.arange(padding.size).reshape(padding.shape)
        slots[padding] = -1
        scoring = Scoring(
            ids[rows].flatten(), _NO_BUCKETS, penalties[rows].flatten(), NO_FLOATS, NO_FLOATS,
            method.gain, min(method.query_k, depth),
        )  # fmt: skip
        rank_candidates(
            scoring, cosines[rows].copy(), slots, INNER_PRODUCT, NO_FLAGS, False, 0, False,
            result.scores[rows], result.ids[rows],
        )  # fmt: skip

    run_chunks(rank, len(ids), max(32_768 // max(depth, 1), 1), available_threads())
    return result


def _check(
    sound: np.ndarray, padding: np.ndarray, values: np.ndarray, first: int, name: str
) -> None:
    if not (sound := sound | padding).all():
        row, column = np.argwhere(~sound)[0]
        wanted = "cosines from -1 to 1, not distances" if name == "cosines" else "finite numbers"
        raise ValueError(
            f"{name}: row {first + row} holds {values[row, column]:g}; pass {wanted}, "
            "and mark padding with id -1"
        )
