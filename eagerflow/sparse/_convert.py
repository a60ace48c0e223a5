"""Between layouts, dtypes and devices; and copies."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interop.pickling import attributes_of
from eagerflow._ops.arguments import as_ints
from eagerflow._ops.pointwise.casts import memory_format, parse_to
from eagerflow._sparse_names import _rebuild_sparse_tensor
from eagerflow.sparse._create import from_indices, legacy_type, without_entries
from eagerflow.sparse._entries import (
    Term,
    add_into,
    arranged,
    assembled,
    distinct,
    entries_of,
    in_layout,
    is_tracked,
    merged,
    passing,
    recorded,
    sampled,
)
from eagerflow.sparse._pattern import BLOCKED, COO, Pattern, ordered
from eagerflow.sparse._tensor import RULES, is_sparse, parts_of, pattern_of, refuse, rule


def to_sparse(
    input: Tensor, sparse_dim: int | None, layout: Layout | None, blocksize: Any, dense_dim: int | None
) -> Tensor:
    layout = layout or COO
    if not isinstance(layout, Layout) or layout is Layout.strided:
        raise RuntimeError(f"to_sparse: expected a sparse layout, got {layout!r}; or call to_dense()")
    name, own = f"to_{layout.name}", pattern_of(input) if is_sparse(input) else None
    block = (
        as_ints(name, blocksize) if blocksize is not None else own.block if own and layout in BLOCKED else ()
    )
    if len(block) != 2 * (layout in BLOCKED):
        wanted = "two sizes" if layout in BLOCKED else "none"
        raise RuntimeError(f"{name}: as blocksize, expected {wanted}, got {blocksize}")
    depth = input.ndim - dense_dim if dense_dim is not None else sparse_dim
    if own is not None and depth not in (None, len(own.shape)):
        raise RuntimeError(
            f"{name}: a sparse tensor keeps its {len(own.shape)} sparse dimensions, got {depth}"
        )
    depth = len(own.shape) if own is not None else input.ndim if depth is None else depth
    least = min(input.ndim, 1) if layout is COO else 2
    if not least <= depth <= input.ndim or sparse_dim not in (None, depth):
        raise RuntimeError(
            f"{name}: expected {least} or more sparse dimensions in {tuple(input.shape)}, got {depth}"
        )
    if own is not None:
        return in_layout(input, layout, block)
    held = input.detach() != 0
    held = held.flatten(depth).any(-1) if depth < input.ndim else held
    pattern = ordered(input.shape[:depth], held.nonzero().t().contiguous())
    return passing("to_sparse", arranged(pattern, sampled(input.detach(), pattern), layout, block), input)


@rule("to_dense")
def to_dense(input: Tensor, dtype: Any = None, *, masked_grad: bool | None = True) -> Tensor:
    pattern, masked = pattern_of(input), masked_grad is not False
    entries = entries_of(input if masked else input.detach())
    result = add_into(entries.new_zeros(input.shape), pattern, entries)

    def unmasked(gradient: Tensor) -> list[list[Term]]:
        return [[Term.of(gradient)._replace(formed=lambda: gradient.to_sparse(len(pattern.shape)))]]

    result = result if masked else recorded("to_dense", result, [input], unmasked)
    return result if dtype is None else result.to(dtype)


@rule("coalesce")
def coalesce(input: Tensor) -> Tensor:
    pattern = parts_of("coalesce", input, COO).pattern
    if pattern.coalesced:
        return input
    result, entries = merged(pattern, entries_of(input.detach()))
    return passing("coalesce", assembled(result, entries if pattern.merge() else entries.clone()), input)


@rule("_coalesced_")
def _(input: Tensor, coalesced: bool) -> Tensor:
    parts = parts_of("_coalesced_", input, COO)
    if parts.pattern.coalesced != coalesced:
        parts.hold(parts.pattern.as_coo(bool(coalesced)), parts.values)
    return input


def _require_coalesced(name: str, input: Tensor) -> None:
    if input.is_sparse and not input.is_coalesced():
        raise RuntimeError(f"{name}: cannot get {name} on an uncoalesced tensor; call coalesce() first")


@rule("indices")
def _(input: Tensor) -> Tensor:
    _require_coalesced("indices", input)
    return input._indices()


@rule("values")
def _(input: Tensor) -> Tensor:
    _require_coalesced("values", input)
    entries = entries_of(input)
    values = entries.view(*pattern_of(input).stored, *entries.shape[1:])
    if is_tracked(input):  # a recorded write would not reach the sparse tensor's history, so it is refused
        values = on_memory(values._ef_memory, values._ef_history())
        values._base = values.detach().requires_grad_()
        values._ef_seen = values._base._ef_node
    return values


@rule("sparse_mask")
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    pattern = parts_of("sparse_mask", mask).pattern
    if input.shape != mask.shape or input.device != mask.device:
        raise RuntimeError(
            f"sparse_mask: expected a mask of shape {tuple(input.shape)} on {input.device}, got "
            f"{tuple(mask.shape)} on {mask.device}"
        )
    entries = sampled(input, pattern)
    return assembled(pattern, entries.clone() if is_sparse(input) else entries)


def _moved(pattern: Pattern, device: Any) -> Pattern:
    indices = [each.to(device) for each in pattern.indices]
    return Pattern(pattern.layout, pattern.shape, indices, pattern.block, pattern.coalesced)


def _check_format(name: str, wanted: Any) -> None:
    if wanted not in (None, memory_format.preserve_format):
        refuse(name, f" with {wanted}")


@rule("to")
def to(
    input: Tensor,
    *arguments: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    dtype, device, flags = parse_to(arguments, dtype, device)
    if not is_sparse(input):
        return input.to(device, dtype, *flags, non_blocking=non_blocking, copy=copy)
    _check_format("to", memory_format)
    dtype, device, copy = dtype or input.dtype, device or input.device, copy or flags[1:] == [True]
    if dtype is input.dtype and device is input.device and not copy:
        return input
    pattern, entries = pattern_of(input), entries_of(input.detach())
    adds_alike = dtype is input.dtype or (dtype._inexact and input.dtype is not dtypes.bool_)
    if not adds_alike and pattern.repeats():
        pattern, entries = distinct(input.detach())
    entries = entries.to(device, dtype, non_blocking or flags[:1] == [True], True)
    if device is input.device:
        return passing("to", assembled(pattern, entries), input)
    result, home = assembled(_moved(pattern, device), entries), input.device
    return recorded("to", result, [input], lambda gradient: [[Term.of(gradient.shown().to(home))]])


def _caster(dtype: dtypes.dtype) -> Callable[..., Tensor]:
    return lambda input, *, memory_format=None: to(input, dtype, memory_format=memory_format)


RULES.update({each._method: _caster(each) for each in dtypes.ALL if each._method})
RULES["type_as"] = lambda input, other: input.to(other.device, other.dtype)
RULES["cpu"] = lambda input, memory_format=None: to(input, "cpu", memory_format=memory_format)
RULES["cuda"] = lambda input, device=None, non_blocking=False: to(
    input, "cuda" if device is None else device, non_blocking=non_blocking
)
RULES["clone"] = lambda input, *, memory_format=None: to(input, copy=True, memory_format=memory_format)
RULES["as_tensor"] = lambda data, dtype=None, device=None: to(data, dtype=dtype, device=device)
RULES["tensor"] = lambda data, dtype=None, device=None, requires_grad=False: to(
    data.detach(), dtype=dtype, device=device, copy=True
).requires_grad_(requires_grad)
RULES["resolve_conj"] = RULES["resolve_neg"] = lambda input: input
RULES["is_conj"] = RULES["is_neg"] = lambda input: False
RULES["is_pinned"] = lambda input: input._values().is_pinned()
RULES["is_shared"] = lambda input: input._values().is_shared()
RULES["pin_memory"] = lambda input: assembled(pattern_of(input), entries_of(input).pin_memory())


@rule("share_memory_")
def _(input: Tensor) -> Tensor:
    input._values().share_memory_()
    return input


@rule("type")
def _(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        module, _, name = input._values().type().rpartition(".")
        return f"{module}.sparse.{name}"
    if isinstance(dtype, str):
        dtype = dtype.replace(".sparse.", ".")
    elif isinstance(dtype, type) and dtype in map(legacy_type, dtypes.ALL):
        dtype = dtype.dtype  # type: ignore[attr-defined]
    return to(input, input._values()[:0].type(dtype), non_blocking=non_blocking)


def _like(name: str, keeps_pattern: bool) -> Callable[..., Tensor]:
    """`zeros_like` and its kin, which give a dense tensor where they are told that layout."""

    def like(
        input: Tensor, *arguments: Any, layout: Any = None, requires_grad: bool = False, **options: Any
    ) -> Tensor:
        make, own = getattr(ef, name), pattern_of(input)
        if layout is Layout.strided:
            model = input._values().new_empty(()).expand(input.shape)
            return make(model, *arguments, requires_grad=requires_grad, **options)
        _check_format(name, options.pop("memory_format", None))
        if keeps_pattern and (own.layout is not COO or name != "empty_like"):
            pattern, entries = distinct(input.detach())
            entries = make(entries, *arguments, **options)
            pattern = pattern if entries.device is input.device else _moved(pattern, entries.device)
            result = to_sparse(assembled(pattern, entries), None, layout or own.layout, None, None)
        else:
            spec = make(input._values().new_empty(0), **options)._ef_memory.spec.like(input.shape)
            block = own.block if layout in (None, *BLOCKED) else ()
            result = without_entries(spec, layout or own.layout, len(own.shape), block)
        return result.requires_grad_(requires_grad)

    return like


RULES["zeros_like"] = _like("zeros_like", False)
RULES.update(
    {f"{each}_like": _like(f"{each}_like", True) for each in ["empty", "ones", "full", "rand", "randn"]}
)


def rebuilt(
    layout: str, indices: Any, values: Tensor, size: Any, coalesced: Any, requires_grad: bool, cls: type
) -> Tensor:
    made = from_indices("load", Layout[layout], indices, values, size, is_coalesced=coalesced)
    return on_memory(made._ef_memory, cls=cls).requires_grad_(requires_grad)


@rule("as_saved")
def _(input: Any) -> tuple[Any, ...]:
    """The parts that PyTorch's files hold."""
    pattern, values = pattern_of(input), input._values().requires_grad_(input.requires_grad)
    return *pattern.indices, values, input.shape, *([pattern.coalesced] if input.is_sparse else [])


@rule("__reduce_ex__")
def _(input: Any, protocol: int) -> tuple[Any, ...]:
    pattern = pattern_of(input)
    indices = [input._ef_memory.indices(at) for at in range(len(pattern.indices))]
    arguments = pattern.layout.name, indices, input._values(), tuple(input.shape), pattern.coalesced
    state = attributes_of(input) or None
    return _rebuild_sparse_tensor, (*arguments, input.requires_grad, input._ef_dense_class), state


@rule("__copy__")
def _copy(input: Tensor) -> Tensor:
    result = on_memory(input._ef_memory, cls=type(input)).requires_grad_(input.requires_grad)
    vars(result).update(attributes_of(input))
    return result


@rule("__deepcopy__")
def _(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not input.is_leaf:
        raise RuntimeError(
            "deepcopy: only leaves of the graph support the deepcopy protocol; use tensor.detach().clone()"
        )
    result = on_memory(input.detach().clone()._ef_memory, cls=type(input))
    memo[id(input)] = result.requires_grad_(input.requires_grad)
    if input.grad is not None and not input._ef_is_parameter:
        result.grad = copy.deepcopy(input.grad, memo)
    vars(result).update(copy.deepcopy(attributes_of(input), memo))
    return result
