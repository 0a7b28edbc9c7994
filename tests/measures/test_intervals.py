"""The paired interval, against exact arithmetic and simulation."""

from math import comb

import numpy as np
import pytest

from csls_rerank.measures.intervals import paired


def outcome(wins, losses, queries):
    gains = np.repeat([1, -1, 0], [wins, losses, queries - wins - losses])
    return paired(gains < 0, gains > 0)


@pytest.mark.parametrize("ties", [0, 100])
def test_the_interval_clears_zero_when_the_sign_test_does(ties):
    for changed in range(1, 26):
        for losses in range(changed // 2 + 1):
            p = sum(comb(changed, i) for i in range(losses + 1)) / 2**changed
            assert (outcome(changed - losses, losses, changed + ties).low > 0) == (p < 0.025)


def test_no_change_is_no_proof_of_none():
    same = outcome(0, 0, 30)
    assert (-same.low, same.high) == pytest.approx([1 - 0.025 ** (1 / 30)] * 2, rel=0.01)


def test_coverage_of_wins_and_losses_is_at_least_95_percent():
    n = 20
    outcomes = {(w, x): outcome(w, x, n) for w in range(n + 1) for x in range(n + 1 - w)}
    for win in (0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5):
        for loss in (0, 0.01, 0.05, 0.2, 0.5):
            chances = (
                comb(n, w) * comb(n - w, x) * win**w * loss**x * (1 - win - loss) ** (n - w - x)
                for (w, x), row in outcomes.items()
                if row.low <= win - loss <= row.high
            )
            assert sum(chances) >= 0.95


def test_rare_large_losses_among_small_gains_are_covered(random):
    gains = np.where(np.arange(1000) < 30, -0.9, random.uniform(0, 0.1, 1000))
    samples = random.choice(gains, (200, 25))
    rows = [paired(np.maximum(-sample, 0), np.maximum(sample, 0)) for sample in samples]
    assert np.mean([row.low <= gains.mean() <= row.high for row in rows]) >= 0.95


def test_with_many_queries_it_is_the_usual_interval(random):
    before, after = random.uniform(size=(2, 20_000))
    row, error = paired(before, after), (after - before).std() / np.sqrt(20_000)
    assert [row.gain - row.low, row.high - row.gain] == pytest.approx([1.96 * error] * 2, rel=0.02)
