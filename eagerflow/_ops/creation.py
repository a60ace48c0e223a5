"""Making tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._core import dtype as dtypes
from eagerflow._core.declare import public
from eagerflow._core.device import as_device
from eagerflow._core.dtype import dtype as DType
from eagerflow._core.exchange import copy_of_array, share_array
from eagerflow._core.spec import contiguous_spec
from eagerflow._core.tensor import Tensor, uninitialised
from eagerflow._core.writes import copy
from eagerflow._ops.arguments import as_ints

# TEMPORARY: the bare minimum, to be replaced.


@public(method=False)
def empty(*size: Any, dtype: DType | None = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    spec = contiguous_spec(as_ints("empty", size), dtype or dtypes.get_default_dtype(), as_device(device))
    return uninitialised(spec).requires_grad_(requires_grad)


@public(method=False)
def full(
    size: Any, fill_value: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    spec = contiguous_spec(as_ints("full", size), dtype or dtypes.get_default_dtype(), as_device(device))
    return copy(fill_value, spec).requires_grad_(requires_grad)


@public(method=False)
def zeros(*size: Any, **options: Any) -> Tensor:
    return full(size, 0, **options)


@public(method=False)
def ones(*size: Any, **options: Any) -> Tensor:
    return full(size, 1, **options)


@public(function=False)
def new_zeros(input: Tensor, *size: Any) -> Tensor:
    return full(size, 0, dtype=input.dtype)


@public(method=False)
def tensor(data: Any, *, dtype: DType | None = None, requires_grad: bool = False) -> Tensor:
    array = np.asarray(data)
    if dtype is None and array.dtype == np.float64 and not isinstance(data, (np.ndarray, np.generic)):
        dtype = dtypes.get_default_dtype()
    return copy_of_array(array, dtype).requires_grad_(requires_grad)


@public(method=False)
def from_numpy(array: Any) -> Tensor:
    return share_array(array)
