"""PyTorch's own samples of each op, on "cuda"."""

from fnmatch import fnmatch

import pytest

from tests.cuda.conftest import TIER

if TIER != "stub":  # PyTorch's database is slow to load
    pytest.skip("slow: make test-cuda", allow_module_level=True)

from tests.cuda import sweep

# Under autocast these are float32 here. PyTorch refuses half precision in most, or gives complex32.
WIDER = """
    *fft* stft linalg.* cholesky* lu lu_solve qr svd ormqr triangular_solve view_as_complex polar
    *interpolate/area *linear_cross_entropy/chunked*
"""
# PyTorch's dtype depends on which ops its composition happens to call; and there is no complex32.
BY_THE_WAY = "complex inner linalg.matrix_power sum_to_size *multi_head_attention_forward"
every_op = pytest.mark.parametrize("name", sweep.NAMES)


def among(patterns, name):
    return any(fnmatch(name, each) for each in patterns.split())


@every_op
def test_values(cuda, name):
    sweep.check_values(name, 1)


@every_op
def test_autocast_gives_pytorchs_dtypes(cuda, name):
    for _, theirs, ours in sweep.autocast_differences(name, 1):
        widened = theirs.replace("float16", "float32").replace("complex32", "complex64")
        assert among(BY_THE_WAY, name) or (among(WIDER, name) and ours == widened), (theirs, ours)
