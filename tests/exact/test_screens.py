"""The screens on the leading directions, on all codes and on floats give the same result."""

from collections import Counter

import numpy as np
import oracle
import pytest

from csls_rerank import CSLS, CSLSIndex
from csls_rerank.exact import nearest, passes, store
from csls_rerank.exact.basis import Mirror
from csls_rerank.exact.nearest import Columns
from csls_rerank.kernels.codes import LEAD_SLACK, SCALE, SHIFT, SLACK
from csls_rerank.kernels.screen import FROM_CODES

D = 96


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(nearest, "int8_is_fast", lambda: True)
    monkeypatch.setattr(store, "LEAST_TO_TURN", 1000)
    monkeypatch.setattr(passes, "_LEAD_COLUMNS", 100)


@pytest.fixture
def widths(monkeypatch):
    """How many rows were scanned at each width."""
    counts, scan = Counter(), passes.scan_columns

    def counting(rows, *arguments):
        counts[arguments[8].width] += len(rows)
        return scan(rows, *arguments)

    monkeypatch.setattr(passes, "scan_columns", counting)
    return counts


def steep(count, seed, basis=0):
    """Unit vectors with most of their energy in a few directions, which `basis` picks."""
    turn = np.linalg.qr(np.random.default_rng(basis).standard_normal((D, D)))[0]
    spread = np.random.default_rng(seed + 100).standard_normal((count, D)) * 0.94 ** np.arange(D)
    return oracle.unit(spread @ turn + 0.05).astype(np.float32)


def cosines_of(rows, vectors):
    lengths = np.linalg.norm(vectors.astype(float), axis=1)
    return rows.astype(float) @ vectors.T / np.where(lengths > 0, lengths, 1)


def assert_best(found, values):
    k = found.values.shape[1]
    np.testing.assert_allclose(found.values, -np.sort(-values)[:, :k], atol=2e-6, rtol=0)
    np.testing.assert_allclose(
        np.take_along_axis(values, found.columns, 1), found.values, atol=2e-6
    )
    assert all(len(set(row)) == k for row in found.columns.tolist())


def check(columns, rows, k=10, eligible=None, listed=False):
    penalties = np.random.default_rng(5).uniform(0.2, 0.6, len(columns.vectors)).astype(np.float32)
    limits, cosines = {}, cosines_of(rows, columns.vectors)
    if eligible is not None:
        limits = {"eligible": eligible, "among": np.flatnonzero(eligible) if listed else None}
        cosines[:, ~eligible] = -np.inf
    plain, penalised = columns.nearest(rows, 7, k, penalties, **limits)
    assert_best(plain, cosines)
    assert_best(penalised, cosines - penalties / 2)
    return penalised


def coded(vectors, threads=1):
    return Columns(vectors, vectors[:100].mean(axis=0), threads, turn=True)


def test_the_leading_directions_settle_most_rows(widths):
    columns = coded(steep(8000, 1))
    found = check(columns, steep(200, 2))
    assert 0 < columns.codes.lead <= D // 3
    assert widths[columns.codes.lead] == 200
    assert widths[D] + widths[0] < 30
    in_floats = check(Columns(columns.vectors, None, 1), steep(200, 2))
    np.testing.assert_array_equal(found, in_floats)


def test_a_flat_spectrum_is_not_turned(random):
    assert coded(random.standard_normal((3000, D), np.float32)).codes.mirror is None


@pytest.mark.parametrize(("count", "threads"), [(1, 1), (3, 2), (100, 2)])
def test_a_group_that_the_directions_do_not_describe(monkeypatch, widths, count, threads):
    monkeypatch.setattr(passes, "SMALL_JOB", 1)
    columns, later = coded(steep(5000, 1), threads), steep(3000, 3, basis=1)
    columns.codes = columns.codes.extended([later], threads)
    columns.vectors = np.vstack([columns.vectors, later])
    check(columns, steep(count, 4, basis=1))
    assert widths[D] >= count / 2 and not widths[0]


def test_a_guess_that_was_too_high_is_caught(widths):
    """The best by the leading directions point the other way in the rest."""
    columns, rows = coded(steep(5000, 1)), steep(1, 2)
    lead, turned = columns.codes.lead, columns.codes.turned(rows)
    aside = np.eye(D, dtype=np.float32)[-1]
    inside = oracle.unit(turned * (np.arange(D) < lead)).astype(np.float32)
    mirror = columns.codes.turned  # a reflection is its own inverse
    decoys = mirror(np.repeat(0.9 * inside - 0.44 * aside, 30, axis=0))
    columns.codes = columns.codes.extended([decoys], 1)
    columns.vectors = np.vstack([columns.vectors, decoys])
    found = check(columns, oracle.unit(mirror(0.8 * inside + 0.6 * aside)).astype(np.float32))
    assert widths[D] == 1
    assert found.columns[0, 0] < 5000


def test_bounds_too_loose_to_pay_hand_over_to_floats(widths, random):
    vectors = random.standard_normal((4100, 64))
    vectors[:, 0] = 150 * np.sign(vectors[:, 0])
    vectors = oracle.unit(vectors).astype(np.float32)
    check(Columns(vectors[100:], np.zeros(64), 1), vectors[:100])
    assert widths[0] == 100


@pytest.mark.parametrize("lead", [False, True])
def test_no_cosine_is_further_from_its_estimate_than_the_slack(lead):
    vectors, rows = np.vstack([steep(1500, 1), steep(100, 3, 1)]), steep(40, 2, 1)
    vectors[7], rows[:20] = 0, -vectors[-20:]
    codes = coded(vectors).codes
    width, slack = (codes.lead, LEAD_SLACK) if lead else (D, SLACK)
    plan = coded(vectors).plan(40, 1, nearest.NO_FLOATS, nearest.NO_FLAGS)
    plan = plan._replace(screen=plan.screen._replace(width=width))
    arguments = plan.arguments(plan.scratch(40, 1), 0, 0)
    passes.scan_columns(rows, codes.turned(rows), *arguments, passes.new_found(40, 1, 0))
    own, row_codes = arguments[-2].row_terms[FROM_CODES], arguments[-2].codes[:, :width]
    terms = codes.panels.terms.transpose(1, 0, 2).reshape(4, -1)[:, :1600]
    stored = codes.panels.words.reshape(-1, D // 4, 64).transpose(0, 2, 1).copy().view(np.int8)
    stored = stored.reshape(-1, D)[:1600, :width] ^ np.int8(-nearest.isa.chosen().OFFSET)
    estimates = (row_codes * own[:, [SCALE]]) @ (stored.T * terms[SCALE])
    errors = np.abs(estimates + own[:, [SHIFT]] + terms[SHIFT] - cosines_of(rows, vectors))
    shares = errors / np.outer(own[:, SLACK], terms[slack])
    assert (0.9 if lead else 0.1) < shares.max() <= 1


def test_the_mirror_keeps_products_and_moves_the_directions_first(random):
    directions = np.linalg.qr(random.standard_normal((D, 32)))[0].T.astype(np.float32)
    for span in (directions, np.eye(32, D, dtype=np.float32), -np.eye(32, D, 32, np.float32)):
        mirror = Mirror(span)
        axes = mirror(np.eye(D, dtype=np.float32))
        np.testing.assert_allclose(axes @ axes.T, np.eye(D), atol=1e-6)
        np.testing.assert_allclose(mirror(span)[:, 32:], 0, atol=1e-6)


@pytest.mark.parametrize("with_codes", [False, True])
def test_rows_of_any_length_and_zero_rows(random, with_codes):
    vectors = steep(3000, 1) * (10 ** random.uniform(-9, 9, (3000, 1))).astype(np.float32)
    vectors[::7] = 0
    columns = Columns(vectors, np.zeros(D) if with_codes else None, 1, turn=True)
    for k in (10, 100, 3000):
        check(columns, steep(9, 2), k)


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
@pytest.mark.parametrize("count", [1, 5, 300])
@pytest.mark.parametrize("listed", [False, True])
def test_filters(random, share, count, listed):
    eligible = random.random(6000) < share
    for k in (10, eligible.sum()):
        check(coded(steep(6000, 1)), steep(count, 2), k, eligible, listed)


def test_a_store_stays_valid_when_a_longer_one_is_abandoned():
    columns = coded(steep(3000, 1))
    columns.codes.extended([steep(5, 2)], 1)
    rows = steep(5, 2)
    check(columns, rows)
    columns.codes = columns.codes.extended([steep(5, 3)], 1)
    columns.vectors = np.vstack([columns.vectors, steep(5, 3)])
    check(columns, np.vstack([rows, steep(5, 3)]))


def test_a_flat_index_through_growth_and_removal():
    stored, reference = np.vstack([steep(1200, 1), steep(2800, 3, 1)]), steep(300, 2)
    queries = np.vstack([steep(5, 4), steep(5, 5, 1)])
    index = CSLSIndex.build(stored[:1200], reference, ids=np.arange(1200), method=CSLS())
    for start, stop in ((1200, 1201), (1201, 2000), (2000, 4000)):
        index.add(stored[start:stop], np.arange(start, stop))
        oracle.assert_exact(index.search(queries), oracle.csls(queries, stored[:stop], reference))
    gone = np.r_[3, 64:130, 1000:2000:3, 3999]
    index.remove(gone)
    kept = np.setdiff1d(np.arange(4000), gone)
    scores, ids = whole = index.search(queries)
    expected = oracle.csls(queries, stored[kept], reference)
    oracle.assert_exact(whole._replace(ids=kept.searchsorted(ids)), expected)
    for row, query in enumerate(queries):
        np.testing.assert_array_equal(index.search(query), (scores[[row]], ids[[row]]))
