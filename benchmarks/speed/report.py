"""From the raw times to a page and a plot."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .experiments import EXPERIMENTS, OURS

Row = dict[str, Any]
_RECALL = 0.98
_PLOT = "images/speed-hnsw.png"


def _table(header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _best(row: Row) -> float:
    return min(row["times"])


def _micros(row: Row) -> float:
    return 1e6 * _best(row) / row["count"]


def _ratios(rows: list[Row]) -> Iterator[str]:
    for operation, group in groupby(rows, itemgetter("operation")):
        ours, *_ = entries = list(group)
        extra = ["pairs", "peak_mb"] if "pairs" in ours else []
        yield _table(
            [operation, "seconds", "times ours", *(name.replace("_mb", " MB") for name in extra)],
            (
                [
                    row["contender"],
                    _figure(_best(row)),
                    f"{_best(row) / _best(ours):.2f}",
                    *(row.get(name, "") for name in extra),
                ]
                for row in entries
            ),
        )


def _curves(rows: list[Row]) -> dict[str, list[Row]]:
    curves: dict[str, list[Row]] = {}
    for row in rows:
        if row["operation"] == "hnsw" and not row["single"] and row["depth"]:
            curves.setdefault(row["contender"], []).append(row)
    return curves


def _micros_at(curve: list[Row], recall: float) -> float:
    """Interpolated between the two beams around that recall."""
    recalls = np.maximum.accumulate([row["recall"] for row in curve])
    return float(np.exp(np.interp(recall, recalls, np.log([*map(_micros, curve)]), right=np.nan)))


def _hnsw(rows: list[Row]) -> Iterator[str]:
    curves = _curves(rows)
    yield f"![Recall against throughput]({_PLOT})"
    yield "Microseconds a query in a batch, and recall of the exact CSLS top 10:"
    yield _table(
        ["beam", *curves],
        (
            [same[0]["depth"], *(f"{_figure(_micros(r))}, {r['recall']:.3f}" for r in same)]
            for same in zip(*curves.values(), strict=True)
        ),
    )
    yield "At equal recall, interpolated: microseconds, and times ours."
    names = [name for name in curves if name != "FAISS cosine"]

    def cell(name: str, recall: float) -> str:
        own, ours = (_micros_at(curves[each], recall) for each in (name, OURS))
        return "not reached" if math.isnan(own) else f"{_figure(own)}, {own / ours:.2f}"

    yield _table(
        ["recall", *names],
        ([recall, *(cell(name, recall) for name in names)] for recall in (_RECALL, 0.99)),
    )
    yield "One query a call, in microseconds:"
    singles = [row for row in rows if row.get("single")]
    yield _table(
        ["beam", *curves],
        (
            [depth, *(_figure(_micros(row)) for row in same)]
            for depth, same in groupby(singles, itemgetter("depth"))
        ),
    )
    default = next(row for row in rows if row["operation"] == "hnsw" and not row["depth"])
    graph, flat = (row for row in rows if row["operation"] == "details")
    yield (
        f"The calibrated default beam was {graph['default_depth']}: {_figure(_micros(default))} "
        f"microseconds at recall {default['recall']:.3f}. There, r_k(x) from the walk differed "
        f"from the exact value by {graph['query_term_error_mean']:.5f} on average and "
        f"{graph['query_term_error_99']:.4f} at the 99th percentile. The int8 copy took "
        f"{graph['int8_share']:.1%} of the float32 vectors ({flat['int8_share']:.1%} on a flat "
        f"index); with `low_memory=True` the wrapper held {graph['low_memory_bytes']:.0f} bytes "
        "a vector."
    )


def _searches(rows: list[Row]) -> Iterator[str]:
    for (operation, single), group in groupby(rows, itemgetter("operation", "single")):
        ours, *_ = entries = list(group)
        title = f"{operation}, {'one query a call' if single else 'one batch'}"
        yield _table(
            [title, "microseconds a query", "times ours", "recall"],
            (
                [
                    row["contender"],
                    _figure(_micros(row)),
                    f"{_best(row) / _best(ours):.2f}",
                    f"{row['recall']:.3f}" if "recall" in row else "",
                ]
                for row in entries
            ),
        )


def _scale(rows: list[Row]) -> Iterator[str]:
    yield _table(
        [
            "fit",
            "stored x reference",
            "seconds",
            "ns a pair",
            "MB added at peak",
            "MB of reference",
        ],
        (
            [
                row["contender"],
                f"{row['rows']:,} x {row['columns']:,}",
                _figure(_best(row)),
                f"{1e9 * _best(row) / row['rows'] / row['columns']:.2f}",
                row.get("added_mb", ""),
                row.get("reference_mb", ""),
            ]
            for row in rows
        ),
    )


def _start(rows: list[Row]) -> Iterator[str]:
    yield _table(["a new process", "seconds"], ([row["what"], f"{_best(row):.2f}"] for row in rows))


def _wide(rows: list[Row]) -> Iterator[str]:
    calls = [row for row in rows if row["operation"] == "wide"]
    names = [name for name in calls[0]["ms"] if not name.startswith("own")]

    def cell(ms: dict[str, float], name: str) -> str:
        own = f" ({_figure(ms[f'own {name}'])})" if f"own {name}" in ms else ""
        return _figure(ms[name]) + own if name in ms else ""

    for (size, d), group in groupby(calls, itemgetter("size", "d")):
        engines = list(group)
        yield _table(
            [f"{size:,} x {d:,}", *(row["engine"] for row in engines)],
            [["default depth", *(row["depth"] or "" for row in engines)]]
            + [[name, *(cell(row["ms"], name) for row in engines)] for name in names],
        )
    lists = [row for row in rows if row["operation"] == "lists"]
    yield _table(
        ["lists of 100", "queries", "microseconds", "NumPy by hand, unchecked"],
        (
            [f"`{a['call']}`", f"{a['rows']:,}", *(_figure(1e4 * _best(row)) for row in (a, b))]
            for a, b in zip(lists[::2], lists[1::2], strict=True)
        ),
    )


_SECTIONS = {
    "fit": (
        "Penalties",
        _ratios,
        "Preparation is included. NumPy is the bare float32 product, with no top k.",
    ),
    "hnsw": (
        "FAISS HNSW",
        _hnsw,
        "All search one `IndexHNSWFlat` (M=32), except *extra dimension*: a second graph, built "
        "with the penalty appended to each vector. *Over-fetch* takes the whole beam from FAISS "
        "and re-ranks it in NumPy. *FAISS cosine* is the plain search, whose recall of the CSLS "
        "results is low by nature.",
    ),
    "flat": (
        "Flat index",
        _searches,
        "NumPy is the bare matrix-vector product. kiez re-ranks 64 candidates.",
    ),
    "fetch": (
        "IVF and hnswlib",
        _searches,
        "Both sides fetch 64 candidates; IVF probes 16 of about sqrt(n) lists.",
    ),
    "match": (
        "Matching and tuning",
        _ratios,
        "The two `faiss.knn` passes look only at each side's ten nearest; `match` is exact. Peak "
        "memory is the whole process's, with its inputs.",
    ),
    "scale": (
        "Ten times the size, and Dask",
        _scale,
        "Vectors stream from a file. Those beyond the real ones are blends of two real ones. Dask "
        "runs one single-threaded worker process a core, on this machine.",
    ),
    "start": (
        "Start-up",
        _start,
        "Whole commands. Only *first demo* compiles. The loads open the HNSW index; the command "
        "line searches the whole batch.",
    ),
    "wide": (
        "Every call, on every engine",
        _wide,
        "Milliseconds, on synthetic hub-heavy vectors with a reference of 5,000. The `k=` rows "
        "are per query in a batch of 200, and *one* is one query a call; in brackets is the "
        "engine's own search at the same depth. *allow* is one filtered query; *add* and *remove* "
        "are of one vector. Wrap, refit, save and load are timed once. `ivfpq` (FastScan) and "
        "`scann` have `vectors=`, so our times include exact rescoring.",
    ),
}


def _plot(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    ax = figure.subplots()
    for name, curve in _curves(rows).items():
        if name != "FAISS cosine":
            rates = [1e6 / _micros(row) for row in curve]
            ax.plot(
                [row["recall"] for row in curve],
                rates,
                "o-" if OURS in name else "s--",
                label=name,
                ms=4,
            )
    ax.set(
        xlabel="recall of the exact CSLS top 10", ylabel="queries a second", xlim=(0.9, 1), ylim=0
    )
    ax.set_title("CSLS search on FAISS HNSW")
    ax.grid(alpha=0.3)
    ax.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def write(results: Path, page: Path) -> None:
    paths = {name: results / f"{name}.json" for name in EXPERIMENTS}
    found = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    parts, setting = (
        ["# Speed", "Written by `python -m benchmarks.speed` from its raw results."],
        None,
    )
    for name, result in found.items():
        sizes, (title, section, note) = result["sizes"], _SECTIONS[name]
        if setting != (setting := (result["data"], result["machine"], sizes)):
            kernels = sorted({kernel for row in result["rows"] for kernel in row["blas"]})
            parts.append(
                f"Data: {result['data']}; {sizes['stored']:,} stored vectors of "
                f"{sizes['dimensions']} dimensions, {sizes['reference']:,} reference queries and "
                f"{sizes['queries']:,} other queries. Machine: {result['machine']}. Each contender "
                "runs in its own process, on all cores and on the BLAS kernel that a probe found "
                f"fastest ({'; '.join(kernels)}). They take turns, and the best round counts. "
                "The large fits and `match` run once."
            )
        parts += [f"## {title}", note, *section(result["rows"])]
    if "hnsw" in found:
        _plot(found["hnsw"]["rows"], page.parent / _PLOT)
    page.write_text("\n\n".join(parts) + "\n")
