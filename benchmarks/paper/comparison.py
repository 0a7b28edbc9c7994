"""The method comparison, with the test queries as the reference and with other queries."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.stats.weightstats import DescrStatsW
from threadpoolctl import threadpool_limits

from benchmarks.paper import baselines
from benchmarks.paper.retrieval import Scorer, Task, cosine, csls, measure, penalised, robust_csls
from benchmarks.paper.study import OTHER_QUERIES, REFERENCES, TEST_QUERIES, Setting, Study, Tables
from csls_rerank import InvertedSoftmax, Sinkhorn

MEASURES = ("reciprocity", "mutual_and_right", "recall@1", "recall@5")
NEIGHBOURHOODS = (1, 3, 10, 30, 100)
SETTINGS_AT_ONCE = 2  # each holds dense matrices, and most of its work is serial

Rankings = tuple[np.ndarray, np.ndarray]  # the top ids from source to target, and back


class Method(NamedTuple):
    scorer: Callable[..., Scorer]
    grid: dict[str, tuple[Any, ...]]

    def options(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, row, strict=True)) for row in product(*self.grid.values())]


def inverted_softmax(task: Task, temperature: float | None) -> Scorer:
    return penalised(task, InvertedSoftmax(temperature=temperature))


# CSLS, RobustCSLS and Sinkhorn run as they ship. A baseline gets the best point of its grid, chosen
# on the test answers themselves, so that no baseline loses through a poor setting.
METHODS = {
    "cosine": Method(cosine, {}),
    "csls": Method(csls, {"k": (10,)}),
    "robust_csls": Method(robust_csls, {}),
    "centring": Method(lambda task: baselines.all_but_the_top(task, 0), {}),
    "abtt_1": Method(lambda task: baselines.all_but_the_top(task, 1), {}),
    "abtt_3": Method(lambda task: baselines.all_but_the_top(task, 3), {}),
    "whitening": Method(lambda task: baselines.whitening(task, joint=False), {}),
    "whitening_joint": Method(
        lambda task, components: baselines.whitening(task, True, components),
        {"components": (256, None)},
    ),
    "inverted_softmax": Method(inverted_softmax, {"temperature": (None, 0.02, 0.05)}),
    "mutual_proximity": Method(baselines.mutual_proximity, {"k": (10, 30, 100, None)}),
    "local_scaling": Method(baselines.local_scaling, {"k": NEIGHBOURHOODS}),
    "nicdm": Method(baselines.nicdm, {"k": NEIGHBOURHOODS}),
    "dis_sim_local": Method(baselines.dis_sim_local, {"k": NEIGHBOURHOODS}),
    "ratio_margin": Method(baselines.ratio_margin, {"k": NEIGHBOURHOODS}),
    "nnn": Method(
        baselines.nearest_neighbour_normalisation, {"k": (1, 10, 100), "alpha": (0.5, 0.75, 1.0)}
    ),
    "sinkhorn": Method(lambda task: penalised(task, Sinkhorn()), {}),
}


def describe(options: dict[str, Any]) -> str:
    """None stands for the library's own temperature, and otherwise for no limit."""
    return ", ".join(
        f"{name}={value or ('default' if name == 'temperature' else 'all')}"
        for name, value in options.items()
    )


def per_row(rankings: Rankings) -> np.ndarray:
    """Each aligned row's part in the MEASURES, shaped (rows, measures), for paired intervals."""
    forward, backward = rankings
    rows = np.arange(len(forward))
    mutual = backward[forward[:, 0], 0] == rows
    hits = np.stack(rankings) == rows[:, None]
    recalls = [hits[..., :k].any(axis=2).mean(axis=0) for k in (1, 5)]
    return np.column_stack([mutual, mutual & hits[0, :, 0], *recalls])


def gains(differences: np.ndarray) -> dict[str, float]:
    """The mean of each column of paired differences, and its 95% t interval."""
    paired = DescrStatsW(differences)
    low, high = paired.tconfint_mean()
    return {
        f"{name}_{part}": float(values[place])
        for place, name in enumerate(MEASURES)
        for part, values in (("gain", paired.mean), ("low", low), ("high", high))
    }


def rank_setting(setting: Setting, reference: str) -> dict[tuple[str, str], Rankings]:
    found, tasks = {}, setting.tasks(reference)
    for name, method in METHODS.items():
        for options in method.options():
            # Kept as int32: every grid point's rankings are held until the best is known.
            forward, backward = (
                task.top_ids(method.scorer(task, **options)).astype(np.int32) for task in tasks
            )
            found[name, describe(options)] = forward, backward
    return found


def rank_all(study: Study, reference: str) -> dict[str, dict[str, list[Rankings]]]:
    """By method and point of its grid, the rankings in every setting."""
    found: dict[str, dict[str, list[Rankings]]] = {name: {} for name in METHODS}
    with threadpool_limits(1), ThreadPoolExecutor(SETTINGS_AT_ONCE) as pool:
        for ranked in pool.map(partial(rank_setting, reference=reference), study.settings()):
            for (name, point), rankings in ranked.items():
                found[name].setdefault(point, []).append(rankings)
    return found


def best_options(grid: dict[str, list[Rankings]]) -> str:
    """One point serves all encoders and pairs: that with the best mean Recall@1."""
    return max(grid, key=lambda point: sum(measure(*found)["recall@1"] for found in grid[point]))


def gap_closure(by_setting: pd.DataFrame) -> pd.DataFrame:
    """An encoder's gain in reciprocity, over the span of the encoders' cosine reciprocity."""
    table = by_setting.groupby(["reference", "method", "model"], sort=False, as_index=False)[
        [*MEASURES, "reciprocity_gain"]
    ].mean()
    plain = table[table["method"] == "cosine"].groupby("reference")["reciprocity"]
    span = table["reference"].map(plain.max() - plain.min())
    return table.assign(gap_closure=table["reciprocity_gain"] / span.where(span > 0))


def run(study: Study) -> Tables:
    by_setting, overall = [], []
    for reference in REFERENCES:
        found = rank_all(study, reference)
        plain = np.stack([per_row(rankings) for rankings in found["cosine"][""]])
        for name, grid in found.items():
            chosen = best_options(grid)
            labels = {"reference": reference, "method": name, "options": chosen}
            values = np.stack([per_row(rankings) for rankings in grid[chosen]])
            for setting, own, base in zip(study.settings(), values, plain, strict=True):
                by_setting.append(setting.labels | labels | summarise(own, base))
            # The settings share their rows, so a row is averaged over them before it is a sample.
            overall.append(labels | summarise(values.mean(axis=0), plain.mean(axis=0)))
    table = pd.DataFrame(by_setting)
    return {
        "comparison": pd.DataFrame(overall),
        "comparison_by_model": gap_closure(table),
        "comparison_by_setting": table,
    }


def summarise(values: np.ndarray, plain: np.ndarray) -> dict[str, Any]:
    return dict(zip(MEASURES, values.mean(axis=0), strict=True)) | gains(values - plain)


def side_by_side(by_setting: pd.DataFrame) -> pd.DataFrame:
    """One row per model, pair and method: the paper's setting, then `other_queries_` columns."""
    table = by_setting.set_index(["reference", "model", "pair", "method"])
    other = table.xs(OTHER_QUERIES).add_prefix(f"{OTHER_QUERIES}_")
    return table.xs(TEST_QUERIES).join(other).reset_index()
