"""Cosines to nodes: estimated from int8 records, or exact from the stored vectors.

With x' and y' the query and the stored vector less their sides' centres cx and cy,

    x . y = x' . y' + x . cy + y' . cx

The last two are each side's shift. A record holds the int8 code of y' along the leading
directions, and ends in the code's scale and the shift, as float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .. import isa
from ..codes import round_row
from ..compiling import Codes, IntMatrix, Matrix, MatrixOut, kernel, rare_step, step, vector_step
from ..emitter import F32, I8, I32, I64, Emitter, lowered
from ..projection import project_rows
from ..simd import dot_and_square, prefetch
from ..vectors import prefetch_row
from .layout import BLURRED, CODE_TOTAL, STATUS, Codebook, Graph, Scratch

TERM_BYTES = 8
TOGETHER = 4  # nodes that are estimated at once
_BLOCK = ir.VectorType(I8, 64)
# A query with more of its energy outside the codebook's directions walks on the stored vectors.
MOST_LOST = 0.3


def _term(_: Any, records: Any, position: Any) -> Any:
    return lowered(types.float32, (records, position), lambda e, *at: e.load(F32, *at))


def _set_term(_: Any, records: Any, position: Any, value: Any) -> Any:
    def emit(e: Emitter, records: Any, position: Any, value: Any) -> None:
        e.store(value, records, position)

    return lowered(types.none, (records, position, value), emit)


def _totals(e: Emitter, sums: list[Any]) -> Any:
    """One vector of each vector's total. Halving two at once takes fewer shuffles."""
    width = sums[0].type.count
    while width > 1:
        width //= 2
        lanes = sums[0].type.count * min(len(sums), 2)
        halves = [[i for i in range(lanes) if i // width % 2 == half] for half in (0, 1)]
        orders = [ir.VectorType(I32, len(half))(half) for half in halves]
        pairs = zip(sums[::2], sums[1::2] or sums, strict=True)
        sums = [e.builder.add(*(e.builder.shuffle_vector(*p, o) for o in orders)) for p in pairs]
    return sums[0]


def _estimate_some(
    _: Any, code: Any, total: Any, terms: Any, records: Any, stride: Any, nodes: Any, out: Any,
    place: Any,
) -> Any:  # fmt: skip
    """For TOGETHER nodes. Reads whole 64-byte blocks: pad the query's code with zeros."""

    def emit(
        e: Emitter, code: Any, total: Any, terms: Any, records: Any, stride: Any, nodes: Any,
        out: Any, place: Any,
    ) -> None:  # fmt: skip
        builder, cpu, width = e.builder, isa.chosen(), e.builder.sub(stride, I64(TERM_BYTES))
        numbers = (builder.zext(e.load(I32, nodes, place, i), I64) for i in range(TOGETHER))
        rows = [e.at(records, builder.mul(number, stride)) for number in numbers]

        def add_blocks(position: Any, sums: list[Any]) -> list[Any]:
            block = e.load(_BLOCK, code, position)
            return [
                cpu.add_block(e, each, block, e.load(_BLOCK, row, position))
                for each, row in zip(sums, rows, strict=True)
            ]

        sums = e.fold(I64(0), width, 64, [cpu.BLOCK_SUMS(None)] * TOGETHER, add_blocks)
        excess = builder.trunc(builder.mul(total, I64(cpu.BLOCK_OFFSET)), I32)
        products = builder.sub(_totals(e, sums), e.splat(excess, TOGETHER))
        scales = shifts = ir.VectorType(F32, TOGETHER)(None)
        for i, row in enumerate(rows):
            scales = builder.insert_element(scales, e.load(F32, row, width), I32(i))
            shifts = builder.insert_element(shifts, e.load(F32, row, width, 4), I32(i))
        scale, shift = (e.splat(e.load(F32, terms, i), TOGETHER) for i in range(2))
        scales, shifts = builder.fmul(scales, scale), builder.fadd(shifts, shift)
        e.store(e.fma(builder.sitofp(products, scales.type), scales, shifts), out, place)

    return lowered(types.none, (code, total, terms, records, stride, nodes, out, place), emit)


estimate_some: Any = intrinsic(_estimate_some)
term: Any = intrinsic(_term)
set_term: Any = intrinsic(_set_term)


@step
def _dot(x: np.ndarray, y: np.ndarray) -> np.float32:
    return dot_and_square(x, 0, y, 0, len(x))[0]


@step
def _lost(centred: np.ndarray, projected: np.ndarray) -> np.float32:
    return np.float32(1) - _dot(projected, projected) / (_dot(centred, centred) + np.float32(1e-20))


@kernel
def encode(
    codebook: Codebook, vectors: Matrix, centred: MatrixOut, projected: MatrixOut, records: Codes
) -> int:
    """Rows of any length, a scratch-full at a time. Returns how many it describes badly."""
    stride, astray, centre = records.shape[1], 0, codebook.stored_centre
    for first in range(0, len(vectors), len(centred)):
        count = min(len(centred), len(vectors) - first)
        for row in range(count):
            vector = vectors[first + row]
            inverse = np.float32(1) / np.sqrt(_dot(vector, vector) + np.float32(1e-36))
            for j in range(len(vector)):
                centred[row, j] = vector[j] * inverse - centre[j]
        project_rows(centred[:count], codebook.panels, projected)
        for row in range(count):
            values = (projected if len(codebook.panels) else centred)[row, : codebook.width]
            end = (first + row + 1) * stride
            set_term(records, end - 8, round_row(values, 127, records[first + row])[0])
            set_term(records, end - 4, _dot(centred[row], codebook.query_centre))
            astray += _lost(centred[row], values) > MOST_LOST
    return astray


@rare_step
def code_queries(codebook: Codebook, scratch: Scratch, queries: np.ndarray) -> None:
    """One for each lane."""
    centred, centre = scratch.centred[: len(queries)], codebook.query_centre
    for lane in range(len(queries)):
        for j in range(len(centre)):
            centred[lane, j] = queries[lane, j] - centre[j]
    project_rows(centred, codebook.panels, scratch.projected)
    for lane in range(len(queries)):
        values = (scratch.projected if len(codebook.panels) else centred)[lane, : codebook.width]
        scale, total = round_row(values, 127, scratch.codes[lane])
        scratch.terms[lane, 0] = scale
        scratch.terms[lane, 1] = _dot(queries[lane], codebook.stored_centre)
        scratch.terms[lane, 2] = np.sqrt(_dot(values, values) / 12)
        scratch.counters[lane, CODE_TOTAL] = total
        if _lost(centred[lane], values) > MOST_LOST:
            scratch.counters[lane, STATUS] = BLURRED


@step
def estimate(records: np.ndarray, scratch: Scratch, lane: int, first: int, end: int) -> None:
    """The cosines of these places of the trail."""
    trail, total = scratch.trails[lane], scratch.counters[lane, CODE_TOTAL]
    for i in range(TOGETHER):
        trail[end + i] = 0
    for place in range(first, end, TOGETHER):
        estimate_some(
            scratch.codes[lane], total, scratch.terms[lane], records, records.shape[1],
            trail, scratch.cosines[lane], place,
        )  # fmt: skip


@step
def rounding_noise(records: np.ndarray, scratch: Scratch, lane: int, node: int) -> np.float32:
    """The standard deviation that rounding a record adds to an estimate."""
    if not len(records):
        return np.float32(0)
    return scratch.terms[lane, 2] * term(records, (np.int64(node) + 1) * records.shape[1] - 8)


@vector_step
def _short_products(query: np.ndarray, vector: np.ndarray) -> tuple[np.float32, np.float32]:
    dot, square = np.float32(0), np.float32(0)
    for j in range(len(query)):
        dot += query[j] * np.float32(vector[j])
        square += np.float32(vector[j]) * np.float32(vector[j])
    return dot, square


@step
def exact_cosine(graph: Graph, query: np.ndarray, node: int) -> np.float32:
    d = len(query)
    if len(graph.shorts):
        dot, square = _short_products(query, graph.shorts[node])
    else:
        dot, square = dot_and_square(query, 0, graph.floats, np.int64(node) * d, d)
    return dot / np.sqrt(square + np.float32(1e-36))


@step
def prefetch_vector(graph: Graph, node: int) -> None:
    if len(graph.shorts):
        prefetch_row(graph.shorts, np.int64(node))
    else:
        prefetch_row(graph.floats, np.int64(node))


@kernel
def node_cosines(graph: Graph, queries: Matrix, slots: IntMatrix, cosines: MatrixOut) -> None:
    """Each query against its row of slots, skipping -1."""
    first, width = len(graph.stand_ins), slots.shape[1]
    for row in range(len(queries)):
        for i in range(width):
            prefetch_vector(graph, first + slots[row, min(i + 3, width - 1)])
            if slots[row, i] >= 0:
                cosines[row, i] = exact_cosine(graph, queries[row], first + slots[row, i])


@step
def prefetch_ends(graph: Graph, node: int) -> None:
    """Of its vector. These lines are the slowest, as each may need a page's address."""
    for end in range(2):
        if len(graph.shorts):
            prefetch(graph.shorts, (np.int64(node) + end) * graph.shorts.shape[1] - end)
        else:
            prefetch(graph.floats, (np.int64(node) + end) * graph.floats.shape[1] - end)
