import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import oracle
import pytest
from engines import Kind, clustered
from plain import PlainIndex

from csls_rerank import CSLSIndex
from csls_rerank.index import state

VECTORS, REFERENCE, QUERIES = clustered(3000, 1), clustered(100, 2), clustered(12, 3)
SECONDS = float(os.environ.get("CSLS_STRESS_SECONDS", 1.5))
KINDS = [
    Kind("Flat"),
    Kind("HNSW16"),
    Kind("IVF8,Flat"),
    Kind("hnswlib", "ip"),
    Kind("usearch:f32", "cos"),
]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_eight_searchers_beside_a_writer(kind, tmp_path):
    """Id i always holds vector i % 3000. The live ids are a window that slides upwards."""
    index = PlainIndex(kind.make(VECTORS[:1000]), REFERENCE)
    penalised = 2 * oracle.cosines(QUERIES, VECTORS) - oracle.csls_penalties(VECTORS, REFERENCE)
    window, done = [0, 1000], threading.Event()

    def search(seed):
        random, rounds = np.random.default_rng(seed), 0
        while not done.is_set():
            count, first = random.choice([1, 12]), window[0]
            allow = np.arange(first, first + 5000, 2) if random.random() < 0.3 else None
            scores, ids = index.search(QUERIES[:count], allow=allow)
            assert first <= ids.min() <= ids.max() < window[1]
            query_terms = np.take_along_axis(penalised[:count], ids % 3000, 1) - scores
            assert np.ptp(query_terms, axis=1).max() < 1e-4
            assert 0 < query_terms.min() <= query_terms.max() <= 1
            rounds += 1
        return rounds

    with ThreadPoolExecutor(8) as pool:
        searchers = [pool.submit(search, seed) for seed in range(8)]
        try:
            step, end = 0, time.monotonic() + SECONDS
            while step < 8 or time.monotonic() < end:
                ids = window[1] + np.arange(20)
                window[1] += 20
                index.add(VECTORS[ids % 3000], ids)
                index.remove(window[0] + np.arange(20))
                window[0] += 20
                if (step := step + 1) % 4 == 0:
                    index.refit() if step % 8 else index.save(tmp_path / "index")
        finally:
            done.set()
        assert all(searcher.result() for searcher in searchers)
    assert len(CSLSIndex.load(tmp_path / "index")) == 1000


def test_searches_go_on_during_a_refit(monkeypatch):
    index = PlainIndex.build(VECTORS, REFERENCE)
    before, during, fit = index.search(QUERIES), [], state.fit
    with ThreadPoolExecutor(1) as pool:

        def fit_after_a_search(*arguments, **options):
            during.append(pool.submit(index.search, QUERIES).result(timeout=60))
            return fit(*arguments, **options)

        monkeypatch.setattr(state, "fit", fit_after_a_search)
        index.refit(QUERIES)
    np.testing.assert_array_equal(during[0].scores, before.scores)
    oracle.assert_exact(index.search(QUERIES), oracle.csls(QUERIES, VECTORS, QUERIES))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_other_processes(start):
    index = PlainIndex.build(VECTORS, REFERENCE)
    expected = index.search(VECTORS)  # large enough to start the thread pool
    with multiprocessing.get_context(start).Pool(1) as pool:
        result = pool.apply_async(CSLSIndex.search, (index, VECTORS)).get(timeout=120)
    np.testing.assert_array_equal(result.scores, expected.scores)


def test_a_thread_that_outlives_the_main_one_can_work():
    script = """
import threading, numpy as np
from csls_rerank import CSLSIndex
vectors = np.random.default_rng(0).standard_normal((3000, 384))
index = CSLSIndex.build(vectors, vectors[:200], threads=2)

def work():
    threading.main_thread().join()
    index.remove([5])
    print(len(index), index.cosine_search(vectors[:500], 1).ids[6, 0])

threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "2999 6\n", done.stderr


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", ["SQfp16", "IVF8,SQ8", "RR32,Flat", "hnsw", "hnswlib"])
def test_a_worker_forked_after_a_warm_up_and_beside_a_search(kind):
    index = PlainIndex.build(VECTORS, REFERENCE, kind=kind, threads=2)
    expected = index.search(VECTORS[:200]).ids
    index.remove(index.add(QUERIES))

    def work():
        assert (index.search(VECTORS[:200]).ids == expected).mean() > 0.98
        index.add(VECTORS[:200])
        index.refit()

    worker = multiprocessing.get_context("fork").Process(target=work)
    with held_by_a_search(index):
        worker.start()
    worker.join(120)
    worker.kill()
    assert worker.exitcode == 0


@contextmanager
def held_by_a_search(index):
    """Another thread is in the middle of a call for as long as this lasts."""
    inside, done = threading.Event(), threading.Event()

    def stay():
        with index._lock.reading():
            inside.set()
            done.wait()

    thread = threading.Thread(target=stay)
    thread.start()
    inside.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_short_searches_flow_while_an_add_waits_for_a_long_one():
    index = PlainIndex.build(VECTORS, REFERENCE)
    with ThreadPoolExecutor(2) as pool:
        with held_by_a_search(index):
            adding = pool.submit(index.add, QUERIES)
            while not any(seat.wanted for seat in list(index._lock._seats)):
                time.sleep(0.001)
            for _ in range(50):
                assert pool.submit(len, index).result(timeout=60) == 3000
            assert not adding.done()
        assert len(adding.result(timeout=60)) == 12
    assert len(index) == 3012


@pytest.mark.parametrize("ended", [0, 1])
def test_a_thread_whose_slow_search_has_ended_does_not_wait_for_a_slower_one(ended):
    index, ends = PlainIndex.build(VECTORS, REFERENCE), [threading.Event(), threading.Event()]
    seated = threading.Barrier(3)

    def read(end):
        with index._lock.reading():
            seated.wait()
            end.wait()
        return [len(index) for _ in range(50) if not time.sleep(0.001)]

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read, end) for end in ends]
        seated.wait()
        adding = pool.submit(index.add, QUERIES)
        while not any(seat.wanted for seat in list(index._lock._seats)):
            time.sleep(0.001)
        time.sleep(0.05)  # until the add has found both slow
        ends[ended].set()
        try:
            assert readers[ended].result(timeout=60) == [3000] * 50
        finally:
            ends[1 - ended].set()
        assert len(adding.result(timeout=60)) == 12


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_wrappers_of_one_engine_share_its_lock_and_notice_each_other(kind):
    engine = kind.make(VECTORS[:300])
    first, second = (PlainIndex(engine, REFERENCE) for _ in range(2))
    with ThreadPoolExecutor(1) as pool:
        with held_by_a_search(first):
            adding = pool.submit(second.add, QUERIES)
            while not any(seat.wanted for seat in list(first._lock._seats)) and not adding.done():
                time.sleep(0.001)
            assert len(first) == 300
        adding.result()
    second.remove(range(12))  # the count may be as it was
    with pytest.raises(RuntimeError, match="another wrapper"):
        first.search(QUERIES)
    first.refit()
    ids = np.arange(12) + (288 if kind.spec == "Flat" else 300)  # Flat renumbers
    np.testing.assert_array_equal(first.cosine_search(QUERIES, 1).ids[:, 0], ids)
