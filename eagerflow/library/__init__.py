"""Defining operators, which then appear in `eagerflow.ops`."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from eagerflow._core.values.dtype import dtype
from eagerflow.library import _operator
from eagerflow.library._check import opcheck
from eagerflow.library._operator import CustomOpDef, Kernel, declare, find
from eagerflow.library._schema import Schema, infer_schema

__all__ = [
    "CustomOpDef", "Library", "custom_op", "define", "impl", "impl_abstract", "infer_schema", "opcheck",
    "register_autocast", "register_autograd", "register_fake", "register_kernel", "register_vmap",
]  # fmt: skip

_KEYS = {
    "": _operator.COMPOSED,
    "CompositeImplicitAutograd": _operator.COMPOSED,
    "CompositeExplicitAutograd": _operator.ANY_DEVICE,
    "CompositeExplicitAutogradNonFunctional": _operator.ANY_DEVICE,
    "Autograd": _operator.AUTOGRAD,
    **{key: key.lower() for key in ("CPU", "CUDA", "Meta", "MPS", "XPU", "XLA", "HPU", "PrivateUse1")},
}


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Sequence[str] | None = None,
    schema: str | None = None,
) -> Any:
    """Make a function the operator "namespace::name", which autograd sees as one step.

    Without `fn` it decorates. Without a `schema`, the function needs type annotations.
    """
    if fn is None:
        return partial(custom_op, name, mutates_args=mutates_args, device_types=device_types, schema=schema)
    parsed = Schema(schema or infer_schema(fn, mutates_args=mutates_args))
    written = {each.name for each in parsed.arguments if each.written}
    if schema and mutates_args != "unknown" and written != set(mutates_args):
        raise ValueError(
            f"custom_op: the schema writes {sorted(written)}, but mutates_args is {mutates_args}"
        )
    operator = declare(name, parsed, opaque=True)
    operator.register_kernel(device_types, fn)
    vars(operator).update(__doc__=fn.__doc__, __signature__=inspect.signature(fn))
    return operator


class Library:
    """Defines operators of one namespace, and gives them kernels by PyTorch's dispatch keys."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"Library: kind must be 'DEF', 'IMPL' or 'FRAGMENT', got {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo = ExitStack()

    def _qualified(self, name: Any) -> Any:
        return f"{self.ns}::{name}" if isinstance(name, str) and "::" not in name else name

    def define(self, schema: str) -> str:
        """Define an operator by a schema such as "scale(Tensor x, float by) -> Tensor". Gives its name."""
        if self.kind == "IMPL":
            raise RuntimeError("Library.define: an 'IMPL' library only adds kernels; use 'DEF' or 'FRAGMENT'")
        parsed = Schema(schema)
        self._undo.callback(_operator.withdraw, declare(self._qualified(parsed.name), parsed, opaque=False))
        return parsed.name.rpartition("::")[2]

    def impl(self, op_name: str | CustomOpDef, fn: Kernel, dispatch_key: str = "") -> None:
        """Give an operator its kernel for a key such as "CPU", "Meta" or "CompositeImplicitAutograd"."""
        if (key := dispatch_key or self.dispatch_key) not in _KEYS:
            raise NotImplementedError(f"Library.impl: expected one of the keys {list(_KEYS)}, got {key!r}")
        operator, kind = find(self._qualified(op_name)), _KEYS[key]
        if kind in operator._kernels:
            self._undo.callback(operator.register_kernel, kind, operator._kernels[kind])
        else:
            self._undo.callback(operator._kernels.pop, kind, None)
        operator.register_kernel(kind, fn)

    def _destroy(self) -> None:
        self._undo.close()


def define(qualname: str, schema: str, *, lib: Library | None = None) -> None:
    """Define the operator "namespace::name" by a schema such as "(Tensor x) -> Tensor"."""
    (lib or Library(qualname.partition("::")[0], "FRAGMENT")).define(qualname + schema)


def impl(qualname: str | Library, types: str | Sequence[str], func: Any = None) -> Any:
    """Give an operator a kernel for types of device, or "default". Without `func` it decorates.

    `impl(library, name, key)` decorates too.
    """

    def register(kernel: Kernel) -> Kernel:
        if isinstance(qualname, Library):
            qualname.impl(str(types), kernel, func or "")
        else:
            keys = [types] if isinstance(types, str) else types
            find(qualname).register_kernel([_KEYS.get(key, key) for key in keys], kernel)
        return kernel

    return register(func) if callable(func) else register


def register_kernel(
    op: str | CustomOpDef, device_types: str | Sequence[str] | None, func: Kernel | None = None, /
) -> Any:
    """`CustomOpDef.register_kernel`, by name."""
    return find(op).register_kernel(device_types, func)


def register_fake(op: str | CustomOpDef, func: Kernel | None = None, /) -> Any:
    """`CustomOpDef.register_fake`, by name. Without `func` it decorates."""
    return find(op).register_kernel("meta", func)


impl_abstract = register_fake  # its older name


def register_autograd(
    op: str | CustomOpDef, backward: Kernel, /, *, setup_context: Kernel | None = None
) -> None:
    """`CustomOpDef.register_autograd`, by name."""
    find(op).register_autograd(backward, setup_context=setup_context)


def register_vmap(op: str | CustomOpDef, func: Kernel | None = None, /) -> Any:
    """`CustomOpDef.register_vmap`, by name. Without `func` it decorates."""
    return find(op).register_vmap(func)


def register_autocast(op: str | CustomOpDef, device_type: str, cast_inputs: dtype, /) -> None:
    """`CustomOpDef.register_autocast`, by name."""
    find(op).register_autocast(device_type, cast_inputs)
