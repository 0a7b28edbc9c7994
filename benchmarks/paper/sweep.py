"""How much CSLS gains over cosine as its neighbourhood k goes from 1 to 100."""

from __future__ import annotations

from itertools import product
from typing import Any

import pandas as pd

from benchmarks.paper.retrieval import cosine, csls, measure
from benchmarks.paper.study import REFERENCES, Setting, Study, Tables

NEIGHBOURHOODS = (1, 2, 5, 10, 20, 50, 100)


def sweep(setting: Setting, reference: str) -> list[dict[str, Any]]:
    tasks = setting.tasks(reference)
    plain = measure(*(task.top_ids(cosine(task)) for task in tasks))
    rows = []
    for k in (k for k in NEIGHBOURHOODS if k <= len(tasks[0].reference)):
        found = measure(*(task.top_ids(csls(task, k)) for task in tasks))
        gains = {f"{name}_gain": found[name] - plain[name] for name in found}
        rows.append({**setting.labels, "reference": reference, "k": k, **gains})
    return rows


def run(study: Study) -> Tables:
    cases = product(study.settings(), REFERENCES)
    table = pd.DataFrame(row for case in cases for row in sweep(*case))
    overall = table.groupby(["reference", "k"], sort=False, as_index=False).mean(numeric_only=True)
    return {"sweep": overall, "sweep_by_setting": table}
