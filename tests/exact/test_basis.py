import numpy as np
import oracle
import pytest

from csls_rerank.exact.basis import Projection, spectrum_of


def test_the_leading_directions_hold_nearly_as_much_as_the_best(real, random):
    units = oracle.unit(real["en"])
    raw = (units * 10 ** random.uniform(-3, 3, (len(units), 1))).astype(np.float32)
    spectrum = spectrum_of(np.vstack([raw, np.zeros((300, 384), np.float32)]))
    centred, directions = units - units.mean(axis=0), spectrum.directions
    best = np.linalg.eigvalsh(centred.T @ centred / len(units))[::-1]
    held = np.square(centred @ directions.T).mean(axis=0)
    np.testing.assert_allclose(directions @ directions.T, np.eye(len(directions)), atol=1e-5)
    np.testing.assert_allclose(spectrum.energies, held, rtol=0.1, atol=1e-4)
    assert held[:128].sum() > 0.99 * best[:128].sum()
    assert spectrum.total == pytest.approx(best.sum(), rel=0.01)


@pytest.mark.parametrize("count", [0, 1, 50, 3000])
def test_a_flat_spectrum_has_no_directions(random, count):
    vectors = random.standard_normal((count, 96), np.float32) + 1
    for rows in (vectors, 0 * vectors):
        spectrum = spectrum_of(rows)
        assert spectrum.directions.shape == (0, 96)
        assert np.isfinite(spectrum.centre).all()


@pytest.mark.parametrize(("width", "d"), [(1, 1), (64, 7), (116, 384)])
def test_a_projection_has_the_same_bits_in_any_batch(random, width, d):
    directions, vectors = (random.standard_normal((n, d), np.float32) for n in (width, 15))
    projection = Projection(directions)
    whole = projection(vectors)
    np.testing.assert_allclose(whole, vectors.astype(float) @ directions.T, atol=1e-4)
    np.testing.assert_array_equal(whole, np.vstack([projection(row[None]) for row in vectors]))
