"""Sparse tensors, which store only their specified elements: COO, CSR, CSC, BSR and BSC."""

from eagerflow._core.dispatch.api import expose_namespace as _expose_namespace
from eagerflow._core.values import dtype as _dtypes
from eagerflow.sparse import _convert, _pointwise, _text
from eagerflow.sparse._create import check_sparse_tensor_invariants, spdiags
from eagerflow.sparse._create import legacy_type as _legacy_type
from eagerflow.sparse._gradcheck import as_sparse_gradcheck
from eagerflow.sparse._products import addmm, mm, sampled_addmm
from eagerflow.sparse._reduce import log_softmax, softmax, sum

BFloat16Tensor = _legacy_type(_dtypes.bfloat16)
ByteTensor = _legacy_type(_dtypes.uint8)
CharTensor = _legacy_type(_dtypes.int8)
DoubleTensor = _legacy_type(_dtypes.float64)
FloatTensor = _legacy_type(_dtypes.float32)
HalfTensor = _legacy_type(_dtypes.float16)
IntTensor = _legacy_type(_dtypes.int32)
LongTensor = _legacy_type(_dtypes.int64)
ShortTensor = _legacy_type(_dtypes.int16)

__all__ = [
    "BFloat16Tensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor", "IntTensor",
    "LongTensor", "ShortTensor", "addmm", "as_sparse_gradcheck", "check_sparse_tensor_invariants",
    "log_softmax", "mm", "sampled_addmm", "softmax", "spdiags", "sum",
]  # fmt: skip
_expose_namespace(globals())
