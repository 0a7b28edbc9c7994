"""What the regression observes in each setting: reciprocity, and what might explain it."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.stats import skew

from benchmarks.paper.retrieval import Task, cosine, csls, in_degrees, top_hubs, unit
from benchmarks.paper.study import Study
from csls_rerank import reciprocity

HUB_MEASURES = ("hub_mass", "hub_gini", "hub_skewness")
ANISOTROPY_MEASURES = ("anisotropy", "top_axis_share", "rank_deficit")


def hubness(task: Task) -> dict[str, float]:
    degrees = in_degrees(task)
    count, total = len(degrees), degrees.sum()
    occurrences = np.bincount(task.top_ids(cosine(task), 10).ravel(), minlength=count)
    return {
        "hub_mass": degrees[top_hubs(degrees)].sum() / total,
        "hub_gini": np.sort(degrees) @ (2 * np.arange(count) + 1 - count) / (count * total),
        "hub_skewness": skew(occurrences) if occurrences.std() else 0.0,
    }


def anisotropy(task: Task) -> dict[str, float]:
    count, dimension = task.gallery.shape
    total = task.gallery.sum(axis=0, dtype=np.float64)
    shares = task.to_gallery.column_axes.variances / task.to_gallery.column_axes.variances.sum()
    return {
        # The squared sum holds every pair's cosine, and a 1 for each row with itself.
        "anisotropy": (total @ total - count) / (count * (count - 1)),
        "top_axis_share": shares[0],
        "rank_deficit": 1 - 1 / np.square(shares).sum() / dimension,
    }


def centroid_drift(task: Task) -> float:
    source, target = unit(np.stack([task.queries.mean(axis=0), task.gallery.mean(axis=0)]))
    return float(1 - source @ target)


def byte_ratio(source: list[str], target: list[str]) -> float:
    return len("".join(target).encode()) / len("".join(source).encode())


def observe(study: Study) -> pd.DataFrame:
    rows = []
    for setting in study.settings():
        tasks = setting.tasks()
        sides = pd.DataFrame([hubness(task) | anisotropy(task) for task in tasks], dtype=float)
        row = {
            **setting.labels,
            "reciprocity": reciprocity(*(task.top_ids(cosine(task), 1) for task in tasks)),
            "csls_reciprocity": reciprocity(*(task.top_ids(csls(task), 1) for task in tasks)),
            **sides.mean(),
            "centroid_drift": centroid_drift(tasks[0]),
            "dimension": tasks[0].gallery.shape[1],
        }
        if study.texts:
            row["byte_ratio"] = byte_ratio(*(study.texts[language] for language in setting.pair))
        rows.append(row)
    return pd.DataFrame(rows)
