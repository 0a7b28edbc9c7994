"""Is a language closer to its relative than to an unrelated one, and is that down to hubs?"""

from __future__ import annotations

import numpy as np
import pandas as pd

from benchmarks.paper.retrieval import in_degrees, top_hubs
from benchmarks.paper.study import NotApplicableError, Setting, Study, Tables
from csls_rerank import compute_penalties

HUBS_REMOVED = 100


def aligned_similarity(setting: Setting) -> pd.Series:
    """The mean similarity of a text to its own translation, under each treatment."""
    tasks = setting.tasks()
    cosines = np.diagonal(tasks[0].cosines).astype(np.float64)
    hubs = top_hubs(in_degrees(tasks[0]), min(HUBS_REMOVED, len(cosines) // 2))
    penalties = sum(compute_penalties(task.gallery, task.reference, task.csls()) for task in tasks)
    return pd.Series(
        {
            "cosine": cosines.mean(),
            "without_hubs": np.delete(cosines, hubs).mean(),
            "csls": (2 * cosines - penalties).mean(),
        }
    )


def run(study: Study) -> Tables:
    if not set(study.typology) <= set(study.encoders[0].vectors):
        raise NotApplicableError(
            f"it needs the languages {', '.join(study.typology)}; name others with --typology"
        )
    anchor, *others = study.typology
    rows = []
    for encoder in study.encoders:
        related, unrelated = (
            aligned_similarity(Setting(encoder, (anchor, other), study.seed)) for other in others
        )
        rows.append({"model": encoder.name, **(related - unrelated)})
    return {"typology": pd.DataFrame(rows)}
