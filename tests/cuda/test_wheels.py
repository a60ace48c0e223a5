"""What real CuPy and NVRTC can say with no GPU. `conftest.py` runs these last."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import eagerflow as ef
from eagerflow._backends import reference
from eagerflow._backends.cuda import compiler
from tests.cuda import double
from tests.cuda.conftest import thorough

pytestmark = thorough


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_that_the_tests_used_compiles(cupy, capability):
    if not double.sources:
        pytest.skip("no test that launches a kernel ran first")
    with ThreadPoolExecutor(4) as pool:
        cubins = pool.map(lambda text: compiler.built(text, capability), double.sources)
        assert all(each.read_bytes().startswith(b"\x7fELF") for each in cubins)


def test_a_kernel_is_built_once_and_errors_are_clear(cupy, monkeypatch, tmp_path):
    monkeypatch.setenv("EAGERFLOW_CUDA_CACHE", str(tmp_path))
    with pytest.raises(RuntimeError, match="packs other arguments"):
        compiler.built(compiler.source("random", "DropoutMask", 8), 80)
    text = compiler.source("random", "DropoutMask", 40)
    first = compiler.built(text, 80)
    monkeypatch.setattr(compiler, "build", None)
    assert [compiler.built(text, 80)] == [first] == list(tmp_path.iterdir())


def test_cupy_has_all_that_the_double_offers(cupy):
    def check(fake, real):
        for name, value in vars(fake).items():
            found = getattr(real, name)
            if isinstance(value, int):
                assert value == found, name
            elif type(value) is type(fake):
                check(value, found)

    check(double.fake_cupy(), cupy)


def test_cupy_has_the_functions_of_the_reference_kernels(cupy):
    text = "".join(file.read_text() for file in Path(reference.__file__).parent.glob("*.py"))
    for name in set(re.findall(r"\bnp\.((?!random)[\w.]*\w)", text)):
        assert functools.reduce(getattr, name.split("."), cupy) is not None


def test_numpy_hands_creation_on_to_cupy(cupy, monkeypatch):
    model = cupy.ndarray((0,), memptr=cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(0, 0, None, 0), 0))
    for name in ("asarray", "zeros", "empty", "arange", "eye"):
        monkeypatch.setattr(cupy, name, lambda *arguments, **keywords: "CuPy's")
        assert getattr(np, name)(1, like=model) == "CuPy's"


def test_no_driver_is_a_clear_error(cupy):
    if ef.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match="no NVIDIA driver or no GPU"):
        ef.ones(1).cuda()
