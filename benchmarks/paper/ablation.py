"""Reciprocity after removing the target side's top hubs, or as many rows at random."""

from __future__ import annotations

import numpy as np
import pandas as pd

from benchmarks.paper.retrieval import Task, in_degrees, top_hubs
from benchmarks.paper.study import Study, Tables
from csls_rerank import reciprocity

COUNTS = (0, 5, 25, 50, 100, 250)
RANDOM_DRAWS = 20


def best_without(task: Task, best: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Each query's best remaining row, as a column. Only those that lose theirs search again."""
    lost = np.isin(best, removed)
    cosines = task.cosines[lost]
    cosines[:, removed] = -np.inf
    remaining = best.copy()
    remaining[lost] = cosines.argmax(axis=1)
    return remaining[:, None]


def run(study: Study) -> Tables:
    rows = []
    for setting in study.settings():
        task, _ = setting.tasks()
        best, backward = task.cosines.argmax(axis=1), task.cosines.argmax(axis=0)[:, None]
        degrees = in_degrees(task)
        random = np.random.default_rng(study.seed)
        for count in (count for count in COUNTS if count < study.rows):
            draws = [random.choice(study.rows, count, replace=False) for _ in range(RANDOM_DRAWS)]
            without_hubs, *without_random = (
                reciprocity(best_without(task, best, removed), backward)
                for removed in (top_hubs(degrees, count), *draws)
            )
            found = {"without_hubs": without_hubs, "without_random": np.mean(without_random)}
            rows.append({**setting.labels, "removed": count, **found})
    table = pd.DataFrame(rows)
    by_model = table.groupby(["model", "removed"], sort=False, as_index=False)
    return {"ablation": by_model.mean(numeric_only=True), "ablation_by_setting": table}
