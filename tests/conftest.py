import faiss
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from csls_rerank.demo import load_vectors
from csls_rerank.exact import nearest
from csls_rerank.kernels import compiling

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
compiling.CHECK_ALL_TYPES = True  # tests that start a process run without it
faiss.omp_set_num_threads(1)  # graphs then build the same way every time


@pytest.fixture(scope="session")
def real():
    """MiniLM vectors by language. Bengali queries meet strong hubs."""
    vectors = load_vectors()
    for array in vectors.values():
        array.setflags(write=False)
    return vectors


@pytest.fixture(params=["int8", "blas"])
def path(request, monkeypatch):
    """Both kernels run on every machine: without AVX2 the int8 tile is plain vector code."""
    monkeypatch.setattr(nearest, "int8_is_fast", lambda: request.param == "int8")
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(0)
