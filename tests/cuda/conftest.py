import os
import shutil

import pytest

import eagerflow as ef
from tests.cuda import double as _double

THOROUGH = bool(os.environ.get("EAGERFLOW_TEST_CUDA"))
thorough = pytest.mark.skipif(not THOROUGH, reason="slow, or needs NVIDIA's wheels: make test-cuda")


@pytest.fixture
def double():
    """ "cuda" is the test double."""
    if not shutil.which("g++"):
        pytest.skip("the CUDA test double needs g++")
    with _double.installed():
        yield _double


@pytest.fixture(params=["double", "gpu"] if THOROUGH else ["double"])
def cuda(request):
    """ "cuda" is the double and then, under `make test-cuda`, a real GPU."""
    if request.param == "double":
        request.getfixturevalue("double")
    elif not ef.cuda.is_available():
        pytest.skip("there is no GPU, so nothing has run on one")
    return request.param


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_wheels.py")
