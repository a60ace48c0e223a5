"""The tensor: memory, plus a place on the tape. Its ops are attached where they are declared."""

from __future__ import annotations

from typing import Any, overload

from eagerflow._core.memory.pool import Array, allocate
from eagerflow._core.tape import Leaf, MirrorNode, Node, ViewNode
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.methods import TensorMethods
from eagerflow._core.values.spec import Size, Spec
from eagerflow._core.values.storage import Memory, Mirror, Storage

new = object.__new__


class Tensor(TensorMethods):
    """An n-dimensional array of one dtype that can record what is computed from it."""

    __module__ = "eagerflow"
    __slots__ = ("__dict__", "__weakref__", "_base", "_memory", "_node", "_saver", "_seen")
    __array_priority__ = 1000  # makes `array * tensor` call our __rmul__

    _memory: Memory
    _node: Node | None  # None when no gradient is needed
    _base: Tensor | None  # for a view, the tensor whose history it shares
    _seen: Node | None  # for a view, the base's node when its own was made
    _saver: str  # for the tape's alias of a value, the op that saved it
    _fingerprint: int  # and what it was, if it lies in pinned memory
    _is_parameter = False
    _grad: Tensor | None = None
    _stands_for: str | None = None  # what it is a copy of, if giving it other data would be a lost write
    _twin: Any = None  # ties it to the other bases on its memory: see `autograd/_twins.py`
    _leaf: Leaf | None = None  # outlives requires_grad_(False), and its hooks with it

    def _history(self) -> Node | None:
        """The node that made the current contents. A view catches up with writes to its base here."""
        base = self._base
        if base is not None and base._node is not self._seen:
            if base._memory.storage is not self._memory.storage:  # the base was given other data
                self._base = None
            elif self._node is None and self._seen is not None:  # made under no_grad, so it stays a constant
                self._seen = base._node
            else:
                node = self._seen = base._node
                if node is not None:
                    node = ViewNode(
                        "as_strided", mirrored(node, base._memory), base._memory, self._memory, None
                    )
                self._set_history(node and mirrored(node, self._memory))
        return self._node

    def _set_history(self, node: Node | None) -> None:
        before, self._node = self._node, node
        if before is not None and before._hooks is not None and node is not None:
            retained = before._hooks.retained
            if retained is not None and retained() is self:
                node._hooked().retained, before._hooks.retained = retained, None

    @property
    def shape(self) -> Size:
        return self._memory.spec.size

    @property
    def dtype(self) -> DType:
        return self._memory.spec.dtype

    @property
    def device(self) -> Device:
        return self._memory.spec.device

    @property
    def ndim(self) -> int:
        return self._memory.spec.ndim

    @property
    def nbytes(self) -> int:
        return self._memory.spec.nbytes

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def _version(self) -> int:
        return self._memory.storage.version

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or one dimension's size."""
        spec = self._memory.spec
        return spec.size if dim is None else _of_dim("size", spec.shape, dim)

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """Elements between neighbours, along each dimension or along one."""
        strides = self._memory.spec.strides
        return strides if dim is None else _of_dim("stride", strides, dim)

    def dim(self) -> int:
        return self._memory.spec.ndim

    ndimension = dim

    def element_size(self) -> int:
        return self.dtype.itemsize

    def storage_offset(self) -> int:
        return self._memory.offset

    def __len__(self) -> int:
        shape = self._memory.spec.shape
        if not shape:
            raise TypeError("len() of a 0-d tensor")
        return shape[0]

    @property
    def requires_grad(self) -> bool:
        return self._history() is not None

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if not isinstance(value, bool):
            raise RuntimeError(f"requires_grad must be a bool, got {type(value).__name__}")
        if not self.is_leaf:
            if not value:
                raise RuntimeError("only a leaf's requires_grad can be changed; use detach() for this tensor")
        elif not value:
            self._node = None
        elif not self.dtype._inexact:
            raise RuntimeError(
                f"only floating point and complex tensors can require gradients, got {self.dtype}"
            )
        else:
            if self._leaf is None:
                self._leaf = Leaf(self)
            self._leaf._spec = self._memory.spec
            self._node, self._base = self._leaf, None

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Start or stop recording what is computed from this leaf."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        node = self._history()
        return None if type(node) is Leaf else node

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            if not isinstance(value, Tensor):
                raise TypeError(f"grad must be a Tensor or None, got {type(value).__name__}")
            if value is self:
                raise RuntimeError("a tensor cannot be its own grad")
            if value._memory.spec.device is not self._memory.spec.device:
                raise RuntimeError(f"grad must be on the tensor's device, {self.device}, got {value.device}")
            if value.shape != self.shape or value.dtype is not self.dtype:
                raise RuntimeError(
                    f"grad must have the tensor's shape {tuple(self.shape)} and dtype {self.dtype}, "
                    f"got {tuple(value.shape)} and {value.dtype}"
                )
        self._grad = value

    @grad.deleter
    def grad(self) -> None:
        self._grad = None


def mirrored(node: Node, memory: Memory) -> Node:
    """The step between what `memory` shows and what it stores, in either direction, after `node`."""
    return MirrorNode(node._spec, (node,)) if type(memory) is Mirror else node


def _of_dim(name: str, values: tuple[int, ...], dim: int) -> int:
    try:
        return values[dim]
    except IndexError:
        raise IndexError(f"{name}: dimension {dim} is out of range for a {len(values)}-d tensor") from None


def on_memory(memory: Memory, node: Node | None = None, cls: Any = Tensor) -> Tensor:
    """A tensor that is no view, on existing memory."""
    tensor: Tensor = new(cls)
    tensor._memory, tensor._node, tensor._base = memory, node, None
    return tensor


def wrap(array: Array, spec: Spec, plain: Spec, node: Node | None) -> Tensor:
    """A tensor that owns `array`. Every op ends here, so both constructors are written out."""
    storage = new(Storage)
    storage.contents = array, spec
    storage.spec = plain
    storage.version = 0
    storage.saved = storage.ties = None
    tensor = new(Tensor)
    tensor._memory = storage
    tensor._node = node
    tensor._base = None
    return tensor


def uninitialised(spec: Spec) -> Tensor:
    return wrap(allocate(spec), spec, spec.plain, None)
