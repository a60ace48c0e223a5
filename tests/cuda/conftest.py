import contextlib
import os
import shutil

import pytest

import eagerflow as ef
from tests.cuda import double as _double
from tests.cuda import stub as _stub

# "stub" under `make test-cuda`; "gpu" under `make check-gpu`, or "double" to rehearse that.
TIER = os.environ.get("EAGERFLOW_TEST_CUDA", "")
thorough = pytest.mark.skipif(not TIER, reason="slow: make test-cuda")
needs_wheels = pytest.mark.skipif(TIER != "stub", reason="needs NVIDIA's wheels: make test-cuda")


@contextlib.contextmanager
def _on_the_double():
    if not shutil.which("g++"):
        pytest.skip("the CUDA test double needs g++")
    with _double.installed(_stub.install() if TIER == "stub" else None):
        yield _double


@pytest.fixture
def double():
    """ "cuda" is the test double."""
    if TIER == "gpu":
        pytest.skip("it is about the double")
    with _on_the_double() as installed:
        yield installed


@pytest.fixture
def cuda():
    """ "cuda" computes values: it is the double or, under `make check-gpu`, the GPU. Gives which."""
    if TIER == "gpu":
        assert ef.cuda.is_available()
    with contextlib.nullcontext() if TIER == "gpu" else _on_the_double():
        yield "gpu" if TIER == "gpu" else "double"


@pytest.fixture
def counts():
    """ "cuda" is real CuPy on the stub, which counts its launches and waits."""
    with _stub.installed() as counted:
        yield counted


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_wheels.py")
