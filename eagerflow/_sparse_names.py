"""The functions and methods that make or need sparse tensors. `eagerflow.sparse` loads at the first call."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from eagerflow._core.dispatch.api import SPARSE_FACTORIES, public, tensor_attribute
from eagerflow._core.values.device import META, as_device
from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.dtype import int32
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange, zeros
from eagerflow._ops.reduce.binning import searchsorted

_constructor = public(method=False, factory=True, shortcuts=False)
_method = public(function=False, shortcuts=False)


def _part(name: str) -> Any:
    return importlib.import_module(f"eagerflow.sparse.{name}")


@_constructor
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """`values[i]` at the coordinates `indices[:, i]`, and zero elsewhere. Values at one place add up.

    Further dimensions of `values` are dense ones. Given only a size, it has no entries.
    """
    if values is None:
        shape = indices if size is None else size
        return _without_entries(
            zeros, Layout.sparse_coo, shape, dtype=dtype, device=device, requires_grad=requires_grad
        )
    options = {
        "requires_grad": requires_grad,
        "check_invariants": check_invariants,
        "is_coalesced": is_coalesced,
    }
    return _part("_create").from_indices(
        "sparse_coo_tensor", Layout.sparse_coo, [indices], values, size, dtype=dtype, device=device, **options
    )


@_constructor
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """Matrices in the `layout` CSR, CSC, BSR or BSC; see `sparse_csr_tensor`."""
    options = {"pin_memory": pin_memory, "requires_grad": requires_grad, "check_invariants": check_invariants}
    return _compressed(
        layout, compressed_indices, plain_indices, values, size, dtype=dtype, device=device, **options
    )


def _compressed(
    layout: Any, starts: Any, others: Any, values: Any, size: Any = None, **options: Any
) -> Tensor:
    if layout in (None, Layout.strided, Layout.sparse_coo) or options.pop("layout", None) not in (
        None,
        layout,
    ):
        raise RuntimeError(
            f"expected one layout among sparse_csr, sparse_csc, sparse_bsr and sparse_bsc, got {layout}"
        )
    return _part("_create").from_indices(
        f"{layout.name}_tensor", layout, [starts, others], values, size, **options
    )


@_constructor
def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Row `r` has the `values` from `crow_indices[r]` to `crow_indices[r + 1]`, in the columns `col_indices`.

    Leading dimensions of all three are a batch. The options are those of `sparse_compressed_tensor`.
    """
    return _compressed(Layout.sparse_csr, crow_indices, col_indices, values, size, **options)


@_constructor
def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """`sparse_csr_tensor`, column by column."""
    return _compressed(Layout.sparse_csc, ccol_indices, row_indices, values, size, **options)


@_constructor
def sparse_bsr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """`sparse_csr_tensor`, where each value is a two-dimensional block and the indices count blocks."""
    return _compressed(Layout.sparse_bsr, crow_indices, col_indices, values, size, **options)


@_constructor
def sparse_bsc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """`sparse_bsr_tensor`, column by column."""
    return _compressed(Layout.sparse_bsc, ccol_indices, row_indices, values, size, **options)


def _without_entries(
    factory: Callable[..., Tensor], layout: Layout, *arguments: Any, **keywords: Any
) -> Tensor:
    model = arguments[0] if arguments and isinstance(arguments[0], Tensor) else None
    device = keywords.pop("device", None) or (None if model is None else model.device)
    tracked = keywords.pop("requires_grad", False)
    spec = factory(*arguments, **keywords, device=META)._ef_memory.spec.on(as_device(device))
    return _part("_create").without_entries(spec, layout).requires_grad_(tracked)


SPARSE_FACTORIES.update(
    dict.fromkeys(("empty", "empty_like", "new_empty", "new_zeros", "zeros", "zeros_like"), _without_entries)
)


def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: Layout | None = None,
    blocksize: Any = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The nonzero elements in a sparse layout, by default COO. The last `dense_dim` dimensions stay dense."""
    return _part("_convert").to_sparse(input, sparse_dim, layout, blocksize, dense_dim)


def to_sparse_coo(input: Tensor) -> Tensor:
    """`to_sparse` in the COO layout."""
    return to_sparse(input)


def to_sparse_csr(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """`to_sparse` in the CSR layout."""
    return to_sparse(input, layout=Layout.sparse_csr, dense_dim=dense_dim)


def to_sparse_csc(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """`to_sparse` in the CSC layout."""
    return to_sparse(input, layout=Layout.sparse_csc, dense_dim=dense_dim)


def to_sparse_bsr(input: Tensor, blocksize: Any, dense_dim: int | None = None) -> Tensor:
    """`to_sparse` in the BSR layout."""
    return to_sparse(input, layout=Layout.sparse_bsr, blocksize=blocksize, dense_dim=dense_dim)


def to_sparse_bsc(input: Tensor, blocksize: Any, dense_dim: int | None = None) -> Tensor:
    """`to_sparse` in the BSC layout."""
    return to_sparse(input, layout=Layout.sparse_bsc, blocksize=blocksize, dense_dim=dense_dim)


for _each in (to_sparse, to_sparse_coo, to_sparse_csr, to_sparse_csc, to_sparse_bsr, to_sparse_bsc):
    _method(_each)


@_method
def sparse_dim(input: Tensor) -> int:
    """The number of dimensions that indices address, apart from a batch."""
    return 0


@_method
def dense_dim(input: Tensor) -> int:
    """The number of dimensions that each value has."""
    return input.ndim


# A call with a sparse argument goes to that tensor's class, so only dense ones reach these bodies.
def _needs_sparse(name: str) -> NoReturn:
    raise RuntimeError(f"{name}: expected a sparse tensor, got a strided one; call to_sparse() first")


def _reader(name: str, doc: str, returns: str = "Tensor") -> None:
    def read(input: Tensor) -> Any:
        _needs_sparse(name)

    read.__doc__, read.__annotations__["return"] = doc, returns
    tensor_attribute(name, read, shortcuts=False)


_reader("coalesce", "This COO tensor with each coordinate once, in ascending order.")
_reader("is_coalesced", "Whether this COO tensor is known to have each coordinate once, in order.", "bool")
_reader("indices", "The coordinates of a coalesced COO tensor, a row for each sparse dimension.")
_reader("values", "The specified elements. Gradients flow through them. A COO tensor must be coalesced.")
_reader("_indices", "`indices`, coalesced or not.")
_reader("_values", "`values`, coalesced or not, with no history.")
_reader("_nnz", "The number of stored values or blocks, in each matrix of a batch.", "int")
_reader("crow_indices", "Where each row of a CSR or BSR tensor starts, and where the last ends.")
_reader("col_indices", "The column of each value of a CSR or BSR tensor.")
_reader("ccol_indices", "Where each column of a CSC or BSC tensor starts, and where the last ends.")
_reader("row_indices", "The row of each value of a CSC or BSC tensor.")


def _coalesced_(input: Tensor, coalesced: bool) -> Tensor:
    """Set what `is_coalesced` says."""
    _needs_sparse("_coalesced_")


tensor_attribute("_coalesced_", _coalesced_, shortcuts=False)


@_method
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """This tensor's elements at the indices of a sparse `mask`, in its layout."""
    _needs_sparse("sparse_mask")


@_method
def sparse_resize_(input: Tensor, size: Sequence[int], sparse_dim: int, dense_dim: int) -> Tensor:
    """Give this COO tensor another size. One that has entries can only grow."""
    _needs_sparse("sparse_resize_")


@_method
def sparse_resize_and_clear_(input: Tensor, size: Sequence[int], sparse_dim: int, dense_dim: int) -> Tensor:
    """Give this COO tensor another size, and no entries."""
    _needs_sparse("sparse_resize_and_clear_")


@public(shortcuts=False)
def resize_as_sparse_(input: Tensor, the_template: Tensor) -> Tensor:
    """Give this sparse tensor the size of another."""
    _needs_sparse("resize_as_sparse_")


@public("hsmm", method=False, shortcuts=False)
def hspmm(mat1: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a COO matrix and a dense one, as a COO tensor of dense rows."""
    _needs_sparse("hspmm")


@public(shortcuts=False)
def smm(input: Tensor, mat: Tensor) -> Tensor:
    """The product of a COO matrix and a dense one, as a COO matrix."""
    _needs_sparse("smm")


@public(shortcuts=False)
def sspaddmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * smm(mat1, mat2)`, for a COO `input`."""
    _needs_sparse("sspaddmm")


@public(method=False, shortcuts=False)
def native_norm(input: Tensor, p: Any = 2) -> Tensor:
    """The p-norm of a sparse tensor's elements."""
    _needs_sparse("native_norm")


@public("dsmm", method=False)
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`mm`, by an older name."""
    return input.mm(mat2)


def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    """Where each of `size` rows starts among ascending row numbers, and where the last ends."""
    return searchsorted(input, arange(size + 1, dtype=input.dtype, device=input.device), out_int32=out_int32)


def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    """The coordinates of a CSR tensor's entries, or with `transpose` a CSC tensor's."""
    layout = Layout.sparse_csc if transpose else Layout.sparse_csr
    made = _compressed(layout, crow_indices, col_indices, col_indices)
    return made._ef_memory.pattern.coordinates().to(int32 if out_int32 else None, copy=True)  # type: ignore[attr-defined]


# Pickles outlive releases. Each names this function, so its name and arguments must never change.
def _rebuild_sparse_tensor(
    layout: str, indices: Any, values: Tensor, size: Any, coalesced: bool, requires_grad: bool, cls: type
) -> Tensor:
    return _part("_convert").rebuilt(layout, indices, values, size, coalesced, requires_grad, cls)


_rebuild_sparse_tensor.__module__ = "eagerflow"
