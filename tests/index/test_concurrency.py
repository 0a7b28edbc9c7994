import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
from engines import Kind, clustered

import csls_rerank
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
    index = CSLSIndex(kind.make(VECTORS[:1000]), REFERENCE)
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
    index = CSLSIndex.build(VECTORS, REFERENCE)
    before, during, fit = index.search(QUERIES), [], state.fit
    with ThreadPoolExecutor(1) as pool:

        def fit_after_a_search(*arguments):
            during.append(pool.submit(index.search, QUERIES).result(timeout=60))
            return fit(*arguments)

        monkeypatch.setattr(state, "fit", fit_after_a_search)
        index.refit(QUERIES)
    np.testing.assert_array_equal(during[0].scores, before.scores)
    oracle.assert_exact(index.search(QUERIES), oracle.csls(QUERIES, VECTORS, QUERIES))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_other_processes(start):
    index = CSLSIndex.build(VECTORS, REFERENCE)
    expected = index.search(VECTORS)  # large enough to start the thread pool
    with multiprocessing.get_context(start).Pool(1) as pool:
        result = pool.apply_async(CSLSIndex.search, (index, VECTORS)).get(timeout=120)
    np.testing.assert_array_equal(result.scores, expected.scores)


@pytest.mark.parametrize("trouble", ["nowhere to write", "truncated"])
def test_the_compilation_cache_is_optional(tmp_path, trouble):
    package = tmp_path / "csls_rerank"
    shutil.copytree(
        Path(csls_rerank.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA")}

    def run():
        script = "import csls_rerank as c; print(c.__file__, c.recall_at_k([[1], [2]], [1, 3], 1))"
        output = subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
        )
        assert output.split() == [str(package / "__init__.py"), "0.5"]

    if trouble == "truncated":
        run()
        cached = list(package.rglob("*.nb[ic]"))
        assert cached
        for file in cached:
            file.write_bytes(file.read_bytes()[:40])
    else:  # a file in a folder's place stops even root
        (package / "kernels" / "__pycache__").touch()
        environment |= {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    run()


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
