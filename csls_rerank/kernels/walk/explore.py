"""One lane's way through the graph.

One beam serves every level. Above the lowest only its best node is expanded, and all nodes seen
on the way down stay candidates. It ends with the best `depth` eligible nodes, among the
ineligible ones that beat them.
"""

import numpy as np

from ..compiling import rare_step, step
from ..simd import prefetch
from .beam import (
    ELIGIBLE,
    EXPANDED,
    NOTHING,
    entry_at,
    first_unexpanded,
    insert,
    place_of,
    score_of,
)  # fmt: skip
from .layout import (
    ENDING,
    ESTIMATED,
    EXPLORED,
    EXPLORING,
    FIRST_LINK,
    KEPT,
    LAST_LINK,
    LEVEL,
    LOST,
    NODE,
    SEEN,
    SIZE,
    STATUS,
    Graph,
    Scratch,
    is_eligible,
    node_count,
    penalty_of,
)  # fmt: skip
from .records import TOGETHER, estimate, exact_cosine, prefetch_ends, prefetch_vector

_FEW_LANES = 4
_ZERO, _ONE, _HALF = np.uint64(0), np.uint64(1), np.float32(0.5)


@step
def enter(graph: Graph, scratch: Scratch, lane: int) -> None:
    counters = scratch.counters[lane]
    counters[STATUS], counters[LEVEL], counters[NODE] = EXPLORING, graph.top_level, graph.entry
    counters[ESTIMATED], counters[SEEN], counters[SIZE], counters[KEPT] = 0, 1, 0, 0
    scratch.trails[lane, 0] = graph.entry
    scratch.seen[lane, graph.entry >> 6] = 1 << (graph.entry & 63)
    for i in range(scratch.beams.shape[1]):
        scratch.beams[lane, i] = NOTHING


@step
def _follow_links(graph: Graph, scratch: Scratch, penalties: np.ndarray, lane: int) -> None:
    """Adds the unseen neighbours of the chosen node to the trail, and asks for their memory."""
    counters, trail, seen = scratch.counters[lane], scratch.trails[lane], scratch.seen[lane]
    first = end = np.uint64(counters[SEEN])
    nodes = np.uint64(len(graph.offsets) - 1)
    for link in range(np.uint64(counters[FIRST_LINK]), np.uint64(counters[LAST_LINK])):
        node = np.uint64(np.uint32(graph.neighbours[link]))
        if node >= nodes:  # -1 ends the list
            break
        word, bit = seen[node >> np.uint64(6)], 1 << np.int64(node & np.uint64(63))
        seen[node >> np.uint64(6)], trail[end] = word | bit, node
        end += np.uint64(not word & bit)
    counters[SEEN] = end
    for place in range(first, end):
        prefetch(penalties, trail[place] - len(graph.stand_ins))
        if not len(graph.records):
            prefetch_ends(graph, trail[place])
    if len(graph.records):
        stride = graph.records.shape[1]
        for byte in range(0, stride if stride % 64 == 0 else stride + 63, 64):
            for place in range(first, end):
                prefetch(graph.records, trail[place] * stride + min(byte, stride - 1))


@step
def _estimate_fresh(graph: Graph, scratch: Scratch, query: np.ndarray, lane: int) -> None:
    counters, trail = scratch.counters[lane], scratch.trails[lane]
    first, end = counters[ESTIMATED], counters[SEEN]
    if len(graph.records):
        estimate(graph.records, scratch, lane, first, end)
        return
    for place in range(first, end):
        prefetch_vector(graph, trail[min(place + 2, end - 1)])
        scratch.cosines[lane, place] = exact_cosine(graph, query, trail[place])


@step
def _admit_fresh(
    graph: Graph, scratch: Scratch, penalties: np.ndarray, eligible: np.ndarray, depth: int,
    lane: int,
) -> bool:  # fmt: skip
    """Into the beam, dropping what follows its `depth`th eligible entry. False for lack of room."""
    counters, trail, beam = scratch.counters[lane], scratch.trails[lane], scratch.beams[lane]
    size, kept, cosines, count = counters[SIZE], counters[KEPT], scratch.cosines[lane], _ZERO
    bar = score_of(beam[size - 1]) if kept == depth else np.float32(-np.inf)
    for place in range(np.uint64(counters[ESTIMATED]), np.uint64(counters[SEEN])):
        scratch.passed[count] = place
        penalty = penalty_of(graph, penalties, trail[place])
        count += np.uint64(cosines[place] - _HALF * penalty > bar)
    counters[ESTIMATED] = counters[SEEN]

    size += np.int64(count)
    filtered = len(eligible) + len(graph.stand_ins) > 0
    span = size if filtered else depth
    if span + 32 >= len(beam):
        return False
    for i in range(count):
        place = np.uint64(scratch.passed[i])
        node = trail[place]
        prefetch(graph.offsets, node)
        entry = entry_at(cosines[place] - _HALF * penalty_of(graph, penalties, node), place)
        wanted = not filtered or is_eligible(graph, eligible, node)
        insert(beam, span, entry | ELIGIBLE * wanted)
        kept += wanted
    if not filtered:
        size = kept = min(size, depth)
    while kept > depth or (kept == depth and not beam[size - 1] & ELIGIBLE):
        size -= 1
        kept -= beam[size] & ELIGIBLE != 0
    counters[SIZE], counters[KEPT] = size, kept
    return True


@step
def _choose_next(graph: Graph, scratch: Scratch, lane: int, improved: bool) -> int:
    """Returns the lane's status."""
    counters, beam = scratch.counters[lane], scratch.beams[lane]
    level, rank = max(counters[LEVEL] - (not improved), 0), 0
    if not level:
        rank = first_unexpanded(beam)
        if rank >= counters[SIZE]:
            _add_unlinked(graph, scratch, lane)
            return ENDING
        beam[rank] |= EXPANDED
    counters[LEVEL], counters[NODE] = level, scratch.trails[lane, place_of(beam[rank])]
    most = graph.level_starts[level + 1] - graph.level_starts[level] + TOGETHER
    unlinked = node_count(graph) - len(graph.offsets) + 1
    return EXPLORING if counters[SEEN] + most + unlinked < len(scratch.passed) else LOST


@step
def _find_links(graph: Graph, scratch: Scratch, lane: int) -> None:
    """Those of the chosen node, and asks for their memory."""
    counters = scratch.counters[lane]
    node, level = np.uint64(counters[NODE]), np.uint64(counters[LEVEL])
    first = graph.offsets[node] + graph.level_starts[level]
    last = min(graph.offsets[node] + graph.level_starts[level + _ONE], graph.offsets[node + _ONE])
    counters[FIRST_LINK], counters[LAST_LINK] = first, last
    for line in range(3):
        prefetch(graph.neighbours, first + 16 * line)


@step
def _look_ahead(graph: Graph, scratch: Scratch, lane: int) -> None:
    """With no other lanes to fill the wait, asks for the links that may come after the next."""
    rank = first_unexpanded(scratch.beams[lane])
    if rank < scratch.counters[lane, SIZE]:
        node = scratch.trails[lane, place_of(scratch.beams[lane, rank])]
        first = graph.offsets[node]
        prefetch(graph.neighbours, first)
        prefetch(graph.neighbours, first + 16)


@step
def _add_unlinked(graph: Graph, scratch: Scratch, lane: int) -> None:
    counters = scratch.counters[lane]
    for node in range(len(graph.offsets) - 1, node_count(graph)):
        scratch.trails[lane, counters[SEEN]] = node
        counters[SEEN] += 1


@rare_step
def explore(
    graph: Graph, scratch: Scratch, penalties: np.ndarray, queries: np.ndarray,
    eligible: np.ndarray, depth: int,
) -> None:  # fmt: skip
    """Until every lane is EXPLORED, LOST or BLURRED."""
    lanes, busy = len(queries), True
    while busy:
        busy = False
        for lane in range(lanes):
            counters, beam = scratch.counters[lane], scratch.beams[lane]
            status, best = counters[STATUS], beam[0]
            if status > ENDING:
                continue
            _estimate_fresh(graph, scratch, queries[lane], lane)
            if not _admit_fresh(graph, scratch, penalties, eligible, depth, lane):
                counters[STATUS] = LOST
            elif status == ENDING:
                counters[STATUS] = EXPLORED
            else:
                counters[STATUS] = _choose_next(graph, scratch, lane, beam[0] != best)
                busy = True
        # Finding a page's address stalls the processor, but it finds several at once.
        for lane in range(lanes):
            _find_links(graph, scratch, lane)
        for lane in range(lanes):
            if scratch.counters[lane, STATUS] == EXPLORING:
                _follow_links(graph, scratch, penalties, lane)
                if lanes < _FEW_LANES:
                    _look_ahead(graph, scratch, lane)
