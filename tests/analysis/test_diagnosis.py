import json

import numpy as np
import oracle
import pytest
from matplotlib.figure import Figure

from csls_rerank import CSLS, Cosine, CSLSIndex, diagnose, evaluate, tune
from csls_rerank.measures.reports import Layout


def test_diagnose(split):
    stored, queries, reference = split
    report = diagnose(
        CSLSIndex.build(stored, reference, ids=2 * np.arange(974), method=CSLS()), queries
    )
    for side, scores in (
        (report.before, oracle.cosines(queries, stored)),
        (report.after, oracle.csls(queries, stored, reference)),
    ):
        best = np.argsort(-scores, axis=1)[:, :10]
        counts, firsts = (np.bincount(ids.ravel(), minlength=974) for ids in (best, best[:, 0]))
        expected = {
            "hub_mass": np.sort(firsts)[-10:].sum() / 974,
            "skewness": (((counts - 10) / counts.std()) ** 3).mean(),
            "robin_hood": np.maximum(counts - 10, 0).sum() / counts.sum(),
            "gini": np.abs(counts[:, None] - counts).mean() / 20,
            "never_retrieved": (counts == 0).mean(),
        }
        assert {name: getattr(side, name) for name in expected} == pytest.approx(expected, abs=3e-3)
        assert side.worst_hubs[0] == (2 * counts.argmax(), counts.max())
    assert report.query_anisotropy == pytest.approx(
        oracle.cosines(queries, queries)[np.triu_indices(974, 1)].mean(), abs=1e-5
    )
    centres = stored.mean(0, keepdims=True), queries.mean(0, keepdims=True)
    assert report.centroid_drift == pytest.approx(1 - oracle.cosines(*centres).item(), abs=1e-5)
    lines = report.plot(Figure().subplots()).get_lines()
    assert [line.get_xdata()[-1] for line in lines] == [
        side.worst_hubs[0][1] for side in (report.before, report.after)
    ]


def test_drift(split, real):
    stored, queries, reference = split
    index = CSLSIndex.build(stored, reference)
    live = (queries, reference, np.repeat(queries[:200], 9, axis=0), real["ar"], queries[:3])
    assert [diagnose(index, each).drift.drifted for each in live] == [
        False,
        False,
        False,
        True,
        None,
    ]


def test_reports_print_and_convert(split):
    stored, queries, reference = split
    index, gold = CSLSIndex.build(stored, reference), np.arange(50)
    for report in (
        evaluate(index, queries[:50], gold),
        diagnose(index, queries),
        tune(stored, "self", queries[:50], gold),
    ):
        assert json.loads(json.dumps(report.to_dict(), allow_nan=False)) == report.to_dict()
        assert "cosine" in repr(report)
        assert "<th>cosine</th>" in report._repr_html_()
    assert "<script" not in Layout("<script>", [["<script>"]], ["<script>"]).html()


def traffic(random, exponent, stored):
    """Queries about vectors without hubs, with Zipf demand."""
    demand = np.arange(1.0, len(stored) + 1) ** -exponent
    wanted = random.choice(len(stored), 1000, p=demand / demand.sum())
    return stored[wanted] + random.normal(size=(1000, stored.shape[1]))


@pytest.mark.parametrize("options", [{}, {"method": CSLS()}, {"method": Cosine()}], ids=str)
def test_the_verdict_tells_hubs_from_demand(real, random, options):
    def verdict(stored, reference, queries):
        found = diagnose(CSLSIndex.build(stored, reference, **options), queries).verdict
        return found.hubs, found.skewed, found.drifted

    half, other = np.array_split(random.permutation(1948), 2)
    hubs, skewed, _ = verdict(real["en"][half], real["hi"][other], real["hi"][half])
    assert hubs
    assert not skewed
    stored = random.normal(size=(1000, 64))
    for exponent in (0, 1.2):
        log, live = (traffic(random, exponent, stored) for _ in range(2))
        assert verdict(stored, log, live) == (False, exponent > 0, False)


def test_the_verdict_says_what_to_do(split, real, random):
    def text(stored, reference, queries, method):
        return str(diagnose(CSLSIndex.build(stored, reference, method=method), queries))

    stored, queries, reference = split
    assert "Try RobustCSLS()" in text(stored, reference, queries, Cosine())
    assert "Keep the correction" in text(stored, reference, queries, CSLS())
    assert "Refit with recent queries" in text(stored, reference, real["ar"], CSLS())
    assert 'the reference is "self"' in text(stored, "self", queries, CSLS())
    stored = random.normal(size=(1000, 64))
    assert "Switch to RobustCSLS()" in text(stored, *[traffic(random, 1.2, stored)] * 2, CSLS())
    assert "cosine is likely as good" in text(stored, *[traffic(random, 0, stored)] * 2, Cosine())


@pytest.mark.parametrize("vectors", [1, 3, 974])
def test_too_little_data_gives_no_finding(split, vectors):
    stored, queries, _ = split
    verdict = diagnose(CSLSIndex.build(stored[:vectors], queries[50:70]), queries[:1]).verdict
    assert (verdict.hubs, verdict.skewed, verdict.drifted) == (None, None, None)
