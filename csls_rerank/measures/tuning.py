"""Choosing a method and its parameters from labelled queries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..correction.blocks import Blocks, Running, Source
from ..correction.clicks import Clicks
from ..correction.cosine import Cosine
from ..correction.fitting import check_evidence, open_blocks
from ..correction.methods import METHODS
from ..correction.model import Evidence, Method
from ..correction.reference import Reference, as_reference
from ..inputs import as_count, unit_vectors
from .comparison import comparison_rows
from .gold import Gold, Metric, read_gold
from .intervals import Comparison, paired
from .ranks import answer_ranks
from .reports import Layout, Report

_FOLDS = 10
_LEAST_QUERIES = 10
_REPORTED = ("success@1", "recall@1", "success@5", "recall@5", "mrr")
_EVIDENCE = 2.0  # standard errors by which a method must beat cosine


@dataclass(frozen=True)
class Trial:
    method: Method
    score: float  # on the metric that was tuned for
    recall_at_1: float
    mrr: float


@dataclass(frozen=True, repr=False)
class Tuning(Report):
    """`metrics` are cross-validated: each query is scored by a choice made without it."""

    method: Method
    metric: str
    queries: int
    metrics: dict[str, Comparison]
    trials: list[Trial]  # on all the queries, so the best ones look better than they are

    @property
    def gain(self) -> float:
        """In `metric` over cosine, on queries not used to choose."""
        return self.metrics[self.metric].gain

    def layout(self) -> Layout:
        notes = [f"Each of the {self.queries:,} queries was scored by a choice made without it."]
        if self.method == Cosine():
            notes.append(f"None of {len(self.trials) - 1} other settings clearly beat cosine.")
        if self.metrics[self.metric].high < 0 and self.method != Cosine():
            notes.append("It lost to cosine on these queries: check the clicks and the reference.")
        title = f"By {self.metric}, use method={self.method}"
        return Layout(title, comparison_rows(self.metrics, "tuned"), notes)


def tune(
    vectors: Any,
    reference: Any,
    queries: Any,
    gold: Any,
    *,
    metric: str = "success@1",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Tries every method on these vectors and this reference, by exact search.

    `gold` holds for each query a row number of `vectors`, a collection of them, or a mapping from
    row number to grade. `metric` is success@k, recall@k, ndcg@k or mrr. Keep the labelled queries
    out of the reference, unless the queries to come will be in it too.
    """
    blocks = open_blocks(vectors, Running(threads, progress))
    evidence = Evidence(np.arange(blocks.count), as_reference(reference, None))
    return _tune(blocks, evidence, list(METHODS.values()), queries, gold, metric, seed)


def tune_stored(
    source: Source,
    ids: np.ndarray,
    reference: Reference | None,
    clicks: Clicks | None,
    queries: Any,
    gold: Any,
    *,
    metric: str = "success@1",
    seed: int = 0,
    running: Running,
) -> Tuning:
    """For an index: `gold` holds ids, adding stays one pass, and the clicks stay in use."""
    kinds = [
        kind
        for kind in METHODS.values()
        if (kind.takes_clicks if clicks else kind is Cosine or kind.adds_in_one_pass(reference))
    ]
    blocks, evidence = open_blocks(source, running), Evidence(ids, reference, clicks)
    return _tune(blocks, evidence, kinds, queries, gold, metric, seed)


def _tune(
    blocks: Blocks, evidence: Evidence, kinds: list[type[Method]], queries: Any, gold: Any,
    metric: str, seed: int,
) -> Tuning:  # fmt: skip
    kind, k = Metric.named(metric)
    metric, seed = metric.lower(), as_count(seed, "seed", 0)
    units = unit_vectors(queries, "queries", blocks.d or None)
    answers = read_gold(gold, len(units))
    if (unknown := ~np.isin(answers.ids, evidence.ids)).any():
        raise ValueError(
            f"gold: row {answers.rows[unknown][0]} holds {answers.ids[unknown][0]}, which is not "
            f"one of the {blocks.count:,} stored vectors"
        )
    if len(units) < _LEAST_QUERIES:
        raise ValueError(f"tune needs at least {_LEAST_QUERIES} labelled queries, got {len(units)}")

    def try_all(blocks: Blocks) -> tuple[list[Method], np.ndarray]:
        known = evidence._replace(ids=blocks.without_blanks(evidence.ids))
        check_evidence(Cosine(), blocks, known._replace(clicks=None))
        if not blocks.count:
            raise ValueError("there are no stored vectors to tune on, or all are zero")
        tried = list(Cosine.candidates(blocks, known))  # the baseline, even where it cannot win
        for each in kinds:
            tried += () if each is Cosine else each.candidates(blocks, known)
        depth = max(int(k), 5) if kind in ("recall", "ndcg") else 5
        ranks = answer_ranks(blocks, known.ids, tried, units, answers, depth)
        return [candidate.method for candidate in tried], ranks

    methods, ranks = blocks.skipping_blanks(try_all)
    return _report(methods, ranks, answers, metric, seed, Cosine in kinds)


def _report(
    methods: list[Method], ranks: np.ndarray, gold: Gold, metric: str, seed: int, or_cosine: bool
) -> Tuning:
    """`ranks` has a row for each method, cosine's first."""
    names = dict.fromkeys([metric, *_REPORTED])
    scores = {name: np.stack([gold.scores(name, row) for row in ranks]) for name in names}
    # Success sees no near miss. 1 / sqrt(rank) does, and so picks better for later queries.
    closeness = scores["mrr"] ** 0.5 if metric.startswith("success") else scores[metric]

    def choose(seen: np.ndarray) -> int:
        return _choose(scores[metric][:, seen], closeness[:, seen], or_cosine)

    every = np.arange(gold.queries)
    folds = np.random.default_rng(seed).permutation(every) % _FOLDS
    held_out = np.array([choose(folds != fold) for fold in range(_FOLDS)])[folds]
    metrics = {name: paired(table[0], table[held_out, every]) for name, table in scores.items()}
    means = (scores[name].mean(axis=1).tolist() for name in (metric, "recall@1", "mrr"))
    trials = list(map(Trial, methods, *means))
    return Tuning(methods[choose(every)], metric, gold.queries, metrics, trials)


def _choose(scores: np.ndarray, closeness: np.ndarray, or_cosine: bool) -> int:
    """The best row among those that clearly beat row 0; failing that, row 0 if it is allowed.

    `closeness` decides among the rows whose score is within one standard error of the best.
    """
    means = scores.mean(axis=1)
    allowed = _beats_first(scores) | (_beats_first(closeness) & (means >= means[0]))
    if not allowed.any():
        if or_cosine:
            return 0
        allowed[1:] = True
    behind = scores[np.where(allowed, means, -1).argmax()] - scores
    allowed &= behind.mean(axis=1) <= _error(behind)
    return int(np.where(allowed, closeness.mean(axis=1), -1).argmax())


def _beats_first(values: np.ndarray) -> np.ndarray:
    gains = values - values[0]
    return gains.mean(axis=1) > _EVIDENCE * _error(gains)


def _error(gains: np.ndarray) -> np.ndarray:
    return gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
