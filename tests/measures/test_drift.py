import numpy as np
import pytest

from csls_rerank.inputs import unit_vectors
from csls_rerank.measures.drift import measure_drift


def near(centres, spread, random):
    noise = random.normal(size=centres.shape) * spread / np.sqrt(centres.shape[1])
    return unit_vectors(unit_vectors(centres, "centres") + noise, "queries")


@pytest.mark.parametrize("recurring", [0, 150])
@pytest.mark.parametrize("sessions", ["single", "rephrased", "bursty"])
def test_unchanged_traffic_raises_few_alarms(real, random, sessions, recurring):
    def log(rows):
        bursts = np.minimum(random.zipf(1.8, len(rows)), 50)
        repeats = {"single": 1, "rephrased": 3, "bursty": bursts}[sessions]
        return near(real["en"][rows.repeat(repeats)], 0.3, random)

    alarms = 0
    for _ in range(10):
        rows = random.permutation(1948)
        reference = log(rows[:200])
        live = np.vstack([log(rows[200:280]), reference[:recurring]])
        alarms += measure_drift(live, reference, random).drifted
    assert alarms <= 1


@pytest.mark.parametrize("recurring", [False, True])
def test_new_topics_show_among_old_ones(random, recurring):
    old, new = random.normal(size=(2, 20, 64))
    reference, again = (near(random.choice(old, 500), 0.7, random) for _ in range(2))
    fresh = near(random.choice(new, 150), 0.7, random)
    live = np.vstack([fresh, (reference if recurring else again)[150:]])
    assert measure_drift(live, reference, random).drifted


def test_two_tight_and_distant_sides_have_drifted(random):
    sides = (near(random.normal(size=(1, 64)).repeat(100, 0), 0.2, random) for _ in range(2))
    assert measure_drift(*sides, random).separation == pytest.approx(1)
