"""The methods that CSLS is compared with, each written out densely from its definition.

Below, x is a query and y a gallery row. A query's neighbours are gallery rows; a gallery row's
neighbours are reference queries. Distances are Euclidean, between unit vectors.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from benchmarks.paper.retrieval import Axes, Scorer, Task, unit

TINY = np.float32(1e-6)  # a floor for scales, which repeated vectors can bring to zero


def all_but_the_top(task: Task, components: int) -> Scorer:
    """Remove each language's mean and top principal axes. With none, this is mean centring."""

    def removed(vectors: np.ndarray, axes: Axes) -> tuple[np.ndarray, np.ndarray]:
        """What goes from each vector, as `amounts @ basis`."""
        top = axes.directions[:, :components]
        ones = np.ones(len(vectors), dtype=np.float32)
        return np.column_stack([ones, (vectors - axes.mean) @ top]), np.vstack([axes.mean, top.T])

    x_amounts, x_basis = removed(task.queries, task.to_reference.column_axes)
    y_amounts, y_basis = removed(task.gallery, task.to_gallery.column_axes)
    queries, gallery = task.queries - x_amounts @ x_basis, task.gallery - y_amounts @ y_basis
    x_lengths, y_lengths = (np.maximum(np.linalg.norm(v, axis=1), TINY) for v in (queries, gallery))
    # So little is removed that the new products are the old ones, less a matrix of low rank.
    left = np.hstack([x_amounts, task.queries @ y_basis.T])
    right = np.vstack([x_basis @ gallery.T, y_amounts.T])
    return lambda rows: (
        (task.cosines[rows] - left[rows] @ right) / y_lengths / x_lengths[rows, None]
    )


def whiten(vectors: np.ndarray, axes: Axes, components: int | None) -> np.ndarray:
    variances = axes.variances[:components]
    # Layer normalisation, or few rows, leaves axes with nothing but rounding error in them.
    real = variances > TINY * variances[0]
    scales = real / np.sqrt(np.where(real, variances, 1))
    return unit((vectors - axes.mean) @ (axes.directions[:, :components] * scales))


def whitening(task: Task, joint: bool, components: int | None = None) -> Scorer:
    """Give unit variance to the top principal axes, of each language alone or of both."""
    x_axes = task.joint_axes if joint else task.to_reference.column_axes
    y_axes = task.joint_axes if joint else task.to_gallery.column_axes
    cosines = whiten(task.queries, x_axes, components) @ whiten(task.gallery, y_axes, components).T
    return lambda rows: cosines[rows].copy()


def mutual_proximity(task: Task, k: int | None) -> Scorer:
    """P(a row is farther from x than y is) P(a query is farther from y than x is), less 1.

    Each side's cosines are modelled as a Gaussian, fitted on its k nearest or on all of them.
    It re-ranks each query's 100 nearest rows: the other rows score minus infinity.
    """
    cosines, ids = task.to_gallery.neighbours
    x_side, y_side = (
        product.cosines if k is None else product.neighbours.cosines[:, :k]
        for product in (task.to_gallery, task.to_reference)
    )
    x_mean, x_spread = x_side.mean(axis=1)[:, None], np.maximum(x_side.std(axis=1), TINY)[:, None]
    y_mean, y_spread = y_side.mean(axis=1)[ids], np.maximum(y_side.std(axis=1), TINY)[ids]
    # The best matches' probabilities all round to 1, so work with the upper tails.
    x_tail, y_tail = ndtr((x_mean - cosines) / x_spread), ndtr((y_mean - cosines) / y_spread)
    proximities = x_tail * y_tail - x_tail - y_tail

    def score(rows: slice) -> np.ndarray:
        scores = np.full_like(task.cosines[rows], -np.inf)
        np.put_along_axis(scores, ids[rows], proximities[rows], axis=1)
        return scores

    return score


def distances(cosines: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * cosines, TINY))


def scaled_distance(task: Task, x_scales: np.ndarray, y_scales: np.ndarray) -> Scorer:
    """Minus d(x, y)^2 / (scale(x) scale(y))."""
    return lambda rows: (task.cosines[rows] - 1) * (2 / y_scales) / x_scales[rows, None]


def local_scaling(task: Task, k: int) -> Scorer:
    """The scale is the distance to the k-th neighbour."""
    sides = (task.to_gallery.neighbours, task.to_reference.neighbours)
    return scaled_distance(task, *(distances(side.cosines[:, :k])[:, -1] for side in sides))


def nicdm(task: Task, k: int) -> Scorer:
    """The scale is the mean distance to the k nearest neighbours."""
    sides = (task.to_gallery.neighbours, task.to_reference.neighbours)
    return scaled_distance(task, *(distances(side.cosines[:, :k]).mean(axis=1) for side in sides))


def squared_offsets(vectors: np.ndarray, others: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each vector's squared distance from the centroid of its neighbours, `others[ids]`."""
    count, k = ids.shape
    weights = np.full(ids.size, 1 / k, dtype=np.float32)
    average = csr_array((weights, ids.ravel(), np.arange(count + 1) * k), (count, len(others)))
    return np.square(vectors - average @ others).sum(axis=1)


def dis_sim_local(task: Task, k: int) -> Scorer:
    """Minus d(x, y)^2, plus each side's squared distance from its local centroid."""
    x_offsets = squared_offsets(task.queries, task.gallery, task.to_gallery.neighbours.ids[:, :k])
    y_offsets = squared_offsets(
        task.gallery, task.reference, task.to_reference.neighbours.ids[:, :k]
    )
    return lambda rows: 2 * task.cosines[rows] + (y_offsets - 2) + x_offsets[rows, None]


def ratio_margin(task: Task, k: int) -> Scorer:
    """The cosine, over the mean cosine of both sides to their k nearest neighbours."""
    x_halves = task.to_gallery.neighbours.cosines[:, :k].mean(axis=1) / 2
    y_halves = task.to_reference.neighbours.cosines[:, :k].mean(axis=1) / 2
    return lambda rows: task.cosines[rows] / np.maximum(x_halves[rows, None] + y_halves, TINY)


def nearest_neighbour_normalisation(task: Task, k: int, alpha: float) -> Scorer:
    """The cosine, less alpha times y's mean cosine to its k nearest neighbours."""
    biases = alpha * task.to_reference.neighbours.cosines[:, :k].mean(axis=1)
    return lambda rows: task.cosines[rows] - biases
