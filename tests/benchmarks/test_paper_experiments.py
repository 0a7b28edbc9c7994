"""The experiments' measures and statistics, against plain loops and known answers."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from benchmarks.paper import ablation, comparison, geometry, hub_content, regression, typology
from benchmarks.paper.retrieval import measure, unit
from benchmarks.paper.study import OTHER_QUERIES, Encoder, NotApplicableError, Study

ROWS = 200


@pytest.fixture(scope="module")
def study():
    random = np.random.default_rng(0)
    meaning = random.normal(size=(ROWS, 12))
    vectors = {
        language: unit(meaning + noise * random.normal(size=meaning.shape) + random.normal(size=12))
        for language, noise in (("hi", 0.5), ("bn", 0.6), ("ar", 1.0))
    }
    texts = {"hi": ["ab"] * ROWS, "bn": ["é c"] * ROWS}
    return Study([Encoder("model", vectors)], [("hi", "bn")], texts)


def cosines(study, source="hi", target="bn"):
    vectors = study.encoders[0].vectors
    return vectors[source].astype(float) @ vectors[target].astype(float).T


def test_per_row_measures_on_a_worked_case():
    # Row 0 is mutual and right, row 1 is mutual but wrong, and row 2 is neither.
    forward = np.array([[0, 1, 2, 3, 4], [2, 1, 0, 3, 4], [0, 1, 3, 4, 5], *[[0, 1, 2, 3, 4]] * 3])
    backward = np.array([[0, 1, 2, 3, 4], [1, 0, 2, 3, 4], [1, 2, 0, 3, 4], *[[0, 1, 2, 3, 4]] * 3])
    values = comparison.per_row((forward, backward))
    np.testing.assert_array_equal(values[:3], [[1, 1, 1, 1], [1, 0, 0.5, 1], [0, 0, 0, 0.5]])
    assert values.mean(axis=0)[[0, 2, 3]] == pytest.approx([*measure(forward, backward).values()])


def test_intervals_are_paired():
    after, before = np.random.default_rng(0).random((2, 50, 4))
    found = comparison.summarise(after, before)
    expected = ttest_rel(after[:, 2], before[:, 2]).confidence_interval()
    assert (found["recall@1_low"], found["recall@1_high"]) == pytest.approx(expected)


def test_the_grid_point_with_the_best_recall_is_chosen():
    right = (np.arange(6)[:, None] + np.arange(5)) % 6
    wrong = np.roll(right, 1, axis=0)
    grid = {"a": [(wrong, wrong)], "b": [(right, right)], "c": [(right, wrong)]}
    assert comparison.best_options(grid) == "b"


def test_gap_closure():
    rows = [("cosine", "a", 0.1, 0), ("cosine", "b", 0.5, 0), ("csls", "a", 0.4, 0.3)]
    table = pd.DataFrame(rows, columns=["method", "model", "reciprocity", "reciprocity_gain"])
    table = table.assign(reference="any", **dict.fromkeys(comparison.MEASURES[1:], 0))
    assert list(comparison.gap_closure(table)["gap_closure"]) == pytest.approx([0, 0, 0.75])


def test_other_queries_are_neither_tested_nor_answered(study):
    forward, backward = next(study.settings()).tasks(OTHER_QUERIES)
    vectors = study.encoders[0].vectors

    def rows_of(part, language):
        return list((part @ vectors[language].T).argmax(axis=1))

    tested, other = rows_of(forward.queries, "hi"), rows_of(forward.reference, "hi")
    assert tested == rows_of(forward.gallery, "bn") == rows_of(backward.queries, "bn")
    assert other == rows_of(backward.reference, "bn")
    assert sorted(tested + other) == list(range(ROWS))


def test_removing_hubs_equals_searching_without_them(study):
    scores = cosines(study)
    degrees = np.bincount(scores.argmax(axis=1), minlength=ROWS)
    table = ablation.run(study)["ablation"].set_index("removed")
    assert list(table.index) == [0, 5, 25, 50, 100]
    for count, found in table["without_hubs"].items():
        left = scores[:, sorted(range(ROWS), key=lambda row: -degrees[row])[count:]]
        mutual = [left[:, left[row].argmax()].argmax() == row for row in range(ROWS)]
        assert found == pytest.approx(np.mean(mutual))


def test_geometry_follows_its_definitions(study):
    found = geometry.observe(study).iloc[0]
    degrees = [np.bincount(cosines(study).argmax(axis), minlength=ROWS) for axis in (0, 1)]
    within = [cosines(study, name, name)[np.triu_indices(ROWS, 1)] for name in ("hi", "bn")]
    a, b = (study.encoders[0].vectors[name].mean(axis=0) for name in ("hi", "bn"))
    expected = {
        "hub_mass": np.mean([sum(sorted(side)[-2:]) / ROWS for side in degrees]),
        "hub_gini": np.mean([np.abs(side[:, None] - side).mean() / 2 for side in degrees]),
        "anisotropy": np.mean(within),
        "centroid_drift": 1 - a @ b / np.sqrt((a @ a) * (b @ b)),
        "byte_ratio": 2,
    }
    assert dict(found[list(expected)]) == pytest.approx(expected, abs=1e-5)


def test_typology_gap(study):
    def aligned(target):
        scores = cosines(study, "hi", target)
        density = sum(np.sort(side)[:, -10:].mean(axis=1) for side in (scores, scores.T))
        return np.array([scores.trace(), (2 * scores.diagonal() - density).sum()]) / ROWS

    found = typology.run(study)["typology"].iloc[0]
    assert [found["cosine"], found["csls"]] == pytest.approx(
        aligned("bn") - aligned("ar"), abs=1e-5
    )


def test_hub_content_finds_hubs_that_are_long(study):
    degrees = np.bincount(cosines(study).argmax(axis=0), minlength=ROWS)
    hubs = np.argsort(-degrees, kind="stable")[:2]
    texts = {"hi": ["a b c" if row in hubs else "a" for row in range(ROWS)]}
    found = hub_content.run(Study(study.encoders, study.pairs, texts))["hub_content"].iloc[0]
    assert (found["hubs"], found["hub_mean"], found["other_mean"]) == (2, 3, 1)
    assert found["p"] < 0.001


@pytest.fixture(scope="module")
def observations():
    random = np.random.default_rng(0)
    names = [*geometry.HUB_MEASURES, *geometry.ANISOTROPY_MEASURES, "centroid_drift"]
    table = pd.DataFrame(random.normal(size=(20, len(names))), columns=names)
    table["anisotropy"] += table["hub_mass"]
    table["reciprocity"] = 0.5 - 0.1 * table["hub_mass"] + random.normal(0, 0.02, 20)
    return table.assign(model=np.repeat(list("abcde"), 4), pair=list("wxyz") * 5)


def test_regression_statistics(observations):
    def explained(names, outcome="reciprocity"):
        matrix = np.column_stack([np.ones(20), *(observations[name] for name in names)])
        residuals = (
            observations[outcome] - matrix @ np.linalg.lstsq(matrix, observations[outcome])[0]
        )
        return 1 - residuals.var() / observations[outcome].var()

    tables = regression.analyse(observations)
    found = tables["predictors"].set_index("predictor")
    names = list(found.index)
    for name in names:
        rest = [other for other in names if other != name]
        # General dominance is the Shapley value: the R² added, over all orders of entry.
        before = [order[: order.index(name)] for order in permutations(names)]
        expected = {
            "dominance": np.mean([explained([*b, name]) - explained(b) for b in before]),
            "partial_r2": (explained(names) - explained(rest)) / (1 - explained(rest)),
            "vif": 1 / (1 - explained(rest, name)),
        }
        assert dict(found.loc[name, list(expected)]) == pytest.approx(expected)

    fits = tables["fits"].query("predictor == 'hub_mass'")
    assert len(fits) == 4 and fits["p"].nunique() == 4 and fits["p"].max() < 0.01
    slope = -0.1 * observations["hub_mass"].std()
    assert list(fits["coefficient"]) == pytest.approx([slope] * 4, abs=0.02)
    pairs = combinations(["reciprocity", *names], 2)
    expected = [observations[a].corr(observations[b]) for a, b in pairs]
    assert list(tables["correlations"]["r"]) == pytest.approx(expected)
    assert len(tables["definitions"]) == 9


def test_too_few_settings_are_not_regressed(observations):
    with pytest.raises(NotApplicableError, match="add encoders"):
        regression.analyse(observations[:4])
