"""Which contenders race on what."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from typing import Any

from .race import Arena, Entry
from .scale import write_larger

OURS = "csls_rerank"
Rows = Iterator[dict[str, Any]]
Sizes = dict[str, int]
_BEAMS = (12, 16, 24, 32, 48, 64, 96, 128, 192)


def _entry(contender: str, function: str, **arguments: Any) -> Entry:
    return Entry(contender, function, arguments)


def fit(arena: Arena, sizes: Sizes) -> Rows:
    for share, rounds in (((10, 5), 7), ((1, 1), 1)):
        shape = {"rows": sizes["stored"] // share[0], "columns": sizes["reference"] // share[1]}
        entries = [
            _entry(OURS, "ours.penalties", **shape),
            _entry("faiss.knn", "by_hand.knn", **shape),
            _entry("NumPy", "by_hand.product", **shape),
            _entry(f"{OURS}, BLAS path", "ours.penalties", int8=False, **shape),
            _entry("kiez", "peers.fit", peer="kiez", **shape),
            _entry("nnn-retrieval", "peers.fit", peer="nnn", **shape),
        ]
        yield from arena.race(
            f"penalties, {shape['rows']:,} x {shape['columns']:,}", entries, rounds
        )


def _workloads(sizes: Sizes, singles: int) -> list[dict[str, Any]]:
    return [
        {"count": sizes["queries"], "single": False},
        {"count": min(singles, sizes["queries"]), "single": True},
    ]


def hnsw(arena: Arena, sizes: Sizes) -> Rows:
    entries = []
    for load in _workloads(sizes, 1000):
        for depth in _BEAMS if not load["single"] else (32, 64):
            shared = load | {"depth": depth}
            entries += [
                _entry(OURS, "ours.search", engine="hnsw", **shared),
                _entry("FAISS cosine", "by_hand.cosine", engine="hnsw", **shared),
                _entry("over-fetch", "by_hand.over_fetch", **shared),
                _entry(
                    f"{OURS}, low_memory", "ours.search", engine="hnsw", low_memory=True, **shared
                ),
                _entry("extra dimension", "by_hand.extra_dimension", **shared),
                _entry("kiez", "peers.kiez_search", engine="hnsw", **shared),
            ]
    entries.append(
        _entry(OURS, "ours.search", engine="hnsw", depth=None, **_workloads(sizes, 0)[0])
    )
    yield from arena.race("hnsw", entries, 3)
    yield from arena.race(
        "details", [_entry(OURS, "ours.details", engine=e) for e in ("hnsw", "flat")], 1
    )


def flat(arena: Arena, sizes: Sizes) -> Rows:
    entries = []
    for load in _workloads(sizes, 100):
        entries += [
            _entry(OURS, "ours.search", engine="flat", **load),
            _entry("FAISS cosine", "by_hand.cosine", engine="flat", **load),
            _entry(f"{OURS}, low_memory", "ours.search", engine="flat", low_memory=True, **load),
            _entry("kiez", "peers.kiez_search", engine="flat", depth=64, **load),
            _entry("nnn-retrieval", "peers.nnn_search", **load),
        ]
    yield from arena.race("flat", [*entries, _entry("NumPy", "by_hand.matrix_vector", **load)], 5)


def fetch(arena: Arena, sizes: Sizes) -> Rows:
    for engine in ("ivf", "hnswlib"):
        entries = []
        for load in _workloads(sizes, 300):
            entries += [
                _entry(OURS, "ours.search", engine=engine, depth=64, **load),
                _entry("the engine's own", "by_hand.cosine", engine=engine, k=64, **load),
            ]
        yield from arena.race(engine, entries, 15)


def match(arena: Arena, sizes: Sizes) -> Rows:
    rows = sizes["stored"] // 2
    entries = [
        _entry(OURS, "ours.match", rows=rows, method="csls"),
        _entry("two faiss.knn passes", "by_hand.two_knn_passes", rows=rows),
        _entry(f"{OURS}, Sinkhorn", "ours.match", rows=rows, method="sinkhorn"),
    ]
    yield from arena.race(f"match, {rows:,} x {rows:,}", entries, 1)
    shape = {"rows": rows, "columns": sizes["reference"] * 2 // 5}
    entries = [_entry(OURS, "ours.penalties", **shape), _entry("tune", "ours.tune", **shape)]
    yield from arena.race(f"CSLS fit against tune, {rows:,} x {shape['columns']:,}", entries, 2)


def scale(arena: Arena, sizes: Sizes) -> Rows:
    write_larger(arena.data, "stored", 10)
    write_larger(arena.data, "reference", 2)
    rows, columns = sizes["stored"], sizes["reference"]
    entries = [
        _entry("small", "scale.large_fit", rows=rows, columns=columns),
        _entry("large", "scale.large_fit", rows=10 * rows, columns=2 * columns),
    ]
    if importlib.util.find_spec("distributed"):
        entries.append(_entry("small, on Dask", "scale.dask_fit", rows=rows, columns=columns))
    yield from arena.race("scale", entries, 1)
    for path in arena.data.glob("larger-*.npy"):
        path.unlink()


def start(arena: Arena, sizes: Sizes) -> Rows:
    whats = ["python", "import", "import CSLSIndex", "help", "first demo", "demo"]
    whats += ["FAISS load and search", "load and search", "command-line search"]
    yield from arena.race("start", [_entry(OURS, "scale.start_up", what=what) for what in whats], 3)


def wide(arena: Arena, sizes: Sizes) -> Rows:
    engines = ["flat", "hnsw", "ivf", "ivfpq", "hnswlib"]
    engines += [name for name in ("usearch", "scann") if importlib.util.find_spec(name)]
    full = sizes["stored"]
    for size, d in ((1000, 64), (full // 2, 256), (full // 20, 3072), (full * 10, 64)):
        for engine in engines:
            entry = _entry(OURS, "wide.calls", engine=engine, size=max(size, 1000), d=d)
            yield from arena.race("wide", [entry], 1)
    entries = [
        _entry(
            OURS if library else "NumPy",
            "wide.lists",
            call=call,
            rows=rows,
            depth=100,
            library=library,
        )
        for call in ("rerank", "recall_at_k", "reciprocity")
        for rows in (1, 10_000)
        for library in (True, False)
    ]
    yield from arena.race("lists", entries, 3)


EXPERIMENTS = {each.__name__: each for each in (fit, hnsw, flat, fetch, match, scale, start, wide)}
