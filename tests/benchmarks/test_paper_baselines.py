"""Each method of the comparison against its definition, pair by pair in float64."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from benchmarks.paper import baselines, comparison, retrieval
from benchmarks.paper.retrieval import Task, unit
from csls_rerank import CSLS

K = 4


@pytest.fixture(scope="module")
def task():
    """Three sets of different sizes and centres, so that a swapped side shows."""
    random = np.random.default_rng(0)
    spread = np.linspace(2, 0.5, 8)
    sets = [random.normal(size=(n, 8)) * spread + random.normal(size=8) + 2 for n in (20, 30, 25)]
    return Task.of(*map(unit, sets))


def sides(task):
    return (side.astype(np.float64) for side in (task.queries, task.gallery, task.reference))


def scores(scorer):
    return scorer(slice(None))


def closest(vector, others, k):
    return np.array(sorted(others, key=lambda other: distance(vector, other))[:k])


def distance(a, b):
    return np.linalg.norm(a - b, axis=-1)


def cosine_matrix(a, b):
    return np.array([[x @ y / np.sqrt((x @ x) * (y @ y)) for y in b] for x in a])


def local_scaling(x, y, near_x, near_y):
    return -(distance(x, y) ** 2) / (distance(x, near_x[-1]) * distance(y, near_y[-1]))


def nicdm(x, y, near_x, near_y):
    return -(
        (distance(x, y) / np.sqrt(distance(x, near_x).mean() * distance(y, near_y).mean())) ** 2
    )


def dis_sim_local(x, y, near_x, near_y):
    offsets = distance(x, near_x.mean(axis=0)) ** 2 + distance(y, near_y.mean(axis=0)) ** 2
    return offsets - distance(x, y) ** 2


def ratio_margin(x, y, near_x, near_y):
    return x @ y / ((near_x @ x).sum() / (2 * K) + (near_y @ y).sum() / (2 * K))


def nnn(x, y, near_x, near_y):
    return x @ y - 0.75 * (near_y @ y).mean()


def csls(x, y, near_x, near_y):
    return (2 * x @ y - (near_y @ y).mean()) / 2


def mutual_proximity(x, y, near_x, near_y):
    farther = [norm.sf(1 - x @ y, d.mean(), d.std()) for d in (1 - near_x @ x, 1 - near_y @ y)]
    return farther[0] * farther[1] - 1


@pytest.mark.parametrize(
    ("definition", "options"),
    [
        (local_scaling, {"k": K}),
        (nicdm, {"k": K}),
        (dis_sim_local, {"k": K}),
        (ratio_margin, {"k": K}),
        (nnn, {"k": K, "alpha": 0.75}),
        (csls, {"k": K}),
        (mutual_proximity, {"k": K}),
        (mutual_proximity, {"k": None}),
    ],
)
def test_neighbourhood_methods(task, definition, options):
    queries, gallery, reference = sides(task)
    near_queries = [closest(x, gallery, options["k"]) for x in queries]
    near_gallery = [closest(y, reference, options["k"]) for y in gallery]
    expected = [
        [definition(x, y, near_x, near_y) for y, near_y in zip(gallery, near_gallery, strict=True)]
        for x, near_x in zip(queries, near_queries, strict=True)
    ]
    found = scores(comparison.METHODS[definition.__name__].scorer(task, **options))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("name", "removed"), [("centring", 0), ("abtt_1", 1), ("abtt_3", 3)])
def test_centring_and_all_but_the_top(task, name, removed):
    def strip(vectors, fitted):
        kept = np.linalg.svd(fitted - fitted.mean(axis=0))[2][removed:]
        return (vectors - fitted.mean(axis=0)) @ kept.T @ kept

    queries, gallery, reference = sides(task)
    expected = cosine_matrix(strip(queries, reference), strip(gallery, gallery))
    np.testing.assert_allclose(scores(comparison.METHODS[name].scorer(task)), expected, atol=1e-4)


def whitened(vectors, fitted, components=None):
    _, singular, axes = np.linalg.svd(fitted - fitted.mean(axis=0))
    axes *= np.sign(axes.sum(axis=1, keepdims=True))
    return ((vectors - fitted.mean(axis=0)) @ axes.T / singular)[:, :components]


def test_whitening_each_language(task):
    queries, gallery, reference = sides(task)
    expected = cosine_matrix(whitened(queries, reference), whitened(gallery, gallery))
    found = scores(comparison.METHODS["whitening"].scorer(task))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("components", [None, 3])
def test_joint_whitening(task, components):
    queries, gallery, reference = sides(task)
    both = np.vstack([gallery, reference])
    expected = cosine_matrix(*(whitened(side, both, components) for side in (queries, gallery)))
    found = scores(comparison.METHODS["whitening_joint"].scorer(task, components))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_whitening_ignores_an_axis_without_variance(task):
    padded = Task.of(*(np.pad(side, ((0, 0), (0, 1))).astype(np.float32) for side in sides(task)))
    found, expected = (scores(baselines.whitening(each, joint=True)) for each in (padded, task))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_inverted_softmax_ranks_by_a_softmax_over_the_queries(task):
    queries, gallery, _ = sides(task)
    shares = softmax(queries @ gallery.T / 0.05, axis=0)
    own = Task.of(task.queries, task.gallery, task.queries)
    found = own.top_ids(comparison.inverted_softmax(own, 0.05))
    np.testing.assert_array_equal(found, np.argsort(-shares, axis=1)[:, :5])


def test_nnn_is_the_library_s_weighted_csls(task):
    found = scores(baselines.nearest_neighbour_normalisation(task, K, alpha=0.75))
    expected = scores(retrieval.penalised(task, CSLS(k=K, weight=1.5)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_neighbours_and_ranks_across_blocks():
    vectors = unit(np.random.default_rng(1).normal(size=(2 * retrieval.BLOCK + 7, 8)))
    large = Task.of(vectors, vectors[::-1].copy(), vectors)
    order = np.argsort(-large.cosines, axis=1, kind="stable")
    np.testing.assert_array_equal(large.top_ids(retrieval.cosine(large)), order[:, :5])
    np.testing.assert_array_equal(large.to_gallery.neighbours.ids, order[:, : retrieval.NEIGHBOURS])
