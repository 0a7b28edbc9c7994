"""Choosing a method and its parameters from labelled queries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..correction.blocks import Block, Blocks, Running
from ..correction.cosine import Cosine
from ..correction.fitting import check_evidence, open_blocks
from ..correction.methods import METHODS
from ..correction.model import Evidence, Method
from ..correction.reference import as_reference
from ..inputs import unit_vectors
from ..kernels.counting import count_better
from ..support.threads import even_chunk, run_chunks, serial_blas
from .comparison import Comparison, compare_ranks, comparison_rows
from .metrics import as_gold
from .reports import Layout, Report

_FOLDS = 10
_LEAST_QUERIES = 10
_EVIDENCE = 2.0  # standard errors by which a method must beat cosine


@dataclass(frozen=True)
class Trial:
    method: Method
    recall_at_1: float
    mrr: float


@dataclass(frozen=True, repr=False)
class Tuning(Report):
    """`metrics` are cross-validated: each query is scored by a choice made without it."""

    method: Method
    queries: int
    metrics: dict[str, Comparison]
    trials: list[Trial]  # on all the queries, so the best ones look better than they are

    @property
    def gain(self) -> float:
        """In Recall@1 over cosine, on queries not used to choose."""
        return self.metrics["recall@1"].gain

    def layout(self) -> Layout:
        notes = [f"Each of the {self.queries:,} queries was scored by a choice made without it."]
        if self.method == Cosine():
            notes.append(f"None of {len(self.trials) - 1} other settings clearly beat cosine.")
        return Layout(f"Use method={self.method}", comparison_rows(self.metrics, "tuned"), notes)


def tune(
    vectors: Any,
    reference: Any,
    queries: Any,
    gold: Any,
    *,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Tries every method on these vectors and this reference, by exact search.

    `gold` holds one row number of `vectors` for each query, or a collection of them. Keep the
    labelled queries out of the reference, unless the queries to come will be in it too.
    """
    blocks = open_blocks(vectors, Running(threads, progress))
    evidence = Evidence(np.arange(blocks.count), as_reference(reference, None))
    check_evidence(Cosine(), blocks, evidence)
    blocks = blocks.against(evidence.reference)
    units = unit_vectors(queries, "queries", blocks.d)
    gold = as_gold(gold, len(units))
    if gold.max() >= blocks.count:
        raise ValueError(f"gold holds {gold.max()}, but vectors has {blocks.count} rows")
    if len(units) < _LEAST_QUERIES:
        raise ValueError(f"tune needs at least {_LEAST_QUERIES} labelled queries, got {len(units)}")

    candidates = {
        each.method: each.penalties
        for kind in METHODS.values()
        for each in kind.candidates(blocks, evidence)
        if each.map is None
    }
    methods = list(candidates)
    ranks = _ranks(blocks, units, gold, np.stack(list(candidates.values()), dtype=np.float32))
    folds = np.random.default_rng(seed).permutation(len(units)) % _FOLDS
    held_out = np.empty(len(units))
    for fold in range(_FOLDS):
        held_out[folds == fold] = ranks[_choose(ranks[:, folds != fold]), folds == fold]
    trials = [
        Trial(method, float((row == 1).mean()), float((1 / row).mean()))
        for method, row in zip(methods, ranks, strict=True)
    ]
    metrics = compare_ranks(ranks[0], held_out, (1, 5), seed)
    return Tuning(methods[_choose(ranks)], len(units), metrics, trials)


def _gold_cosines(block: Block, queries: np.ndarray, gold: np.ndarray) -> tuple[Any, np.ndarray]:
    inside = np.nonzero((gold >= block.start) & (gold < block.start + len(block.units)))
    return inside, np.einsum(
        "ij,ij->i", queries[inside[0]], block.units[gold[inside] - block.start]
    )


def _better(
    block: Block, queries: np.ndarray, penalties: np.ndarray, bars: np.ndarray, answers: np.ndarray
) -> np.ndarray:
    parts = []

    def count(start: int, stop: int) -> None:
        counts = np.zeros(bars.shape, np.int64)
        offsets = penalties[:, block.start + start : block.start + stop].copy()
        for first in range(0, len(queries), 1024):
            rows = slice(first, first + 1024)
            part = np.zeros_like(counts[:, rows])
            cosines = queries[rows] @ block.units[start:stop].T
            places = np.ascontiguousarray(answers[:, rows] - block.start - start)
            count_better(cosines, offsets, bars[:, rows].copy(), places, part)
            counts[:, rows] = part
        parts.append(counts)

    with serial_blas():
        run_chunks(
            count,
            len(block.units),
            even_chunk(len(block.units), 1024, block.threads),
            block.threads,
        )
    return sum(parts, np.zeros(bars.shape, np.int64))


def _ranks(
    blocks: Blocks, queries: np.ndarray, gold: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Of each query's best right answer, for each row of penalties."""
    gold = np.sort(gold)  # of tied answers, the first then counts
    cosines = np.full(gold.shape, -np.inf, np.float32)
    for _, (inside, values) in blocks.map("answers", _gold_cosines, queries, gold):
        cosines[inside] = values
    bars = np.empty((len(penalties), len(gold)), np.float32)
    answers, every = np.empty(bars.shape, np.int64), np.arange(len(gold))
    for method, row in enumerate(penalties):
        scores = 2 * cosines - row[gold]
        best = scores.argmax(axis=1)
        bars[method], answers[method] = scores[every, best], gold[every, best]
    ranks = np.ones(bars.shape)
    for _, better in blocks.map("ranking", _better, queries, penalties, bars, answers):
        ranks += better
    return ranks


def _choose(ranks: np.ndarray) -> int:
    """The best row among those that clearly beat row 0.

    1 / sqrt(rank) uses near misses too, so it picks better than Recall@1 itself does.
    """
    gains = ranks**-0.5 - ranks[0] ** -0.5
    means, errors = gains.mean(axis=1), gains.std(axis=1, ddof=1) / np.sqrt(ranks.shape[1])
    supported = (means > _EVIDENCE * errors) & ((ranks == 1).sum(axis=1) >= (ranks[0] == 1).sum())
    return int(np.where(supported, means, 0).argmax())
