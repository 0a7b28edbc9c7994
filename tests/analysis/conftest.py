import numpy as np
import pytest


@pytest.fixture(scope="module")
def split(real):
    """Stored answers, their queries, and a reference of other queries."""
    half, other = np.array_split(np.random.default_rng(0).permutation(len(real["en"])), 2)
    return real["en"][half], real["bn"][half], real["bn"][other]
