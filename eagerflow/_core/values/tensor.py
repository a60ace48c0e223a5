"""The tensor: memory, plus a place on the tape. Its ops are attached where they are declared."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from eagerflow._core.machine import COMPILED, Array, binding, instance
from eagerflow._core.memory.pool import allocate
from eagerflow._core.tape import Leaf, MirrorNode, Node, ViewNode
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.methods import TensorMethods
from eagerflow._core.values.spec import Size, Spec
from eagerflow._core.values.storage import Memory, Mirror, Unstrided, new_storage, storage_of


@binding(False)  # or `Tensor.size(other)` would read any object as the struct
class TensorCore:
    """A tensor's fields, which the compiled build keeps in a C struct, and what needs nothing but them."""

    __slots__ = (
        "_base", "_ef_leaf", "_ef_loans", "_ef_memory", "_ef_node", "_ef_saver", "_ef_seen", "_ef_twin",
        "_grad",
    )  # fmt: skip

    def _ef_begin(self, memory: Memory, node: Node | None) -> None:
        self._ef_memory = memory
        self._ef_node = node  # None when no gradient is needed
        if COMPILED:  # where fields start as 0 and None
            return
        self._base: Tensor | None = None  # for a view, the tensor whose history it shares
        self._ef_seen: Node | None = None  # for a view, the base's node when its own was made
        self._grad: Tensor | None = None
        self._ef_leaf: Leaf | None = None  # outlives requires_grad_(False), and its hooks with it
        self._ef_saver: Any = None  # for the tape's alias of a value, the op that saved it
        self._ef_twin: Any = None  # ties it to the other bases on its memory: see `autograd/_twins.py`
        self._ef_loans = 0  # see `memory/reuse.py`

    def _ef_history(self) -> Node | None:
        return history(self)

    def _ef_set_history(self, node: Node | None) -> None:
        before, self._ef_node = self._ef_node, node
        if before is not None and before._hooks is not None and node is not None:
            retained = before._hooks.retained
            if retained is not None and retained() is self:
                node._hooked().retained, before._hooks.retained = retained, None

    @property
    def shape(self) -> Size:
        return self._ef_memory.spec.size

    @property
    def dtype(self) -> DType:
        return self._ef_memory.spec.dtype

    @property
    def device(self) -> Device:
        return self._ef_memory.spec.device

    @property
    def ndim(self) -> int:
        return self._ef_memory.spec.ndim

    @property
    def nbytes(self) -> int:
        return self._ef_memory.spec.nbytes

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
        return self._ef_memory.storage.version

    def size(self, dim: Any = None) -> Any:
        """The shape, or one dimension's size."""
        spec = self._ef_memory.spec
        return spec.size if dim is None else _of_dim("size", spec.shape, dim)

    def stride(self, dim: Any = None) -> Any:
        """Elements between neighbours, along each dimension or along one."""
        strides = self._ef_memory.spec.strides
        return strides if dim is None else _of_dim("stride", strides, dim)

    def dim(self) -> int:
        return self._ef_memory.spec.ndim

    def ndimension(self) -> int:
        return self._ef_memory.spec.ndim

    def numel(self) -> int:
        return self._ef_memory.spec.numel

    def nelement(self) -> int:
        return self._ef_memory.spec.numel

    def element_size(self) -> int:
        return self.dtype.itemsize

    def storage_offset(self) -> int:
        return self._ef_memory.offset

    def __len__(self) -> int:
        shape = self._ef_memory.spec.shape
        if not shape:
            raise TypeError("len() of a 0-d tensor")
        return shape[0]

    @property
    def requires_grad(self) -> bool:
        return history(self) is not None

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if not isinstance(value, bool):
            raise RuntimeError(f"requires_grad must be a bool, got {type(value).__name__}")
        if not self.is_leaf:
            if not value:
                raise RuntimeError("only a leaf's requires_grad can be changed; use detach() for this tensor")
        elif not value:
            self._ef_node = None
        elif not self.dtype._inexact:
            raise RuntimeError(
                f"only floating point and complex tensors can require gradients, got {self.dtype}"
            )
        else:
            if self._ef_leaf is None:
                self._ef_leaf = Leaf(self)
            self._ef_leaf._spec = self._ef_memory.spec
            self._ef_node, self._base = self._ef_leaf, None

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Start or stop recording what is computed from this leaf."""
        self.requires_grad = requires_grad
        return self  # type: ignore[return-value]

    @property
    def grad_fn(self) -> Node | None:
        node = history(self)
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
            if value._ef_memory.spec.device is not self._ef_memory.spec.device:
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


class Tensor(TensorMethods, TensorCore):
    """An n-dimensional array of one dtype that can record what is computed from it.

    Make one with `tensor`, `zeros`, `randn` or `from_numpy`. Indexing and broadcasting are NumPy's. Most
    functions are methods too, and a method whose name ends in `_` writes into the tensor.

    Attributes:
        shape, dtype, device: Its sizes, the type of its elements, and where they lie.
        requires_grad: Whether what is computed from it is recorded for `backward`.
        grad: What `backward` has added up for it, or None.

    >>> x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> x[:, 0] * 10
    tensor([10., 30.])
    """

    __module__ = "eagerflow"
    __slots__ = ("__dict__", "__weakref__")
    __array_priority__ = 1000  # makes `array * tensor` call our __rmul__

    _ef_is_parameter = False
    _ef_stands_for: str | None = None  # what it is a copy of, if giving it other data would be a lost write

    if TYPE_CHECKING:
        _ef_fingerprint: int  # of the tape's alias of a value that lies in pinned memory

        @overload  # type: ignore[no-overload-impl]
        def size(self, dim: None = None) -> Size: ...
        @overload
        def size(self, dim: int) -> int: ...
        @overload  # type: ignore[no-overload-impl]
        def stride(self, dim: None = None) -> tuple[int, ...]: ...
        @overload
        def stride(self, dim: int) -> int: ...


_PLAIN = Tensor


def history(tensor: TensorCore) -> Node | None:
    """The node that made the current contents. A view catches up with writes to its base here."""
    base = tensor._base
    if base is not None and base._ef_node is not tensor._ef_seen:
        if storage_of(base._ef_memory) is not storage_of(tensor._ef_memory):  # the base was given other data
            tensor._base = None
        elif (
            tensor._ef_node is None and tensor._ef_seen is not None
        ):  # made under no_grad, so it stays a constant
            tensor._ef_seen = base._ef_node
        elif base._ef_node is not None or type(tensor._ef_seen) is not Leaf or _is_view_node(tensor._ef_node):
            node = tensor._ef_seen = base._ef_node
            if node is not None:
                node = ViewNode(
                    "as_strided", mirrored(node, base._ef_memory), base._ef_memory, tensor._ef_memory, None
                )
            tensor._ef_set_history(node and mirrored(node, tensor._ef_memory))
    return tensor._ef_node


def _is_view_node(node: Node | None) -> bool:
    """Any other node of a leaf's view is a `Function`'s, which stays when the leaf stops requiring grad."""
    return type(node) is ViewNode or type(node) is MirrorNode


def mirrored(node: Node, memory: Memory) -> Node:
    """The step between what `memory` shows and what it stores, in either direction, after `node`."""
    return MirrorNode(node._spec, (node,)) if type(memory) is Mirror else node


def _of_dim(name: str, values: tuple[int, ...], dim: int) -> int:
    try:
        return values[dim]
    except IndexError:
        raise IndexError(f"{name}: dimension {dim} is out of range for a {len(values)}-d tensor") from None


def on_memory(memory: Memory, node: Node | None = None, cls: Any = None) -> Tensor:
    """A tensor that is no view, on existing memory."""
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, _PLAIN)):
        raise TypeError(f"Tensor.__new__: expected Tensor or a subclass of it, got {cls!r}")
    if memory.offset < 0 and isinstance(memory, Unstrided):
        cls = memory.class_for(cls)
    tensor: Tensor = instance(TensorCore, _PLAIN if cls is None else cls)
    tensor._ef_begin(memory, node)
    return tensor


def wrap(array: Array, spec: Spec, plain: Spec, node: Node | None) -> Tensor:
    """A tensor that owns `array`."""
    return on_memory(new_storage(array, spec, plain), node)


def uninitialised(spec: Spec) -> Tensor:
    return wrap(allocate(spec), spec, spec.plain, None)
