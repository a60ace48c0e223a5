"""What real CuPy and NVRTC can say with no GPU. `conftest.py` runs these last."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from eagerflow._backends.cuda import compiler
from eagerflow.distributed._nccl import load_nccl
from tests.cuda import double, stub
from tests.cuda.conftest import needs_wheels

pytestmark = needs_wheels


@pytest.fixture
def cupy():
    return stub.install()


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


def test_a_newer_gpu_gets_ptx_and_an_older_one_a_remedy(cupy, monkeypatch):
    text = compiler.source("random", "DropoutMask", 40)
    assert b".entry run" in compiler.built(text, 990).read_bytes()
    with pytest.raises(RuntimeError, match="the GPU has 6.1; use a newer GPU"):
        compiler.built(text, 61)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: (75, 80))  # as from release 13 on
    with pytest.raises(RuntimeError, match="7.5 or later, but the GPU has 7.0; use eagerflow.cuda12"):
        compiler.built(text, 70)


def test_the_extra_brings_nccl(cupy):
    assert load_nccl().get_version() >= 21801
