import threading

import loky
import pytest

from csls_rerank.support import threads


@pytest.mark.parametrize(("variable", "expected"), [("1", 1), ("1,4", 1), ("", 0), ("999", 0)])
def test_the_default_count_honours_openmp(monkeypatch, variable, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.available_threads.__wrapped__() == (expected or loky.cpu_count())


def test_the_default_count_honours_the_limit_that_loky_finds(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert threads.available_threads.__wrapped__() == 1


def test_every_chunk_runs_once():
    seen = []
    threads.run_chunks(lambda start, stop: seen.extend(range(start, stop)), 1000, 7, 4)
    assert sorted(seen) == list(range(1000))


@pytest.mark.parametrize("failing", ["caller", "helper"])
def test_after_an_error_no_thread_is_still_at_work(monkeypatch, failing):
    monkeypatch.setattr(threads, "_CORES", 64)
    caller, both, failed, finished = (
        threading.get_ident(),
        threading.Barrier(2),
        threading.Event(),
        [],
    )

    def work(start, stop):
        both.wait(60)
        if (threading.get_ident() == caller) == (failing == "caller"):
            failed.set()
            raise KeyError
        failed.wait(60)
        threading.Event().wait(0.05)
        finished.append(start)

    with pytest.raises(KeyError):
        threads.run_chunks(work, 2, 1, 2)
    assert len(finished) == 1
