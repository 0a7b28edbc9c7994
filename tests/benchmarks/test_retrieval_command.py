"""The protocol, the peers and the command, against dense computations."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.retrieval import experiments, peers, report, sets, traffic
from benchmarks.retrieval.__main__ import main
from benchmarks.tables import load_table

ITEMS = 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Paraphrases that lie apart from their item's document, so that clicks have much to teach."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("sets") / "faq"
    stored, apart = random.standard_normal((2, ITEMS, 64))
    gold = np.arange(30 * ITEMS) % ITEMS
    queries = stored[gold] + 3 * apart[gold] + 2 * random.standard_normal((len(gold), 64)) + 1
    folder.mkdir()
    np.savez(folder / "made-up.npz", stored=stored, queries=queries, gold=gold)
    return folder


@pytest.fixture(scope="module")
def faq(folder):
    return next(sets.load(folder, sets.Encoder(), "test"))


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def right(task, firsts):
    return 100.0 * (firsts == task.source.answers[task.tested])


def test_zipf_traffic_is_skewed_and_leaks_no_query(faq):
    task = traffic.zipf(faq, 0, 1.5)
    parts = [set(rows) for rows in (task.log, task.clicked, task.tested)]
    assert sum(map(len, parts)) == len(set.union(*parts))
    logged, asked = (np.bincount(faq.answers[r]) for r in (task.log, task.tested[task.asked]))
    assert logged.argmax() == asked.argmax()
    expected = 1 / (np.arange(1, ITEMS + 1) ** -1.5).sum()
    assert asked.max() / asked.sum() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("with_clicks", [False, True])
def test_a_one_to_one_log_has_no_stored_answers(with_clicks):
    task = traffic.as_it_comes(next(sets.demo()), 0, with_clicks)
    assert len(task.clicked) == 300 * with_clicks
    assert not set(task.log) & set(task.ids)
    assert {*task.tested, *task.clicked} == set(task.ids)


def test_biased_clicks_are_only_on_what_cosine_shows(faq):
    task = traffic.zipf(faq, 0, 1)
    queries, ids = task.biased_clicks
    cosines = queries @ faq.stored.T
    ranks = (cosines > cosines[np.arange(len(ids)), ids][:, None]).sum(axis=1)
    assert 60 < len(ids) < 300
    assert 0 < ranks.max() < 10


@pytest.mark.parametrize("peer", [peers.index_the_queries, peers.linear_adapter])
def test_a_peer_learns_from_clicks(faq, peer):
    task = traffic.as_it_comes(faq, 0, with_clicks=True)
    plain, taught = (right(task, ids[:, 0]) for ids in (task.by_cosine, peer(task, task.clicks)))
    assert taught.mean() > plain.mean() + 25


def test_clicked_queries_are_not_indexed_where_they_would_mislead():
    task = traffic.as_it_comes(next(sets.demo()), 0, with_clicks=True)
    found = peers.index_the_queries(task, task.clicks)
    assert right(task, found[:, 0]).mean() > right(task, task.by_cosine[:, 0]).mean() - 0.5


def test_the_figures_match_a_dense_computation(folder, faq, tmp_path):
    run(folder, "--only", "methods", "--draws", 1, "--output", tmp_path)
    row = load_table(tmp_path / "methods.json").set_index(["traffic", "system"])
    row, task = row.loc["Zipf 1", "CSLS"], traffic.zipf(faq, 0, 1)
    stored, answers = faq.stored.astype(float), faq.answers[task.tested]
    penalties = np.sort(stored @ np.unique(task.reference, axis=0).T)[:, -10:].mean(axis=1)
    cosines = task.queries @ stored.T
    before, after = (right(task, s.argmax(axis=1)) for s in (cosines, 2 * cosines - penalties))
    ranks = (cosines >= cosines[np.arange(len(answers)), answers][:, None]).sum(axis=1)
    expected = {
        "success@1": before[task.asked].mean(),
        "success@1 gain": (after - before)[task.asked].mean(),
        "ndcg@10": 100 * ((ranks <= 10) / np.log2(ranks + 1))[task.asked].mean(),
        "items gain": np.mean([(after - before)[answers == item].mean() for item in set(answers)]),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=0.01)


def test_results_add_up_and_a_second_run_replaces_its_own(folder, tmp_path):
    other = tmp_path / "a|b" / "made-up.npz"
    other.parent.mkdir()
    other.write_bytes((folder / "made-up.npz").read_bytes())
    for path, draws in ((folder, 2), (other, 2), (folder, 1)):
        run(path, "--only", "methods", "--draws", draws, "--aside", "a|b", "--output", tmp_path)
    table = load_table(tmp_path / "methods.json")
    assert table.groupby(["set", "aside"])["draw"].nunique().to_dict() == {
        ("a|b", True): 2,
        ("faq", False): 1,
    }
    page = (tmp_path / "quality.md").read_text()
    assert "| retrieval | held aside | 1 | 2 |" in page
    assert r"| a\|b |" in page


def test_every_usual_experiment_reaches_the_page(folder, tmp_path):
    shown = run(folder, "--draws", 1, "--output", tmp_path)
    assert "| Zipf demand | linear adapter, biased |" in shown
    assert (tmp_path / "quality.md").read_text().count("Not measured.") == 2
    gains = load_table(tmp_path / "clicks.json").set_index(["traffic", "system"])["success@1 gain"]
    assert gains["Zipf 1", "clicks"] > gains["Zipf 1", "their ids alone"] > 0


def test_a_compressed_index_is_compared_with_its_own_ranking(faq, monkeypatch):
    monkeypatch.setattr(experiments, "_COMPRESSED", ["PQ4x4np"])
    rows = {(r.traffic, r.system): experiments.score(r) for r in experiments.compressed(faq, 0)}
    flat, rescored = rows["Flat", "CSLS"], rows["PQ4x4np", "CSLS with vectors="]
    assert rescored["success@1"] < flat["success@1"] - 5
    exact, found = (row["success@1"] + row["success@1 gain"] for row in (flat, rescored))
    assert found == pytest.approx(exact, abs=1)


def test_the_published_page_is_what_the_results_give(tmp_path):
    root = Path(__file__).parents[2]
    report.write(root / "benchmarks" / "results" / "retrieval", tmp_path / "page.md")
    assert (tmp_path / "page.md").read_bytes() == (root / "docs" / "quality.md").read_bytes()
