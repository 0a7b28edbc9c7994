"""Where the right answers rank under many candidate corrections, in two passes for them all."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from ..correction.blocks import Block, Blocks
from ..correction.model import Candidate
from ..kernels.counting import count_better
from ..support.arrays import block_ranges
from ..support.threads import even_chunk, run_chunks, serial_blas
from .gold import Gold

_TILE = 1024


def answer_ranks(
    blocks: Blocks,
    ids: np.ndarray,
    candidates: list[Candidate],
    queries: np.ndarray,
    gold: Gold,
    depth: int,
) -> np.ndarray:
    """From 1, for each candidate and each entry of `gold`. Only a query's best `depth` answers
    get a rank, since no other can be in its top `depth`; the rest are infinite."""
    by_id = np.argsort(ids)
    rows = by_id[np.searchsorted(ids, gold.ids, sorter=by_id).clip(max=len(ids) - 1)]
    entries = np.flatnonzero(ids[rows] == gold.ids)  # the others are zero vectors
    rows, asked = rows[entries], gold.rows[entries]
    distinct, places = np.unique(rows, return_inverse=True)
    answers = blocks.take(distinct)
    # An entry's place among its query's, once they are sorted by score.
    levels = np.arange(len(asked)) - np.searchsorted(asked, asked)
    counted = levels < depth
    cells = levels[counted], asked[counted]

    ranks, groups = np.full((len(candidates), len(gold.ids)), np.inf), []
    for _, sharing in groupby(range(len(candidates)), lambda each: id(candidates[each].map)):
        members = list(sharing)
        mapping = candidates[members[0]].map
        mapped = queries if mapping is None else mapping(queries)
        products = np.empty(len(rows), np.float32)
        for start, stop in block_ranges(len(rows), blocks.d):
            pairs = mapped[asked[start:stop]], answers[places[start:stop]]
            products[start:stop] = np.einsum("ij,ij->i", *pairs)
        penalties = np.stack([candidates[each].penalties for each in members], dtype=np.float32)
        shape = cells[0].max(initial=0) + 1, len(members), len(queries)
        bars, columns, chosen = np.full(shape, np.inf, np.float32), np.zeros(shape, np.int64), []
        for member, scores in enumerate(2 * products - penalties[:, rows]):
            best = np.lexsort((rows, -scores, asked))[counted]
            bars[cells[0], member, cells[1]] = scores[best]
            columns[cells[0], member, cells[1]] = rows[best]
            chosen.append(entries[best])
        groups.append((members, chosen, (mapped, penalties, bars, columns)))

    totals = [0] * len(groups)
    for _, parts in blocks.map("ranking", _count_all, [group[2] for group in groups]):
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    for (members, chosen, _), better in zip(groups, totals, strict=True):
        for member, (each, best) in enumerate(zip(members, chosen, strict=True)):
            ranks[each, best] = 1 + np.asarray(better)[cells[0], member, cells[1]]
    return ranks


def _count_all(block: Block, groups: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    with serial_blas():
        return [_count(block, *group) for group in groups]


def _count(
    block: Block, queries: np.ndarray, penalties: np.ndarray, bars: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """How many of the block's rows rank before each answer, whose score is its bar."""
    counts = np.zeros(bars.shape, np.int64)

    def count(first: int, last: int) -> None:
        own_bars, own_columns = bars[..., first:last].copy(), columns[..., first:last].copy()
        found = np.zeros(own_bars.shape, np.int64)
        for start in range(0, len(block.units), _TILE):
            cosines = queries[first:last] @ block.units[start : start + _TILE].T
            offset = block.start + start
            offsets = penalties[:, offset : offset + _TILE].copy()
            for level_bars, places, into in zip(own_bars, own_columns - offset, found, strict=True):
                count_better(cosines, offsets, level_bars, places, into)
        counts[..., first:last] = found

    run_chunks(count, len(queries), even_chunk(len(queries), 512, block.threads), block.threads)
    return counts
