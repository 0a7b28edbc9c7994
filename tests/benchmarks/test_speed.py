"""The speed benchmark's recall, its engines and its command. No time is checked."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.speed import by_hand, data, engines, ours, race, recall, wide, worker
from benchmarks.speed.__main__ import main

BATCH = {"count": 50, "single": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """This process stands in for a worker."""
    stored, queries = data.synthetic(2000, 64, 1), data.synthetic(800, 64, 2, as_queries=True)
    folder = data.prepare(stored, queries, 600, 40, tmp_path_factory.mktemp("speed"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CSLS_BENCHMARK_DATA", str(folder))
        yield folder
    for cached in (worker.load, engines.open_engine, ours._wrapped):
        cached.cache_clear()


def test_recall_is_of_the_exact_csls_ranking(folder):
    stored, queries, reference = (
        worker.load(name).astype(float) for name in ("stored", "queries", "reference")
    )
    penalties = np.sort(stored @ reference.T)[:, -10:].mean(axis=1)
    order = np.argsort(penalties - 2 * queries @ stored.T)
    ranking = recall.Ranking.saved("csls")
    assert ranking.recall(order[:, :10]) == 1
    assert ranking.recall(order[:, 3:13]) == pytest.approx(0.7, abs=0.002)
    assert ranking.recall(np.full((5, 10), -1)) == 0


@pytest.mark.parametrize(
    ("engine", "contender", "options"),
    [
        ("hnsw", ours.search, {"setting": "CSLS()"}),
        ("hnsw", ours.search, {"setting": "the default"}),
        ("hnsw", by_hand.over_fetch, {}),
        ("hnswlib", by_hand.cosine, {}),
        ("symphonyqg", by_hand.extra_dimension, {}),
    ],
)
def test_a_graph_is_timed_at_the_least_beam_that_reaches_the_target(
    folder, engine, contender, options
):
    pytest.importorskip(engines.NEEDS.get(engine, "faiss"))
    engines.ensure(engine, folder, 40)
    facts = contender(engine, depth=recall.AT_TARGET, **BATCH, **options).facts
    assert facts["recall"] >= recall.TARGET
    if facts["beam"] > recall.K:
        narrower = contender(engine, depth=facts["beam"] - 1, **BATCH, **options).facts
        assert narrower["recall"] < recall.TARGET


def test_the_wide_table_compares_like_with_like(folder):
    engines.ensure("ivf", folder, 40)
    found = wide.calls("ivf").run()
    assert found["own"]["recall"] == pytest.approx(found["ours"]["recall"], abs=0.05)
    assert {"k=1000, a batch", "allow 0.1%, one", "add", "load"} <= set(found["ours"])


def test_the_command_adds_an_experiment_to_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(race.Arena, "_core_types", {"knn": None, "product": None})
    monkeypatch.setattr(race, "_PAUSE", 0)
    sizes = ["--size", "1000", "--dimensions", "64"]
    folders = ["--cache", str(tmp_path), "--output", str(tmp_path / "out")]
    result = CliRunner().invoke(main, [*sizes, *folders, "--only", "small"])
    assert result.exit_code == 0, result.output
    rows = json.loads((tmp_path / "out" / "1000x64" / "small.json").read_text())["rows"]
    ours, _, peer = (min(row["times"]) for row in rows[:3])
    line = f"| Flat, 1,000 vectors, a batch | FAISS cosine | {peer / ours:.2f} |"
    assert line in (tmp_path / "out" / "speed.md").read_text()
