"""From the raw times to a page and a plot."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..tables import escape, markdown
from .engines import NPROBE
from .experiments import CURVE, DEFAULT, EXPERIMENTS, OURS
from .memory import REFERENCE
from .recall import TARGET
from .wide import BATCH

Row = dict[str, Any]
_PLOT = "images/speed-hnsw.png"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _best(row: Row) -> float:
    return min(row["times"])


def _time(row: Row) -> str:
    return _figure(1e6 * _best(row) / row["count"] if "count" in row else _best(row))


def _operations(rows: list[Row]) -> dict[str, dict[str, Row]]:
    operations: dict[str, dict[str, Row]] = {}
    for row in rows:
        if row["operation"] != CURVE:
            operations.setdefault(row["operation"], {})[row["contender"]] = row
    return operations


def _races(rows: list[Row]) -> str:
    extras = [name for name in ("beam", "recall", "pairs") if any(row.get(name) for row in rows)]
    lines = []
    for operation, entries in _operations(rows).items():
        for name, row in entries.items():
            ratio = f"{_best(row) / _best(entries[OURS]):.2f}"
            title = operation if name == OURS else ""
            lines.append([title, name, _time(row), ratio, *(row.get(each) for each in extras)])
    unit = "microseconds a query" if "count" in rows[0] else "seconds"
    return markdown(["", "contender", unit, f"times {OURS}'s", *extras], lines)


def _summary(results: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Each operation against its first peer."""
    for result in results:
        for operation, entries in _operations(result["rows"]).items():
            peers = [row for row in entries.values() if "setting" not in row]
            if peers and peers[0]["contender"] != "tune":
                ratios = (_best(peers[0]) / _best(entries[name]) for name in (OURS, DEFAULT))
                yield [operation, peers[0]["contender"], *(f"{ratio:.2f}" for ratio in ratios)]


def _memory(rows: list[Row]) -> str:
    engines = _operations(rows)
    lines = (
        [name, *(f"{row['kept']:.0%} ({row['peak']:.0%})" for row in settings.values())]
        for name, settings in engines.items()
    )
    return markdown(["engine", *next(iter(engines.values()))], lines)


def _scale(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        pair = f"{1e9 * _best(row) / row['rows'] / row['columns']:.2f}"
        shape = f"{row['rows']:,} x {row['columns']:,}"
        lines.append([row["contender"], shape, _time(row), pair, row.get("MB added at peak")])
    return markdown(["", "stored x reference", "seconds", "ns a pair", "MB added at peak"], lines)


def _start(rows: list[Row]) -> str:
    return markdown(["a new process", "seconds"], ([r["what"], f"{_best(r):.2f}"] for r in rows))


def _wide(rows: list[Row]) -> str:
    def cell(row: Row, name: str) -> str | None:
        ours, own = (row[side].get(name) for side in ("ours", "own"))
        shown = "{:.3f}".format if name == "recall" else _figure
        return ours and shown(ours) + (f" ({shown(own)})" if own else "")

    lines = ([name, *(cell(row, name) for row in rows)] for name in rows[0]["ours"])
    return markdown(["", *(row["engine"] for row in rows)], lines)


_SECTIONS = {
    "hnsw": (
        "FAISS HNSW",
        _races,
        "One `IndexHNSWFlat` with 32 links. SymphonyQG (`rabitqlib`, with its defaults) is a "
        "second graph, built with CSLS's penalty as one more dimension, scaled as suits it best. "
        "It cannot be added to. *Over-fetched* takes the whole beam from FAISS and re-ranks it by "
        "CSLS in NumPy. The calibrated depth is what you get without `candidates=`.",
    ),
    "hnswlib": ("hnswlib", _races, "One graph with 16 links."),
    "ivf": ("IVFFlat", _races, f"Both sides probe {NPROBE} of about sqrt(n) lists."),
    "flat": (
        "Flat index",
        _races,
        "NumPy is the bare matrix-vector product, with no top k. kiez re-ranks 64 candidates.",
    ),
    "small": (
        "A small flat index",
        _races,
        "The first 1,000 vectors, and as many of the reference.",
    ),
    "fit": (
        "Fitting",
        _races,
        "Ours is the whole of `Correction.fit`. NumPy is the bare product, with no top k. The "
        "larger fit runs once.",
    ),
    "match": (
        "Matching and tuning",
        _races,
        "The two `faiss.knn` passes look only at each side's ten nearest; `match` is exact. Each "
        "runs once.",
    ),
    "memory": (
        "Memory",
        _memory,
        "Resident memory kept beside the engine, as a share of the float32 vectors, and in "
        f"brackets the peak while wrapping. Both include a reference of {REFERENCE:,} queries.",
    ),
    "scale": (
        "Ten times the size, and Dask",
        _scale,
        "`CSLS()` penalties of vectors that stream from a file. Those beyond the real ones are "
        "blends of two real ones. Dask runs one single-threaded worker process a core.",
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
        f"Milliseconds a query or a call, under `CSLS()` at the calibrated depth, in batches of "
        f"{BATCH // 4} or {BATCH}. In brackets is the engine's own cosine search for the same k: "
        f"on a graph, at the least beam that gives it {TARGET:.0%} recall. Recall is at k=10. "
        "`ivfsq` is IVF with 8-bit codes. `ivfpq` (FastScan) and `scann` have `vectors=`, so our "
        "times include exact rescoring. *add* and *remove* are of one vector. Wrap, save and load "
        "run once.",
    ),
}
_METHOD = (
    "Written by `python -m benchmarks.speed` from its raw results. Each contender runs in its own "
    "process, on all cores and on the BLAS kernel that a probe found fastest. They take turns, and "
    "the best round counts. Searches are for ten results. Recall is each contender's, of the exact "
    f"top 10 of its own ranking, and a graph is searched at the least beam that gives {TARGET:.0%}."
)


def _plot(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    ax, points = figure.subplots(), [row for row in rows if row["operation"] == CURVE]
    for name in dict.fromkeys(row["contender"] for row in points):
        curve = [row for row in points if row["contender"] == name]
        recalls, rates = [r["recall"] for r in curve], [r["count"] / _best(r) for r in curve]
        style = "o-" if name in (OURS, DEFAULT) else "s--"
        label = f"csls_rerank, {name}" if name in (OURS, DEFAULT) else name
        ax.plot(recalls, rates, style, label=label, ms=4)
    ax.set(
        xlabel="recall of its own exact top 10", ylabel="queries a second", xlim=(0.95, 1), ylim=0
    )
    ax.set_title("Search on a FAISS HNSW index, and its peers")
    ax.grid(alpha=0.3)
    ax.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def _setting(result: dict[str, Any]) -> str:
    sizes = result["sizes"]
    return _wrapped(
        f"{escape(result['data'])}, with {sizes['reference']:,} reference queries and "
        f"{sizes['queries']:,} others. Graphs are built with a beam of {sizes['build beam']}. "
        f"Machine: {result['machine']}."
    )


def _data_set(found: dict[str, dict[str, Any]], explained: set[str], page: Path) -> Iterator[str]:
    """A section is explained, and has its heading, where it first appears."""
    first = next(iter(found.values()))
    yield f"## {first['sizes']['stored']:,} x {first['sizes']['dimensions']:,}"
    yield (setting := _setting(first))
    races = [result for name, result in found.items() if _SECTIONS[name][1] is _races]
    if lines := list(_summary(races)):
        yield markdown(["times as fast", "against", OURS, DEFAULT], lines)
    for name, result in found.items():
        title, table, note = _SECTIONS[name]
        if name not in explained:
            yield from (f"### {title}", _wrapped(note))
        if setting != (setting := _setting(result)):
            yield setting
        if name == "hnsw" and name not in explained:
            _plot(result["rows"], page.parent / _PLOT)
            yield f"![Recall against throughput]({_PLOT})"
        yield table(result["rows"])
        explained.add(name)


def write(results: Path, page: Path) -> None:
    """The data with the most experiments comes first."""
    data_sets = []
    for folder in sorted(results.glob("*x*")):
        paths = {name: folder / f"{name}.json" for name in EXPERIMENTS}
        if found := {n: json.loads(path.read_text()) for n, path in paths.items() if path.exists()}:
            data_sets.append(found)
    if not data_sets:
        raise ValueError(f"{results} holds no results")
    parts, explained = ["# Speed", _wrapped(_METHOD)], set[str]()
    for found in sorted(data_sets, key=len, reverse=True):
        parts += _data_set(found, explained, page)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
