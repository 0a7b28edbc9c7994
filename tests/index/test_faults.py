"""A call that fails at any step leaves the old index or the new one, and no lock held."""

import inspect
import io
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
from engines import Kind, clustered
from plain import PlainIndex

import csls_rerank
from csls_rerank import CSLS, CSLSIndex

PACKAGE = str(Path(csls_rerank.__file__).parent)
STORED, REFERENCE, QUERIES = clustered(46, 1), clustered(20, 2), clustered(3, 3)
KINDS = [
    Kind("Flat"),
    Kind("IDMap2,HNSW8", sparse_ids=True),
    Kind("IVF4,Flat"),
    Kind("PQ16x4fs", originals=True),
    Kind("hnswlib", "cosine"),
    Kind("usearch:f32", "cos"),
]
OTHER_THREAD = ThreadPoolExecutor(1)


class Fault(BaseException):
    pass


def at_step(action, call, skip):
    """Runs `call`, with `action` at its first step that is not in `skip`, and adds that step.

    A step is where Python lets a signal handler run: on entering a function, and after a C call.
    """
    reached = len(skip)

    def watch(frame, event, _):
        step = frame.f_code, frame.f_lasti
        if event == "call" and step[0].co_flags & inspect.CO_GENERATOR:  # perhaps only to close it
            return
        if event in ("call", "c_return") and PACKAGE in step[0].co_filename and step not in skip:
            sys.setprofile(None)
            skip.add(step)
            action()

    sys.setprofile(watch)
    try:
        call()
    except Fault:
        pass
    finally:
        sys.setprofile(None)
    return len(skip) > reached


def fail():
    raise Fault


def answers(index):
    scores, ids = index.search(QUERIES, 60)
    return ids.tolist(), scores


def assert_one_of(index, outcomes):
    ids, scores = answers(index)
    assert any(ids == wanted and np.allclose(scores, s, atol=1e-5) for wanted, s in outcomes)


def assert_unlocked(index):
    def take_every_lock():
        with index._lock.changing(), index._lock.writing():
            pass

    OTHER_THREAD.submit(take_every_lock).result(timeout=60)


def wrapped(kind):
    return PlainIndex(kind.make(STORED), REFERENCE, vectors=STORED if kind.originals else None)


CALLS = {
    "search": lambda index, path: index.search(QUERIES),
    "add": lambda index, path: index.add(QUERIES),
    "remove": lambda index, path: index.remove(index.ids[:3]),
    "refit": lambda index, path: index.refit(QUERIES, CSLS(2)),
    "save": lambda index, path: index.save(path),
}


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_a_fault_at_each_step_in_turn(kind, name, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)  # only for speed
    path, index = tmp_path / "index", wrapped(kind)
    index.save(path)
    frozen, old = pickle.dumps(index), answers(index)
    CALLS[name](index, path)
    outcomes, steps = [old, answers(index)], set()
    index = pickle.loads(frozen)
    while at_step(fail, lambda: CALLS[name](index, path), steps):  # noqa: B023
        assert_unlocked(index)
        assert_one_of(index, outcomes)
        if name == "save":
            assert len(CSLSIndex.load(path)) == 46
        if len(steps) % 16 == 0 or answers(index)[0] != old[0]:
            assert_one_of(pickle.loads(pickle.dumps(index)), outcomes)
        if not np.array_equal(answers(index)[1], old[1]):
            index = pickle.loads(frozen)
    assert len(steps) > 20
    assert_one_of(index, outcomes[1:])  # so no failed attempt has left a trace


@pytest.mark.parametrize("name", ["search", "add", "remove"])
def test_a_signal_handler_can_save_at_each_step_in_turn(name):
    index, steps = wrapped(KINDS[1]), set()
    frozen = pickle.dumps(index)

    def handler():
        index.save(file := io.BytesIO())
        assert len(CSLSIndex.load(io.BytesIO(file.getvalue()))) in (43, 46, 49)

    while at_step(handler, lambda: CALLS[name](index, None), steps):  # noqa: B023
        index = pickle.loads(frozen)
    assert len(steps) > 20


def test_a_signal_handler_that_would_wait_for_itself_is_refused():
    index = wrapped(KINDS[0])
    for held in (index._lock.reading, index._lock.changing):
        with held(), pytest.raises(RuntimeError, match="signal handler"):
            index.add(QUERIES)


def test_a_real_signal_in_the_middle_of_a_change(monkeypatch):
    index = wrapped(KINDS[1])
    engine = index._keeper.state.catalog.engine
    add = engine.add
    monkeypatch.setattr(engine, "add", lambda *a: (os.kill(os.getpid(), signal.SIGUSR1), add(*a)))
    before = signal.signal(signal.SIGUSR1, lambda *_: fail())
    try:
        with pytest.raises(Fault):
            index.add(QUERIES)
    finally:
        signal.signal(signal.SIGUSR1, before)
    expected = oracle.csls(QUERIES, np.vstack([STORED, QUERIES]), REFERENCE)
    oracle.assert_exact(index.search(QUERIES), expected, [*KINDS[1].ids(46), 5136, 5137, 5138])


@pytest.mark.parametrize(
    "kind",
    [
        *KINDS,
        Kind("IVF4,Flat:Hashtable", sparse_ids=True),
        Kind("IVF4,Flat:Array"),
        Kind("IDMap,L2norm,IVF4,Flat", sparse_ids=True),
        Kind("IVF4,PQ16x4fs", originals=True),
        Kind("HNSW8,SQ8,RFlat"),
    ],
    ids=str,
)
@pytest.mark.parametrize("taken", [0, 2, 3])
def test_an_add_that_fails_inside_the_engine_is_taken_back(kind, taken, monkeypatch):
    index = wrapped(kind)
    engine, old = index._keeper.state.catalog.engine, answers(index)
    add = engine.add

    def add_some(rows, ids, threads):
        if taken:
            add(rows[:taken], ids[:taken], threads)
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(engine, "add", add_some)
        index.add(QUERIES)
    assert_one_of(index, [old])
    assert_one_of(pickle.loads(pickle.dumps(index)), [old])
    ids = [*kind.ids(46), *index.add(-QUERIES)]
    index.refit()
    expected = oracle.csls(QUERIES, np.vstack([STORED, -QUERIES]), REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=40), expected, ids)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_really_running_out_of_memory():
    script = """
import pickle, resource
import faiss
from engines import clustered
from plain import PlainIndex

stored, new = clustered(20_000, 1, 64), clustered(400, 2, 64)
limits, failures = resource.getrlimit(resource.RLIMIT_AS), 0
graph = faiss.IndexHNSWFlat(64, 16)
graph.hnsw.efConstruction = 8
for engine in (faiss.IndexFlatIP(64), graph):
    engine.add(stored[:300])
    PlainIndex(engine, new[:20], threads=1).add(new[:200])  # compiles, and starts the thread
    engine.reset()
    engine.add(stored)
    index = PlainIndex(engine, new[:20], threads=1)
    for megabytes in (2, 4, 8, 16, 64):
        count = len(index)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), limits[1]))
        try:
            count += len(index.add(new))
        except MemoryError:
            failures += 1
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert len(index) == engine.ntotal == count
        index.search(new[:5])
    assert len(pickle.loads(pickle.dumps(index))) == count > 20_000
assert failures >= 2
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MALLOC_ARENA_MAX": "1"}
    environment |= {"MALLOC_MMAP_THRESHOLD_": "131072", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_removal_that_fails_half_way_gives_no_wrong_id(monkeypatch):
    index = wrapped(KINDS[0])
    remove = index.engine.remove_ids

    def remove_and_fail(selector):
        remove(selector)
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="refit"):
        patch.setattr(type(index.engine), "remove_ids", lambda _, chosen: remove_and_fail(chosen))
        index.remove([3])
    with pytest.raises(RuntimeError, match="refit"):
        index.search(QUERIES)
