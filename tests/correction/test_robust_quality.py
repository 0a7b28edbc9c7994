"""What RobustCSLS gains, in points of right first results over cosine."""

import numpy as np
import oracle
import pytest

from csls_rerank import CSLS, Correction, RobustCSLS


def firsts(stored, reference, queries, **options):
    correction = Correction.fit(stored, reference, **options)
    penalties = correction.penalties(stored, np.arange(len(stored)))
    return (2 * correction.queries(queries) @ oracle.unit(stored).T - penalties).argmax(axis=1)


def gain(stored, reference, queries, gold, **options):
    by_cosine = oracle.cosines(queries, stored).argmax(axis=1) == gold
    return 100 * ((firsts(stored, reference, queries, **options) == gold).mean() - by_cosine.mean())


class Shop:
    """Items in families, asked for by Zipf's law, in paraphrases of a need unlike the item."""

    def __init__(self, seed, unlike=0.7, items=120, d=64):
        self.random = random = np.random.default_rng(seed)
        families = random.normal(size=(12, d))[np.arange(items) % 12]
        self.stored = 1 + families + 0.5 * random.normal(size=(items, d))
        self.needs = self.stored + unlike * random.normal(size=(items, d))
        self.demand = (1.0 + random.permutation(items)) ** -1.2

    def ask(self, count):
        chances = self.demand / self.demand.sum()
        gold = self.random.choice(len(self.stored), count, p=chances)
        return self.needs[gold] + 1.2 * self.random.normal(size=self.needs[gold].shape), gold


def mean_gain(options, unlike=0.7):
    shops = (Shop(seed, unlike) for seed in range(4))
    return np.mean([gain(s.stored, s.ask(1000)[0], *s.ask(2000), **options(s)) for s in shops])


def translation(real, source, target):
    rows, others = np.array_split(np.random.default_rng(0).permutation(1948), 2)
    return real[target][rows], real[source][others], real[source][rows], np.arange(len(rows))


DIRECTIONS = [("bn", "en"), ("en", "bn"), ("hi", "en"), ("en", "ar")]


def test_it_gains_on_skewed_traffic_where_csls_loses():
    assert mean_gain(lambda _: {"method": CSLS()}) < -3
    assert mean_gain(lambda _: {}) > 2


def test_it_beats_csls_on_translations(real):
    tasks = [translation(real, *direction) for direction in DIRECTIONS]
    robust, csls = ([gain(*task, method=m) for task in tasks] for m in (RobustCSLS(), CSLS()))
    assert min(robust) > 0
    assert np.mean(robust) > 1.3 * np.mean(csls) > 0


@pytest.mark.parametrize("size", [0, 10, 100])
def test_little_or_no_log_does_no_harm(real, size):
    tasks = [translation(real, *direction) for direction in DIRECTIONS]
    gains = [gain(stored, log[:size] if size else "self", *rest) for stored, log, *rest in tasks]
    assert np.mean(gains) > (1 if size == 100 else -0.2)


def test_clicks_add_to_the_gain_and_their_queries_add_more():
    """Where needs are far from their items, only clicks can tell which is meant."""
    without = mean_gain(lambda _: {}, unlike=1.3)
    by_ids = mean_gain(lambda shop: {"clicks": (None, shop.ask(300)[1])}, unlike=1.3)
    by_queries = mean_gain(lambda shop: {"clicks": shop.ask(300)}, unlike=1.3)
    assert by_queries - 5 > by_ids > without + 2


def test_clicks_that_favour_the_first_result_still_help():
    def lazy(shop):
        queries, gold = shop.ask(300)
        first = oracle.cosines(queries, shop.stored).argmax(axis=1)
        return {"clicks": (queries, np.where(np.arange(300) % 3, gold, first))}

    assert mean_gain(lazy, unlike=1.3) > mean_gain(lambda _: {}, unlike=1.3) + 5


def test_clicks_do_no_harm_to_other_items_of_one_to_one_data(real):
    stored, log, queries, gold = translation(real, "hi", "en")
    later = stored, log, queries[300:], gold[300:]
    assert gain(*later, clicks=(queries[:300], gold[:300])) > gain(*later) - 1.5
    np.testing.assert_array_equal(
        firsts(*later[:3], clicks=(None, gold[:300])),
        firsts(*later[:3], clicks=(None, gold[300:600])),
    )


def test_clicks_on_ids_that_are_gone_are_ignored():
    shop = Shop(0)
    log, (queries, ids) = shop.ask(300)[0], shop.ask(200)
    ids[:50] += 1000

    def fingerprint(clicks):
        return Correction.fit(shop.stored, log, clicks=clicks).fingerprint

    assert fingerprint((queries, ids)) == fingerprint((queries[50:], ids[50:]))
    assert fingerprint((queries[:50], ids[:50])) == fingerprint(None) != fingerprint((queries, ids))


def test_clicks_follow_ids_and_not_rows():
    shop = Shop(0)
    log, (queries, rows), ids = shop.ask(300)[0], shop.ask(200), 2**40 - 7 * np.arange(120)
    by_id = Correction.fit(shop.stored, log, ids, clicks=(queries, ids[rows]))
    by_row = Correction.fit(shop.stored, log, clicks=(queries, rows))
    np.testing.assert_array_equal(
        by_id.penalties(shop.stored, ids), by_row.penalties(shop.stored, np.arange(120))
    )


def test_a_million_clicks_leave_other_items_findable(real):
    stored, log, *_ = translation(real, "hi", "en")
    found = firsts(stored, log, stored, clicks=(None, np.arange(10**6) % 50))
    assert (found[50:] == np.arange(50, len(stored))).mean() > 0.9


def test_repeated_queries_show_demand(real):
    stored, log, *_ = translation(real, "hi", "en")

    def penalty(reference):
        return Correction.fit(stored, reference).penalties(stored, np.arange(len(stored)))

    once, often = (np.vstack([log, *[stored[:3]] * times]) for times in (1, 15))
    assert (penalty(often)[:3] < penalty(once)[:3] - 0.01).all()
    np.testing.assert_array_equal(penalty(np.vstack([log] * 3)), penalty(log))


def test_added_vectors_on_another_subject_are_findable(real):
    """A narrow cloud, and then vectors far outside it."""
    cloud = real["en"][:800] + 3 * real["en"][0], real["hi"][800:1600] + 3 * real["en"][0]
    correction, stored = (
        Correction.fit(*cloud),
        oracle.unit(np.vstack([cloud[0], real["en"][1600:]])),
    )
    scores = 2 * correction.queries(real["en"][1600:]) @ stored.T - correction.penalties(stored)
    assert (scores.argmax(axis=1) == np.arange(800, len(stored))).mean() > 0.8


def test_one_robot_changes_few_results(real):
    stored, log, queries, _ = translation(real, "hi", "en")
    flooded = np.vstack([log, np.repeat(queries[:1], 5000, axis=0)])
    assert (firsts(stored, flooded, queries) == firsts(stored, log, queries)).mean() > 0.9
