"""Real CuPy and NVRTC on the stub: no row of the op table raises."""

import contextlib
import functools

import pytest

import eagerflow as ef
from tests.cuda.conftest import needs_wheels
from tests.cuda.rows import OnCuda, calls_of
from tests.ops import test_op_table as table

pytestmark = [needs_wheels, pytest.mark.filterwarnings("ignore:.*runs on the host")]
# These refuse the zeros that the stub gives for values. The double runs them, with real CuPy as its witness.
NEED_VALUES = {
    "index.index_add": "with size 0",
    "linalg.ldl": "pivot 1 is zero",
    "random.gamma": "expected parameter concentration",
    "random.multinomial": "0 weights above 0",
    "rnn.pack_padded": "every length must be greater than 0",
    "rnn.pack_padded_batch_first": "every length must be greater than 0",
    "rnn.pack_sequence": "indices to name its 3 sequences",
    "sparse.sampled_product": "the counts give 0",
    "sparse.sparse_amax": "the counts give 0",
    "sparse.sparse_amin": "the counts give 0",
}


@pytest.mark.parametrize("name", table.ROWS)
def test_op_table(counts, monkeypatch, name):
    monkeypatch.setattr(ef.Tensor, "numpy", functools.partialmethod(ef.Tensor.numpy, force=True))
    with (
        pytest.raises(Exception, match=NEED_VALUES[name]) if name in NEED_VALUES else contextlib.nullcontext()
    ):
        for arguments, variant in calls_of(table.ROWS[name]):
            table.run(OnCuda(), table.ROWS[name], *arguments, **variant)
