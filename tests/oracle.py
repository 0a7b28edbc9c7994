"""Dense float64 definitions, sharing no code with the library."""

import numpy as np


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def cosines(a, b):
    return unit(a) @ unit(b).T


def distinct(reference):
    similar, kept = cosines(reference, reference) > 0.99999, []
    for row in range(len(reference)):
        if not similar[row, kept].any():
            kept.append(row)
    return np.asarray(reference)[kept]


def to_reference(stored, reference):
    """Stored by reference; for "self", -inf on the diagonal."""
    if isinstance(reference, str):
        return np.where(np.eye(len(stored), dtype=bool), -np.inf, cosines(stored, stored))
    return cosines(stored, distinct(reference))


def top(matrix, k):
    return -np.sort(-matrix, axis=1)[:, :k]


def csls_penalties(stored, reference, k=10):
    return top(to_reference(stored, reference), k).mean(axis=1)


def soft_maximum(matrix, temperature):
    largest = matrix.max(axis=1)
    return largest + temperature * np.log(np.exp((matrix - largest[:, None]) / temperature).sum(1))


def sinkhorn(matrix, temperature, iterations=2000):
    """Twice the row and the column potentials."""
    kernel = np.exp((matrix - matrix.max()) / temperature)
    columns = np.ones(matrix.shape[1])
    for _ in range(iterations):
        rows = 1 / (kernel @ columns)
        columns = len(rows) / len(columns) / (rows @ kernel)
    return -2 * temperature * np.log(rows), -2 * temperature * np.log(columns)


def scores(queries, stored, penalties, k=10):
    matrix = cosines(queries, stored)
    return 2 * matrix - top(matrix, k).mean(axis=1, keepdims=True) - penalties


def csls(queries, stored, reference, k=10):
    return scores(queries, stored, csls_penalties(stored, reference, k), k)


def columns_of(found, ids):
    lookup = {id_: column for column, id_ in enumerate(np.asarray(ids).tolist())}
    return np.array([[lookup[id_] for id_ in row] for row in found.tolist()], int)


def assert_exact(result, expected, ids=None, tolerance=1e-5):
    """The result is a top k of the dense scores, ties allowed, with its padding last."""
    found_scores, found = result
    assert (found_scores.dtype, found.dtype) == (np.float32, np.int64)
    count = min(found.shape[1], expected.shape[1])
    assert (found[:, count:] == -1).all()
    assert (found_scores[:, count:] == -np.inf).all()
    columns = columns_of(found[:, :count], np.arange(expected.shape[1]) if ids is None else ids)
    assert all(len(set(row)) == count for row in columns.tolist())
    own = np.take_along_axis(expected, columns, axis=1)
    np.testing.assert_allclose(found_scores[:, :count], own, atol=tolerance, rtol=0)
    np.testing.assert_allclose(own, top(expected, count), atol=tolerance, rtol=0)


def recall(found, expected, ids=None):
    """The share of hits that belong in the dense top k, ties allowed."""
    columns = columns_of(found, np.arange(expected.shape[1]) if ids is None else ids)
    own = np.take_along_axis(expected, columns, axis=1)
    return (own >= top(expected, found.shape[1])[:, -1:] - 1e-6).mean()
