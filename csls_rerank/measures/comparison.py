"""Two rankings of the same labelled queries, side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ..correction.methods import Method
from ..exact.results import SearchResult
from ..inputs import as_count
from ..support.conversion import to_list
from .gold import Gold, is_collection, read_gold
from .intervals import Comparison, paired
from .reports import Layout, Report

_LABELS = {"success": "Success", "recall": "Recall", "ndcg": "nDCG", "mrr": "MRR"}


@dataclass(frozen=True, repr=False)
class Evaluation(Report):
    method: Method | None  # None from `compare`
    queries: int
    depth: int  # a right answer below this rank counts as not found
    metrics: dict[str, Comparison]

    def layout(self) -> Layout:
        name, first = next(iter(self.metrics.items()))
        verdict = (
            "helps" if first.low > 0 else "hurts" if first.high < 0 else "shows no clear effect"
        )
        title, columns = "A ranking against its baseline", ("ranking", "baseline")
        if self.method is not None:
            title, columns = f"{self.method} against cosine", (type(self.method).__name__, "cosine")
        return Layout(
            f"{title}, on {self.queries:,} queries",
            comparison_rows(self.metrics, *columns),
            [f"By {name} the method {verdict}. MRR counts the first {self.depth} results."],
        )


def compare(
    baseline_ids: Any, ids: Any, gold: Any, *, k: int | Iterable[int] = (1, 5, 10)
) -> Evaluation:
    """The report of `evaluate`, from two rankings by any store.

    Each ranking holds a list of ids for each query, best first, or a mapping from id to score.
    Ids may be of any hashable type, and -1 and None are padding. If `gold` is a mapping by query,
    so are the rankings, and a query that one of them lacks found nothing.
    """
    ks, sides = as_cutoffs(k), {"baseline_ids": baseline_ids, "ids": ids}
    if isinstance(gold, Mapping):
        sides = {name: _by_query(side, gold, name) for name, side in sides.items()}
        gold = list(gold.values())
    before, after = (_ranked_lists(side, name) for name, side in sides.items())
    if len(before) != len(after):
        raise ValueError(f"baseline_ids has {len(before)} queries, but ids has {len(after)}")
    listed = set(chain(*before, *after)) - {-1, None}
    numbers: dict[Any, int] = {-1: -1}

    def numbered(keys: list[Any]) -> np.ndarray:
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)

    def is_several(entry: Any) -> bool:  # a tuple can be an id too
        return is_collection(entry) and not (
            isinstance(entry, tuple | frozenset) and entry in listed
        )

    answers = read_gold(gold, len(after), numbered, is_several)
    _check_same_kind(listed, numbers.keys() - {-1})
    ranks = [
        answers.ranks(
            np.array([numbers.get(key, -1) for key in chain(*lists)], np.int64),
            np.array([len(keys) for keys in lists]),
        )
        for lists in (before, after)
    ]
    depth = max(map(len, before + after))
    return Evaluation(None, len(after), depth, compare_metrics(answers, lambda _: ranks, ks, depth))


def as_cutoffs(k: Any) -> list[int]:
    ks = sorted({as_count(each, "k") for each in to_list(k)})
    if not ks:
        raise ValueError("k is empty; pass at least one rank, as in k=(1, 10)")
    return ks


def compare_metrics(
    gold: Gold, ranks_at: Callable[[int], list[np.ndarray]], ks: list[int], depth: int
) -> dict[str, Comparison]:
    """`ranks_at(k)` gives the answers' ranks in the baseline's and in the method's top k."""
    names = {f"{kind}@{k}": k for kind in ("success", "recall", "ndcg") for k in ks} | {
        "mrr": depth
    }
    ranks = {k: ranks_at(k) for k in {*ks, depth}}
    return {
        name: paired(*(gold.scores(name, side) for side in ranks[k])) for name, k in names.items()
    }


def comparison_rows(
    metrics: dict[str, Comparison], method: str, baseline: str = "cosine"
) -> list[list[str]]:
    """With one right answer a query, recall is success, and the two share a row."""
    rows = {"": ["", baseline, method, "gain", "95% interval", "wins", "losses"]}
    for name, row in metrics.items():
        kind, at, k = name.partition("@")
        label = _LABELS[kind] + at + k
        if kind == "success" or row != metrics.get(f"success@{k}"):
            rows[name] = [
                label, f"{row.cosine:.3f}", f"{row.method:.3f}", f"{row.gain:+.3f}",
                f"{row.low:+.3f} to {row.high:+.3f}", str(row.wins), str(row.losses),
            ]  # fmt: skip
        elif kind == "recall":
            rows[f"success@{k}"][0] += f" = {label}"
    return list(rows.values())


def _by_query(ranking: Any, gold: Mapping[Any, Any], name: str) -> list[Any]:
    if not isinstance(ranking, Mapping):
        raise TypeError(f"gold is a mapping by query, so {name} must be one too")
    if gold and not gold.keys() & ranking.keys():
        raise ValueError(f"{name} has none of gold's queries, such as {next(iter(gold))!r}")
    return [ranking.get(query, []) for query in gold]


def _ranked_lists(ranking: Any, name: str) -> list[list[Any]]:
    if isinstance(ranking, Mapping):
        raise TypeError(f"{name} is a mapping by query, so gold must be one too")
    lists = []
    for row in to_list(ranking.ids if isinstance(ranking, SearchResult) else ranking):
        if isinstance(row, set | frozenset):
            raise TypeError(f"{name} holds a set, which has no order; pass lists, best first")
        if isinstance(row, Mapping):  # of tied scores, trec_eval puts the later id first
            pairs = sorted(row.items(), key=lambda pair: (pair[1], str(pair[0])), reverse=True)
            row = [key for key, _ in pairs]
        lists.append(to_list(row))
    return lists


def _check_same_kind(listed: set[Any], right: set[Any]) -> None:
    """Scores of zero would hide that one side has "7" where the other has 7."""
    if listed and listed.isdisjoint(right):
        found, wanted = next(iter(listed)), next(iter(right))
        if isinstance(found, str) != isinstance(wanted, str):
            raise TypeError(
                f"the rankings hold ids like {found!r}, but gold holds ids like {wanted!r}; "
                "convert one side"
            )
