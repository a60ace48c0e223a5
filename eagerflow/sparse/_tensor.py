"""The sparse tensor: a pattern and dense values, behind a class that answers for every public function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from eagerflow._core.dispatch.overrides import takes_part
from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import contiguous_spec
from eagerflow._core.values.storage import Unstrided
from eagerflow._core.values.tensor import Tensor, on_memory, uninitialised
from eagerflow.sparse._pattern import COO, CSR, INDEX_NAMES, Pattern, private

_F = TypeVar("_F", bound=Callable[..., Any])
# What each function and method does when an argument is sparse, by its name.
RULES: dict[str, Callable[..., Any]] = {}
# Those whose own code serves, since it reads no element, or only through other public functions.
_AS_THEY_ARE = """
    autograd.backward autograd.grad
    backward data detach detach_ get_device is_complex is_meta is_mkldnn is_mps lobpcg is_nested is_quantized
    is_same_size is_signed is_xpu new_empty new_full new_ones new_tensor new_zeros numel pca_lowrank
    register_hook register_post_accumulate_grad_hook result_type retain_grad retains_grad svd_lowrank
    to_sparse to_sparse_bsc to_sparse_bsr to_sparse_coo to_sparse_csc to_sparse_csr
"""
_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_MAIN_MODULES = ("", "nn.functional", "special")


def rule(names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def refuse(name: str, detail: str = "") -> NoReturn:
    raise NotImplementedError(
        f"{name}: not implemented for sparse tensors{detail}; work on the values(), or call to_dense() first"
    )


class Parts(Unstrided):
    """A sparse tensor's memory. Its `storage` holds nothing, and only counts versions."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        own = values._ef_memory.spec
        self.spec, self.offset = own.like((*pattern.shape, *own.shape[len(pattern.stored) :])), -1
        self.storage = uninitialised(contiguous_spec((0,), uint8))._ef_memory.storage
        self.storage.tie().foreign = True  # so that the tape keeps a branch, and nothing reuses it
        self.hold(pattern, values)

    def hold(self, pattern: Pattern, values: Tensor) -> None:
        self._pattern, self.values = pattern, on_memory(values._ef_memory)
        self._lent: list[tuple[Tensor, int]] = []  # the indices that the user has, and their versions

    @property
    def pattern(self) -> Pattern:
        if self._lent and any(each._version != version for each, version in self._lent):
            old, lent = self._pattern, [each for each, _ in self._lent]
            new = Pattern(old.layout, old.shape, list(map(private, lent)), old.block)
            new.checked("a sparse tensor whose indices were written")
            new.coalesced = old.coalesced and new.is_ordered()
            self._pattern, self._lent = new, [(each, each._version) for each in lent]
        return self._pattern

    def indices(self, position: int) -> Tensor:
        """For the user, whose writes give this tensor another pattern."""
        if not self._lent:
            self._lent = [(each, each._version) for each in map(private, self._pattern.indices)]
        return self._lent[position][0].detach()

    def branch(self) -> Parts:
        return Parts(self.pattern, private(self.values))

    def class_for(self, cls: type | None) -> type:
        return SparseTensor if cls is None or cls is Tensor else _sparse_form(cls)

    def answer(self, name: str, *arguments: Any) -> Any:
        return RULES[name](*arguments)


class SparseTensor(Tensor):
    """Any function that has no rule for it raises."""

    __slots__ = ()
    _ef_memory: Parts
    _ef_dense_class: type = Tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if not all(issubclass(each, Tensor) for each in types):
            return NotImplemented
        name, found = _rule_for(func)
        if found is None:
            refuse(name)
        if kwargs:
            kwargs = {_SPELLINGS.get(key, key): value for key, value in kwargs.items()}
            if (out := kwargs.pop("out", None)) is not None:
                return RULES["out="](name, out, found(*args, **kwargs))
        return found(*args, **kwargs) if kwargs else found(*args)

    @property
    def layout(self) -> Layout:
        return self._ef_memory._pattern.layout

    @property
    def is_sparse(self) -> bool:
        return self.layout is COO

    @property
    def is_sparse_csr(self) -> bool:
        return self.layout is CSR

    @property
    def nbytes(self) -> int:
        """Of the indices and the values."""
        return sum(each.nbytes for each in (*self._ef_memory.pattern.indices, self._ef_memory.values))

    def is_contiguous(self, memory_format: Any = None) -> bool:
        return False

    def stride(self, dim: Any = None) -> Any:
        return super().stride(dim) * 0 if dim is not None else (0,) * self.ndim

    def storage_offset(self) -> int:
        return 0

    def __repr__(self) -> str:
        return str(RULES["__repr__"](self))


@functools.cache
def _sparse_form(cls: type) -> type:
    """A class of tensors, such as `Parameter`, for sparse ones."""
    if issubclass(cls, SparseTensor):
        return cls
    members = {"__slots__": (), "__module__": cls.__module__, "_ef_dense_class": cls}
    if not takes_part(cls) or "__torch_function__" not in vars(cls):
        members["__torch_function__"] = vars(SparseTensor)["__torch_function__"]
    return type(cls.__name__, (cls, SparseTensor), members)


@functools.lru_cache(1024)
def _rule_for(func: Any) -> tuple[str, Callable[..., Any] | None]:
    if isinstance(getattr(func, "__self__", None), property):
        func = func.__self__.fget
    name, module = getattr(func, "__name__", repr(func)), getattr(func, "__module__", None) or ""
    if (module := module.partition(".")[2]) not in _MAIN_MODULES:
        name = f"{module}.{name}"
    return name, func.__wrapped__ if module == "sparse" or name in _AS_THEY_ARE.split() else RULES.get(name)


def is_sparse(value: Any) -> bool:
    """In any layout."""
    return isinstance(value, SparseTensor)


def parts_of(name: str, tensor: Any, *layouts: Layout) -> Parts:
    """Of an argument that must be sparse, perhaps in one of some layouts."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: expected a sparse tensor, got {type(tensor).__name__}")
    if not is_sparse(tensor) or (layouts and tensor.layout not in layouts):
        wanted = " or ".join(each.name for each in layouts) or "sparse"
        method = layouts[0].name if layouts else "sparse"
        raise RuntimeError(
            f"{name}: expected a {wanted} tensor, got {tensor.layout}; call to_{method}() first"
        )
    return tensor._ef_memory  # type: ignore[return-value]


def pattern_of(tensor: Any) -> Pattern:
    if not is_sparse(tensor):
        raise TypeError(f"expected a sparse input, as another argument is, got {type(tensor).__name__}")
    return tensor._ef_memory.pattern


def _index_reader(name: str) -> Callable[[Tensor], Tensor]:
    layouts = [layout for layout, names in INDEX_NAMES.items() if name in names]
    position = INDEX_NAMES[layouts[0]].index(name)
    return lambda input: parts_of(name, input, *layouts).indices(position)


RULES.update({name: _index_reader(name) for name in (*INDEX_NAMES[CSR], "ccol_indices", "row_indices")})
RULES["_indices"] = _index_reader("indices")
RULES["_values"] = lambda input: input._ef_memory.values.detach()
RULES["_nnz"] = lambda input: pattern_of(input).nnz
RULES["is_coalesced"] = lambda input: parts_of("is_coalesced", input, COO).pattern.coalesced
RULES["sparse_dim"] = RULES["_dimI"] = lambda input: (
    len(pattern_of(input).shape) - len(pattern_of(input).batch)
)
RULES["dense_dim"] = RULES["_dimV"] = lambda input: input.ndim - len(pattern_of(input).shape)
