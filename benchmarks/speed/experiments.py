"""Which contenders race on what. In an operation, the peer to beat is the first after ours."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from .race import Arena, Entry
from .recall import AT_TARGET
from .scale import write_larger

OURS, DEFAULT, LOW_MEMORY = "CSLS()", "the default", "CSLS(), low_memory"
CURVE = "curve"
Rows = Iterator[dict[str, Any]]
_BEAMS = (10, 12, 16, 24, 32, 48, 64, 96, 128)
_LIBRARIES = {"kiez": "kiez", "nnn-retrieval": "nnn"}


def _ours(operation: str, function: str, *more: str, **arguments: Any) -> list[Entry]:
    return [
        Entry(operation, setting, f"ours.{function}", {"setting": setting, **arguments})
        for setting in (OURS, DEFAULT, *more)
    ]


def _libraries(operation: str, function: str, arguments: dict[str, Any]) -> list[Entry]:
    return [
        Entry(operation, name, f"peers.{function}", {"peer": peer, **arguments})
        for name, peer in _LIBRARIES.items()
    ]


def _shape(arena: Arena, title: str, rows: int, columns: int) -> tuple[str, dict[str, Any]]:
    """For those fractions of the stored vectors and of the reference."""
    rows, columns = arena.sizes["stored"] // rows, arena.sizes["reference"] // columns
    return f"{title}, {rows:,} x {columns:,}", {"rows": rows, "columns": columns}


def _workloads(arena: Arena, title: str, singles: int, **shared: Any) -> dict[str, dict[str, Any]]:
    count = arena.sizes["queries"]
    return {
        f"{title}, a batch": {"count": count, "single": False, **shared},
        f"{title}, one query": {"count": min(singles, count), "single": True, **shared},
    }


def _calibrated(arena: Arena, title: str, engine: str) -> list[Entry]:
    load = {"count": arena.sizes["queries"], "single": False, "engine": engine}
    return _ours(f"{title}, a batch at the calibrated depth", "search", **load)


def fit(arena: Arena) -> Rows:
    name, shape = _shape(arena, "Fit", 1, 1)
    peer = Entry(name, "faiss.knn", "by_hand.knn", shape)
    batched = Entry(name, "faiss.knn, 1,024 rows a call", "by_hand.knn", shape | {"batch": 1024})
    yield from arena.race([*_ours(name, "fit", **shape), peer, batched], 1)
    name, shape = _shape(arena, "Fit", 5, 5)
    entries = [*_ours(name, "fit", **shape), Entry(name, "faiss.knn", "by_hand.knn", shape)]
    entries += [Entry(name, "NumPy", "by_hand.product", shape), *_libraries(name, "fit", shape)]
    yield from arena.race(entries, 2)


def hnsw(arena: Arena) -> Rows:
    def contenders(name: str, load: dict[str, Any]) -> list[Entry]:
        rebuilt = load | {"engine": "symphonyqg"}
        return [
            *_ours(name, "search", LOW_MEMORY, **load),
            Entry(name, "SymphonyQG, rebuilt", "by_hand.extra_dimension", rebuilt),
            Entry(name, "FAISS cosine", "by_hand.cosine", load),
            Entry(name, "FAISS, over-fetched", "by_hand.over_fetch", load),
        ]

    loads = _workloads(arena, "FAISS HNSW", 500, engine="hnsw", depth=AT_TARGET)
    batch, _ = loads.values()
    entries = [entry for name, load in loads.items() for entry in contenders(name, load)]
    entries += _calibrated(arena, "FAISS HNSW", "hnsw")
    curves = (entry for beam in _BEAMS for entry in contenders(CURVE, batch | {"depth": beam}))
    yield from arena.race(entries + [each for each in curves if each.contender != LOW_MEMORY], 5)


def hnswlib(arena: Arena) -> Rows:
    entries = []
    for name, load in _workloads(arena, "hnswlib", 500, engine="hnswlib", depth=AT_TARGET).items():
        entries += _ours(name, "search", **load)
        entries.append(Entry(name, "hnswlib cosine", "by_hand.cosine", load))
    yield from arena.race(entries + _calibrated(arena, "hnswlib", "hnswlib"), 7)


def ivf(arena: Arena) -> Rows:
    entries = []
    for name, load in _workloads(arena, "IVFFlat", 300, engine="ivf").items():
        entries += _ours(name, "search", **load)
        entries.append(Entry(name, "FAISS cosine", "by_hand.cosine", load))
    shared = load | {"parallel_mode": 1}
    entries.append(Entry(name, "FAISS cosine, parallel_mode=1", "by_hand.cosine", shared))
    yield from arena.race(entries, 5)


def flat(arena: Arena) -> Rows:
    entries = []
    for name, load in _workloads(arena, "Flat", 50).items():
        entries += _ours(name, "search", LOW_MEMORY, engine="flat", **load)
        entries.append(Entry(name, "FAISS cosine", "by_hand.cosine", load | {"engine": "flat"}))
        entries += _libraries(name, "search", load)
    yield from arena.race([*entries, Entry(name, "NumPy", "by_hand.matrix_vector", load)], 3)


def small(arena: Arena) -> Rows:
    entries = []
    for name, load in _workloads(arena, "Flat, 1,000 vectors", 2000, rows=1000).items():
        entries += _ours(name, "small", **load)
        entries.append(Entry(name, "FAISS cosine", "by_hand.small", load))
    yield from arena.race([*entries, Entry(name, "NumPy", "by_hand.matrix_vector", load)], 7)


def match(arena: Arena) -> Rows:
    name, shape = _shape(arena, "match", 4, 2)
    entries = _ours(name, "match", "Sinkhorn()", **shape)
    entries.append(Entry(name, "two faiss.knn passes", "by_hand.two_knn_passes", shape))
    name, shape = _shape(arena, "Fit beside tune", 4, 5)
    entries += [*_ours(name, "fit", **shape), Entry(name, "tune", "ours.tune", shape)]
    yield from arena.race(entries, 1)


def memory(arena: Arena) -> Rows:
    entries = [
        Entry(engine, setting, "memory.wrapping", {"engine": engine, "setting": setting})
        for engine in ("flat", "hnsw", "hnswlib", "ivf")
        for setting in (OURS, DEFAULT, LOW_MEMORY)
    ]
    yield from arena.race(entries, 1)


def scale(arena: Arena) -> Rows:
    write_larger(arena.data, 10)
    _, shape = _shape(arena, "", 1, 5)
    usual, larger = {"file": "stored.npy"}, {"file": "larger.npy", "rows": 10 * shape["rows"]}
    fits = {"threads": usual, "threads, ten times the size": larger}
    if find_spec("distributed"):
        fits["Dask, ten times the size"] = larger | {"dask": True}
    for name, arguments in fits.items():
        yield from arena.race([Entry("scale", name, "scale.streamed", shape | arguments)], 1)


def start(arena: Arena) -> Rows:
    whats = ["python", "import", "import CSLSIndex", "help", "demo"]
    whats += ["FAISS load and search", "load and search", "command-line search"]
    for some, rounds in ((["first demo"], 1), (whats, 2)):
        arguments = ({"what": what, "engine": "hnsw"} for what in some)
        yield from arena.race(
            [Entry("start", OURS, "scale.start_up", a) for a in arguments], rounds
        )


def wide(arena: Arena) -> Rows:
    for engine in ("flat", "hnsw", "hnswlib", "ivf", "ivfsq", "ivfpq", "usearch", "scann"):
        yield from arena.race([Entry("wide", OURS, "wide.calls", {"engine": engine})], 1)


EXPERIMENTS = {
    each.__name__: each
    for each in (hnsw, hnswlib, ivf, flat, small, fit, match, memory, scale, start, wide)
}
