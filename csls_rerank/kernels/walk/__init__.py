"""Beam search over an HNSW graph, steered by the penalised score, for a few queries at a time.

    explore    follow links -> estimate cosines -> admit to the beam -> choose the next node
    rescore    exact cosines for as much of the beam as the estimates' error calls for
    records    what a cosine is estimated from: a few cache lines for each node
    beam       a sorted list, kept without branches
    layout     the arrays that the steps share

Nearly every read misses the cache. So each query has a lane, where a step asks for what the
next one needs, and the other lanes take their turns while it arrives. Lanes share nothing, so a
batch changes no result.
"""

import numpy as np

from ..compiling import Flags, IntMatrixOut, Matrix, MatrixOut, per_query_kernel
from ..scoring import GAVE_UP, Scoring
from .beam import place_of
from .explore import enter, explore
from .layout import BLURRED, EXPLORED, SEEN, SIZE, STATUS, Codebook, Graph, Scratch
from .records import code_queries, prefetch_ends
from .rescore import finish

TOO_COARSE = -3  # in a row's first id: it needs a walk without the records
_USUALLY_RESCORED = 13


@per_query_kernel
def walk(
    graph: Graph, codebook: Codebook, scratch: Scratch, scoring: Scoring, eligible: Flags,
    share: float, depth: int, reciprocal: bool,
    queries: Matrix, scores: MatrixOut, ids: IntMatrixOut,
) -> int:  # fmt: skip
    """`share` of the nodes are eligible. Returns how many rows it marked GAVE_UP or TOO_COARSE."""
    failed, counters = 0, scratch.counters
    for first in range(0, len(queries), len(counters)):
        group = queries[first : first + len(counters)]
        for lane in range(len(group)):
            enter(graph, scratch, lane)
        if len(graph.records):
            code_queries(codebook, scratch, group)
        explore(graph, scratch, scoring.penalties, group, eligible, depth)
        for lane in range(len(group)):
            trail = scratch.trails[lane]
            for rank in range(min(counters[lane, SIZE], _USUALLY_RESCORED)):
                prefetch_ends(graph, trail[place_of(scratch.beams[lane, rank])])
            for place in range(counters[lane, SEEN]):
                scratch.seen[lane, np.uint64(trail[place] >> 6)] = 0
        for lane in range(len(group)):
            row, status = first + lane, counters[lane, STATUS]
            if status == EXPLORED:
                status = finish(
                    graph, scratch, scoring, group[lane], eligible, share, depth, lane,
                    reciprocal, scores[row], ids[row],
                )  # fmt: skip
            if status != EXPLORED:
                ids[row, 0] = TOO_COARSE if status == BLURRED else GAVE_UP
                failed += 1
    return failed
