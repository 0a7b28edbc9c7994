"""From a lane's beam to its row of results.

Rescoring an entry also shows how far off the estimates run, and so how many more to rescore.
"""

from typing import NamedTuple

import numpy as np

from ..compiling import rare_step, step
from ..scoring import Scoring, mean_of_found, write_hits
from ..simd import insert_sorted, prefetch
from .beam import ELIGIBLE, clear, entry_at, entry_of, insert, place_of, score_of, tag_of
from .layout import BLURRED, EXPLORED, LOST, SEEN, SIZE, Graph, Scratch, is_eligible
from .records import exact_cosine, prefetch_vector, rounding_noise

_LEAST = 10  # entries that are rescored in any case
_AHEAD = 3  # vectors on their way from memory
_MARGIN = 2  # standard deviations of the error
# Estimates are too coarse if their errors spread over this much of the beam's range of scores.
_BLUR = 0.35


class Errors(NamedTuple):
    """Of exact cosines less their estimates."""

    number: int
    total: float
    squares: float
    least_spread: float


@step
def _spread(errors: Errors) -> float:
    variance = (errors.squares - errors.total * errors.total / errors.number) / errors.number
    return max(np.sqrt(max(variance, 0.0)), errors.least_spread)


@step
def _margin(errors: Errors) -> float:
    """What an estimate may be too low by."""
    return errors.total / errors.number + _MARGIN * _spread(errors)


@step
def _drop_ineligible(beam: np.ndarray, size: int, share: np.float32) -> int:
    """Returns the new size, or 0 if far more ineligible nodes lead the beam than chance would put
    there. The query's own topic is then left out, and its answers are scattered over others."""
    kept = 0
    for i in range(size):
        if kept < _LEAST and (i - kept - 16) * share > 3 * _LEAST * (1 - share):
            return 0
        beam[kept] = beam[i]
        kept += beam[i] & ELIGIBLE != 0
    return kept


@rare_step
def _rescore(
    graph: Graph, scratch: Scratch, scoring: Scoring, query: np.ndarray, lane: int,
    size: int, k: int, least: int, errors: Errors,
) -> Errors:  # fmt: skip
    """The beam's first `least` entries, and those that may still enter the best `k`.
    Where `least` is 0: those that may still enter the nearest."""
    beam, trail, cosines = scratch.beams[lane], scratch.trails[lane], scratch.cosines[lane]
    asked, bar = 0, np.inf
    for i in range(size):
        if i >= least:
            bar = (score_of(scratch.best[k - 1]) if least else scratch.nearest[0]) - _margin(errors)
        while asked < min(i + _AHEAD, size) and (asked < least or score_of(beam[asked]) >= bar):
            prefetch_vector(graph, trail[place_of(beam[asked])])
            asked += 1
        if i == asked:
            break
        place = place_of(beam[i])
        cosine, slot = exact_cosine(graph, query, trail[place]), trail[place] - len(graph.stand_ins)
        prefetch(scoring.ids, slot)
        error = np.float64(cosine - cosines[place])
        number, total, squares, least_spread = errors
        errors = Errors(number + 1, total + error, squares + error * error, least_spread)
        cosines[place] = -np.inf  # so that it is not rescored again
        insert(scratch.best, k, entry_of(cosine - np.float32(0.5) * scoring.penalties[slot], slot))
        insert_sorted(scratch.nearest, scoring.query_k, cosine)
    return errors


@step
def _list_by_cosine(
    graph: Graph, scratch: Scratch, eligible: np.ndarray, lane: int, most: int, bar: np.float32
) -> int:
    """Fills the beam anew, with the eligible nodes of the trail whose estimates pass `bar`."""
    beam, trail, cosines = scratch.beams[lane], scratch.trails[lane], scratch.cosines[lane]
    count, size = np.uint64(0), 0
    for place in range(scratch.counters[lane, SEEN]):
        scratch.passed[count] = place
        count += np.uint64(cosines[place] > bar)
    clear(beam, most)
    for place in scratch.passed[:count]:
        if is_eligible(graph, eligible, trail[place]):
            insert(beam, most, entry_at(cosines[place], place))
            size += 1
    return min(size, most)


@rare_step
def finish(
    graph: Graph, scratch: Scratch, scoring: Scoring, query: np.ndarray, eligible: np.ndarray,
    share: np.float32, depth: int, lane: int, reciprocal: bool, scores: np.ndarray, ids: np.ndarray,
) -> int:  # fmt: skip
    """Writes the row, and returns the lane's status."""
    beam, k, query_k = scratch.beams[lane], min(len(ids), depth), scoring.query_k
    if _drop_ineligible(beam, scratch.counters[lane, SIZE], share) < depth:
        return LOST
    clear(scratch.best, k)
    for i in range(query_k + 16):
        scratch.nearest[i] = -np.inf if i < query_k else np.inf

    last = scratch.trails[lane, place_of(beam[k - 1])]
    noise = rounding_noise(graph.records, scratch, lane, last)
    errors, least = Errors(0, 0.0, 0.0, np.float64(noise)), max(k, query_k, _LEAST)
    errors = _rescore(graph, scratch, scoring, query, lane, depth, k, least, errors)
    extent = score_of(beam[k // 2]) - score_of(beam[depth - 1])
    if len(graph.records) and errors.number == depth and _spread(errors) > _BLUR * extent:
        return BLURRED
    if query_k:  # hubs count in r_k(x), and their penalties keep them out of the beam
        bar = np.float32(scratch.nearest[0] - _margin(errors))
        size = _list_by_cosine(graph, scratch, eligible, lane, min(2 * query_k, depth), bar)
        _rescore(graph, scratch, scoring, query, lane, size, k, np.int64(0), errors)

    for i in range(k):
        scores[i], ids[i] = score_of(scratch.best[i]), tag_of(scratch.best[i])
    write_hits(scoring, scores, ids, k, mean_of_found(scratch.nearest, query_k), reciprocal)
    return EXPLORED
