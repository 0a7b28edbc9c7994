"""The harness end to end on the demo's vectors, and the page made from its results."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import encoding
from benchmarks.paper import claims, comparison, page, plots, results
from benchmarks.paper.__main__ import main
from benchmarks.paper.inputs import draw_rows
from benchmarks.tables import escape
from csls_rerank import CSLSIndex
from csls_rerank.demo import load_vectors

ROOT = Path(__file__).parents[2]
ROWS = 120


def run(*arguments):
    main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def demo():
    return {name: side[draw_rows(len(side), ROWS, 0)] for name, side in load_vectors().items()}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paper")
    run("--rows", ROWS, "--json", directory / "rows.json", "--output", directory / "demo")
    return directory


def test_json_rows_match_a_dense_computation(output, demo):
    rows = json.loads((output / "rows.json").read_text())
    assert len(rows) == 4 * len(comparison.METHODS)
    found = {row["method"]: row for row in rows if row["pair"] == "en-hi"}
    cosines = demo["en"].astype(float) @ demo["hi"].astype(float).T
    x_density, y_density = (np.sort(side)[:, -10:].mean(axis=1) for side in (cosines, cosines.T))
    gold = np.arange(ROWS)
    for method, scores in (
        ("cosine", cosines),
        ("csls", 2 * cosines - x_density[:, None] - y_density),
    ):
        there, back = np.argsort(-scores, axis=1), np.argsort(-scores.T, axis=1)
        assert found[method]["reciprocity"] == pytest.approx(np.mean(back[there[:, 0], 0] == gold))
        for k in (1, 5):
            hits = [(ids[:, :k] == gold[:, None]).any(axis=1) for ids in (there, back)]
            assert found[method][f"recall@{k}"] == pytest.approx(np.mean(hits))


def test_the_default_s_row_is_what_an_index_gives(output, demo):
    rows = json.loads((output / "rows.json").read_text())
    (row,) = (row for row in rows if (row["pair"], row["method"]) == ("en-hi", "robust_csls"))
    firsts = [
        CSLSIndex.build(demo[target], demo[source]).search(demo[source], 1).ids[:, 0]
        for source, target in (("en", "hi"), ("hi", "en"))
    ]
    assert row["recall@1"] == pytest.approx(np.mean(firsts == np.arange(ROWS)))


def test_the_experiments_agree_with_each_other(output):
    tables = results.load(output / "demo")
    csls = claims.methods(tables).loc["csls"]
    indexes = tables["indexes"].set_index("index")
    sweep = claims.paper_setting(tables["sweep"], "k")
    assert sweep.loc[10, "recall@1_gain"] == pytest.approx(csls["recall@1_gain"], abs=1e-4)
    assert indexes.loc["flat", "csls_recall@1"] == pytest.approx(csls["recall@1"], abs=1e-4)
    assert indexes.loc["hnsw", "reciprocity_kept"] == pytest.approx(1, abs=0.1)
    assert indexes.loc["ivf_pq", "csls_recall@1"] < csls["recall@1"]


def test_a_corpus_and_a_vector_file_give_the_demo_s_rows(output, demo, tmp_path, monkeypatch):
    """The encoder is replaced by a look-up, and called only until the cache is filled."""
    calls = []

    class Encoded:
        def __init__(self, texts):
            self.rows = np.array([demo[text[:2]][int(text[2:])] for text in texts])

        def __getattr__(self, name):  # torch's float().cpu().numpy()
            return lambda: self.rows if name == "numpy" else self

    class Model:
        max_seq_length = 128

        def tokenizer(self, texts, **options):
            return {"input_ids": texts}  # a token a character, so three batches a column

        def encode(self, texts, **options):
            calls.append(texts)
            return Encoded(texts)

    monkeypatch.setattr(encoding, "load_model", lambda *arguments: Model())
    (tmp_path / "c.csv").write_text("EN;HI\n" + "".join(f"en{i};hi{i}\n" for i in range(ROWS)))
    np.savez(tmp_path / "v.npz", en=demo["en"] * 4, hi=demo["hi"], ids=np.arange(ROWS))
    from_corpus = ["--corpus", tmp_path / "c.csv", "--models", "m", "--cache", tmp_path]

    def figures(path):
        rows = [row for row in json.loads(path.read_text()) if row["pair"] == "en-hi"]
        return [(row["recall@5"], row["other_queries_reciprocity"]) for row in rows[:3]]

    for source in (from_corpus, from_corpus, ["--vectors", tmp_path / "v.npz"]):
        run(*source, "--json", tmp_path / "rows.json")
        assert figures(tmp_path / "rows.json") == figures(output / "rows.json")
    assert sum(map(len, calls)) == 2 * ROWS


def test_a_seed_repeats_and_another_differs(capsys):
    printed = []
    for seed in (1, 1, 2):
        run("--rows", 60, "--pairs", "EN-HI", "--seed", seed)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != printed[2]


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"en": np.eye(12), "hi": np.eye(12)[1:]}, [], "one shape"),
        ({"en": np.eye(12)}, [], "two or more"),
        ({"en": np.eye(12), "hi": np.eye(12) * np.nan}, [], "row 0 of 'hi'"),
        ({"en": np.eye(3), "hi": np.eye(3)}, [], "at least 10"),
        ({"en": np.eye(12), "hi": np.eye(12)}, ["--pairs", "en-fr"], "'en-fr' is not"),
        ({"en": np.eye(12), "hi": np.eye(12)}, ["--rows", 13], "from 10 to 12"),
        ({"en": np.eye(12), "hi": np.eye(12)}, ["--models", "m"], "pass --corpus"),
        ({"en": np.eye(12), "hi": np.eye(12)}, ["--corpus", "absent.tsv"], "absent.tsv"),
    ],
)
def test_bad_input_gives_one_line(tmp_path, arrays, options, cause):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(SystemExit, match=cause) as stop:
        run("--vectors", tmp_path / "v.npz", *options)
    assert "\n" not in str(stop.value)


def test_results_of_two_studies_are_not_mixed(output):
    run("--rows", ROWS, "--experiments", "typology", "--output", output / "demo")
    with pytest.raises(SystemExit, match="another study"):
        run("--rows", 50, "--output", output / "demo")


def test_the_page_of_a_partial_study(output):
    page.main([str(output / "demo"), "--page", str(output / "report.md")])
    text = (output / "report.md").read_text(encoding="utf-8")
    assert "| Hub mass is the dominant predictor | dominant | not measured |" in text
    assert (output / "images" / "report-sweep.png").read_bytes().startswith(b"\x89PNG")


def test_names_stay_text_on_the_page():
    assert escape("<b>|*a*_\n[x](y) a_b") == r"\<b\>\|\*a\*\_ \[x\](y) a_b"


@pytest.fixture
def published():
    directory = ROOT / "benchmarks" / "results" / "paper"
    return {name: results.load(directory / name) for name in ("cldr", "mixed")}


def test_the_published_page_is_what_the_results_give(published):
    figures = {name: f"images/paper-{name}.png" for name in plots.PLOTS}
    assert page.render(published, figures) == (ROOT / "docs/paper.md").read_text(encoding="utf-8")
    assert all(claim.judge(tables) for claim in claims.CLAIMS for tables in published.values())


def test_a_verdict_follows_the_results(published):
    tables = published["cldr"]
    assert claims.raises_reciprocity.judge(tables)[1]
    tables["comparison_by_setting"]["reciprocity_gain"] *= -1
    assert not claims.raises_reciprocity.judge(tables)[1]
