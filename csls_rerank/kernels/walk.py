"""Beam search over a FAISS HNSW graph, steered by the penalised score."""

from typing import NamedTuple

import numpy as np

from .codes import ROW_SIDE, quantise
from .compiling import (
    Codes,
    Flags,
    FloatsOut,
    Int32sOut,
    IntMatrixOut,
    IntsOut,
    Matrix,
    MatrixOut,
    per_query_kernel,
    rare_step,
    step,
)
from .heap import clear, keep, sort_best_first
from .products import code_dot
from .scoring import Scoring, mean_of_found, write_hits
from .simd import prefetch, shift_up
from .vectors import cosine, prefetch_row

GAVE_UP = -2  # in a row's first id
# A beam entry is one sortable int64: the score in fixed point, the node, and a done bit.
_FIXED_POINT = 2.0**22
_NODE_MASK = 2**31 - 1


class Graph(NamedTuple):
    """Views of FAISS's arrays, and our codes: none when walking the float32 vectors."""

    neighbours: Int32sOut
    offsets: IntsOut  # where each node's lists start in `neighbours`
    level_starts: Int32sOut  # where each level starts within a node's lists
    entry: int
    top_level: int
    vectors: MatrixOut
    codes: Codes
    terms: MatrixOut  # scale and shift
    centres: MatrixOut


class Scratch(NamedTuple):
    seen: IntsOut  # one bit a node, all clear between queries
    trail: Int32sOut  # the nodes seen, to clear their bits
    beam: IntsOut
    estimates: FloatsOut  # of one node's neighbours
    nearest: FloatsOut  # the best cosines seen, for r_k(x)
    nearest_nodes: IntsOut
    query_code: Codes


def new_scratch(nodes: int, degree: int, d: int, capacity: int, query_k: int) -> Scratch:
    return Scratch(
        np.zeros(nodes // 64 + 1, np.int64),
        np.empty(min(capacity * degree // 2, nodes) + 2 * degree + 1, np.int32),
        np.empty(capacity + 1, np.int64),
        np.empty(degree, np.float32),
        np.empty(query_k, np.float32),
        np.empty(query_k, np.int64),
        np.zeros((1, -(-d // 64) * 64), np.int8),
    )


@rare_step
def _estimate(
    graph: Graph,
    penalties: np.ndarray,
    queries: np.ndarray,
    row: int,
    query_code: np.ndarray,
    query: tuple[np.float32, np.float32, np.int32],
    nodes: np.ndarray,
    count: int,
    estimates: np.ndarray,
) -> None:
    """Cosines to `count` nodes. The time goes to memory, so reads are asked for early."""
    d = queries.shape[1]
    scale, shift, code_total = query
    for i in range(count):
        prefetch(penalties, nodes[i])
        if len(graph.codes):
            prefetch(graph.terms, 2 * np.int64(nodes[i]))
            prefetch(graph.codes, np.int64(nodes[i]) * d)
        else:
            prefetch(graph.vectors, np.int64(nodes[i]) * d)
    if len(graph.codes):
        for i in range(-4, count):
            if i + 4 < count:
                prefetch_row(graph.codes, np.int64(nodes[i + 4]))
            if i >= 0:
                node = np.uint64(nodes[i])
                product = code_dot(query_code, code_total, graph.codes, np.int64(node) * d, d)
                coded = np.float32(product) * scale * graph.terms[node, 0]
                estimates[i] = coded + shift + graph.terms[node, 1]
    else:
        for i in range(-1, count):
            if i + 1 < count:
                prefetch_row(graph.vectors, np.int64(nodes[i + 1]))
            if i >= 0:
                estimates[i] = cosine(queries, row, graph.vectors, np.int64(nodes[i]))


@step
def _entry(value: np.float32, node: int) -> int:
    return (np.int64(value * np.float32(_FIXED_POINT)) << 32) | (np.int64(node) << 1)


@step
def _node(entry: int) -> int:
    return (entry >> 1) & _NODE_MASK


@step
def _insert(beam: np.ndarray, size: int, entry: int) -> int:
    place, span = 0, size
    while span > 1:
        half = span >> 1
        place += half if beam[np.uint64(place + half - 1)] > entry else 0
        span -= half
    place += size > 0 and beam[place] > entry
    shift_up(beam, place, size)
    beam[place] = entry
    return place


@step
def _unseen_neighbours(graph: Graph, scratch: Scratch, node: int, level: int, used: int) -> int:
    """Appends them to the trail, marks them seen, and returns how many there were."""
    start = graph.offsets[node] + graph.level_starts[level]
    stop = min(graph.offsets[node] + graph.level_starts[level + 1], graph.offsets[node + 1])
    end = np.uint64(used)
    for position in range(start, stop):
        neighbour = np.uint64(np.uint32(graph.neighbours[np.uint64(position)]))
        if neighbour >= np.uint64(len(graph.vectors)):  # -1 ends the list
            break
        word, bit = neighbour >> np.uint64(6), np.int64(neighbour & np.uint64(63))
        seen = scratch.seen[word]
        scratch.trail[end] = neighbour
        end += np.uint64(~(seen >> bit) & 1)
        scratch.seen[word] = seen | (1 << bit)
    return np.int64(end) - used


@step
def _explore(
    graph: Graph,
    scratch: Scratch,
    scoring: Scoring,
    queries: np.ndarray,
    row: int,
    eligible: np.ndarray,
    depth: int,
) -> int:
    """Leaves the best `depth` eligible nodes in the beam, among the ineligible ones that beat
    them. Returns its size, or 0 if the scratch space ran out."""
    beam, trail, estimates = scratch.beam, scratch.trail, scratch.estimates
    query = (np.float32(0), np.float32(0), np.int32(0))
    if len(graph.codes):
        side, code = np.int64(ROW_SIDE), scratch.query_code[0]
        coded = quantise(queries, row, graph.centres, side, np.bool_(False), code)
        query = (coded.scale, coded.shift, np.int32(coded.code_total))
    clear(scratch.nearest, scratch.nearest_nodes, scoring.query_k)

    # One beam serves every level. Above the lowest only its best node is expanded, and all
    # nodes seen on the way down stay candidates.
    trail[0] = graph.entry
    scratch.seen[graph.entry >> 6] = 1 << (graph.entry & 63)
    level, used, count = graph.top_level, 0, 1
    size, kept, cursor = 0, 0, 0
    while True:
        fresh = trail[used:]
        used += count
        _estimate(
            graph, scoring.penalties, queries, row, scratch.query_code, query,
            fresh, count, estimates,
        )  # fmt: skip
        if used + len(estimates) >= len(trail) or size + count >= len(beam):
            size = 0
            break
        improved = False
        for i in range(count):
            node = np.uint64(fresh[i])
            wanted = not len(eligible) or eligible[node]
            if scoring.query_k and estimates[i] > scratch.nearest[0] and wanted:
                keep(
                    scratch.nearest, scratch.nearest_nodes, scoring.query_k,
                    estimates[i], np.int64(node),
                )  # fmt: skip
            entry = _entry(estimates[i] - np.float32(0.5) * scoring.penalties[node], node)
            if kept == depth and entry < beam[size - 1]:
                continue
            prefetch(graph.offsets, node)
            place = _insert(beam, size, entry)
            improved |= place == 0
            cursor = min(cursor, place)
            size += 1
            kept += wanted
            if kept > depth:
                size -= 1
                kept -= 1
            while kept == depth and len(eligible) and not eligible[_node(beam[size - 1])]:
                size -= 1

        if level and not improved:
            level -= 1
        if not level:
            while cursor < size and beam[cursor] & 1:
                cursor += 1
            if cursor >= size:
                break
            beam[cursor] |= 1
        count = _unseen_neighbours(graph, scratch, _node(beam[cursor]), level, used)
        upcoming = cursor + 1
        while upcoming < size and beam[upcoming] & 1:
            upcoming += 1
        if upcoming < size:
            links = graph.offsets[_node(beam[upcoming])]
            prefetch(graph.neighbours, links)
            prefetch(graph.neighbours, links + 16)

    for i in range(used):
        scratch.seen[trail[i] >> 6] = 0
    return size


@per_query_kernel
def walk(
    graph: Graph,
    scratch: Scratch,
    scoring: Scoring,
    queries: Matrix,
    eligible: Flags,
    depth: int,
    wanted: int,
    reciprocal: bool,
    scores: MatrixOut,
    ids: IntMatrixOut,
) -> int:
    """Returns how many rows it marked GAVE_UP, having found fewer than `wanted` nodes."""
    gave_up, beam, k = 0, scratch.beam, min(ids.shape[1], depth)
    for row in range(len(queries)):
        size = _explore(graph, scratch, scoring, queries, row, eligible, depth)

        # Rescoring the nearest nodes also shows how far off the estimates run.
        error = np.float32(1e-6)
        for i in range(scoring.query_k):
            if i + 1 < scoring.query_k:
                prefetch_row(graph.vectors, max(scratch.nearest_nodes[i + 1], 0))
            if scratch.nearest_nodes[i] >= 0:
                exact = cosine(queries, row, graph.vectors, scratch.nearest_nodes[i])
                error = max(error, abs(exact - scratch.nearest[i]))
                scratch.nearest[i] = exact

        best, nodes, rescored = scores[row], ids[row], 0
        clear(best, nodes, k)
        for i in range(size):
            node, estimate = _node(beam[i]), np.float32((beam[i] >> 32) / _FIXED_POINT)
            if rescored >= 10 and estimate + np.float32(2.5) * error < best[0]:
                break
            if len(eligible) and not eligible[node]:
                continue
            if i + 1 < size:
                prefetch_row(graph.vectors, _node(beam[i + 1]))
            exact = cosine(queries, row, graph.vectors, node)
            exact -= np.float32(0.5) * scoring.penalties[node]
            error = max(error, abs(exact - estimate))
            keep(best, nodes, k, exact, node)
            rescored += 1

        if rescored < wanted:
            nodes[0] = GAVE_UP
            gave_up += 1
            continue
        sort_best_first(best, nodes, k)
        query_term = mean_of_found(scratch.nearest, scoring.query_k)
        write_hits(scoring, best, nodes, k, query_term, reciprocal)
    return gave_up
