"""What a module holds (parameters, buffers, child modules), and walks over the tree they form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import _scope
from eagerflow.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from eagerflow.nn.modules.module import Module

Member = TypeVar("Member")
_NAME_LISTS = ("_parameter_names", "_buffer_names", "_module_names")


class Members(MutableMapping[str, Member]):
    """One kind of a module's members, as a live mapping.

    The values are ordinary instance attributes, so `self.weight` costs no Python call, and
    writing here cannot leave the attribute stale.
    """

    __slots__ = ("_attributes", "_names")

    def __init__(self, attributes: dict[str, Any], names: dict[str, None]) -> None:
        self._attributes = attributes
        self._names = names

    def __getitem__(self, name: str) -> Member:
        self._names[name]  # an attribute of another kind is a KeyError too
        return self._attributes[name]

    def __setitem__(self, name: str, value: Member) -> None:
        self._attributes[name] = value
        self._names[name] = None

    def __delitem__(self, name: str) -> None:
        del self._names[name], self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


class Computed:
    """A reparametrised weight, which is made at each read.

    PyTorch's `weight_norm` and `spectral_norm` keep the last value in a plain attribute, and make it anew at
    each call. Programs detach or delete that before they copy the layer, which must not stop its training.
    """

    def __call__(self, module: Any) -> Tensor:
        raise NotImplementedError

    def assign(self, module: Any, name: str, value: Any) -> None:
        if isinstance(value, (Parameter, ModuleTree)) and value is not self(module):
            raise KeyError(f"attribute '{name}' is reparametrised; remove that first, or assign to its parts")

    def delete(self, name: str) -> None:
        """There is no last value to drop."""


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class ModuleTree:
    """The part of `Module` that registers and finds members."""

    _parameter_names: dict[str, None]
    _buffer_names: dict[str, None]
    _module_names: dict[str, None]
    _non_persistent_buffers_set: set[str]
    _built_in_scope = False
    _computed: Mapping[str, Computed] = {}

    def __init__(self) -> None:
        self.__dict__.update({names: {} for names in _NAME_LISTS}, _non_persistent_buffers_set=set())
        self._built_in_scope = _scope.enrol(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A shallow copy has its own attributes, so it needs its own lists of them.
        self.__dict__.update(state, **{names: dict(state[names]) for names in _NAME_LISTS})
        for name in self._computed:  # a value in its place would hide it for good
            self.__dict__.pop(name, None)
        if _scope.enrol(self):  # a layer cloned by deepcopy is shared like one that was constructed
            self._built_in_scope = True
            for members in (self._parameters, self._buffers):
                for name, tensor in members.items():
                    members[name] = _scope.share(self, name, tensor)

    @property
    def _parameters(self) -> Members[Any]:
        return Members(self.__dict__, self._parameter_names)

    @property
    def _buffers(self) -> Members[Any]:
        return Members(self.__dict__, self._buffer_names)

    @property
    def _modules(self) -> Members[Any]:
        return Members(self.__dict__, self._module_names)

    @_modules.setter
    def _modules(self, modules: Mapping[str, Module | None]) -> None:
        replacement = dict(modules)
        self._modules.clear()
        self._modules.update(replacement)

    def _create(
        self,
        name: str,
        shape: Sequence[int] | None,
        *,
        device: Any = None,
        dtype: Any = None,
        buffer: bool = False,
    ) -> Any:
        """Register and return an uninitialised parameter, or buffer; `shape=None` registers None.

        Every built-in layer makes its tensors this way, and then fills them in place in
        `reset_parameters`. Under a `ParameterScope` that already has the tensor, nothing is
        allocated here and those writes are dropped.
        """
        tensor = None
        if shape is not None:
            tensor = _scope.find(self, name, not buffer, shape, dtype)
            if tensor is None:
                tensor = ef.empty(tuple(shape), dtype=dtype, device=device)
                tensor = tensor if buffer else Parameter(tensor)
        if buffer:
            self.register_buffer(name, tensor)
        else:
            self.register_parameter(name, cast("Parameter | None", tensor))
        return self.__dict__[name]

    def _check_member(self, kind: str, names: str, name: str, value: object, expected: type) -> None:
        if names not in self.__dict__:
            raise AttributeError(
                f"cannot assign {kind} '{name}' before Module.__init__() call; call super().__init__() first"
            )
        if not isinstance(name, str):
            raise TypeError(f"a {kind} name must be a string, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {kind} name can be neither empty nor contain '.', got {name!r}")
        if value is not None and not isinstance(value, expected):
            hint = "; wrap it in nn.Parameter" if expected is Parameter and isinstance(value, Tensor) else ""
            raise TypeError(
                f"cannot assign '{type(value).__name__}' as {kind} '{name}' "
                f"({expected.__name__.removesuffix('Tree')} or None expected){hint}"
            )
        if name not in self.__dict__[names] and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name and is left out of `parameters` and `state_dict`."""
        self._check_member("parameter", "_parameter_names", name, param, Parameter)
        if param is not None and not param.is_leaf:
            raise ValueError(f"parameter '{name}' must be a leaf; compute derived values in forward()")
        self._parameters[name] = _scope.share(self, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. It follows `to()`, and is in `state_dict` if persistent."""
        self._check_member("buffer", "_buffer_names", name, tensor, Tensor)
        self._buffers[name] = _scope.share(self, name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module under `name`."""
        self._check_member("child module", "_module_names", name, module, ModuleTree)
        self._modules[name] = module

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if name in self._computed:
            self._computed[name].assign(self, name, value)
        elif isinstance(value, Parameter) or name in state.get("_parameter_names", ()):
            self._vacate(name, unless_in="_parameter_names")
            self.register_parameter(name, value)
        elif isinstance(value, ModuleTree) or name in state.get("_module_names", ()):
            self._vacate(name, unless_in="_module_names")
            if name not in state and hasattr(type(self), name) and "_module_names" in state:
                self._modules[name] = value  # replaces a class-level default
            else:
                self.add_module(name, cast("Module", value))
        elif isinstance(value, Tensor) and isinstance(value, Buffer):
            self._vacate(name, unless_in="_buffer_names")
            self.register_buffer(name, value, value.__dict__["persistent"])
        elif name in state.get("_buffer_names", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            object.__setattr__(self, name, value)

    def _vacate(self, name: str, unless_in: str) -> None:
        if name in self.__dict__ and name not in self.__dict__.get(unless_in, ()):
            delattr(self, name)

    def __delattr__(self, name: str) -> None:
        if name in self._computed:
            self._computed[name].delete(name)
            return
        object.__delattr__(self, name)
        for names in _NAME_LISTS:
            self.__dict__.get(names, {}).pop(name, None)
        self.__dict__.get("_non_persistent_buffers_set", set()).discard(name)

    def __getattr__(self, name: str) -> Any:
        # Only misses arrive here. Wrappers that delegate attributes call it through super().
        if name in self.__dict__:
            return self.__dict__[name]
        if name in self._computed:
            return self._computed[name](self)
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as "encoder.0.conv"; "" is this module."""
        module = cast("Module", self)
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, ModuleTree):
                raise AttributeError(f"'{name}' in '{target}' is not an nn.Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, a module must be there already."""
        if not target or not isinstance(module, ModuleTree):
            raise ValueError(
                f"set_submodule: expected a path and a Module, got {target!r} and {type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path, such as "encoder.0.weight"."""
        path, _, name = target.rpartition(".")
        parameter = getattr(self.get_submodule(path), name)
        if not isinstance(parameter, Parameter):
            raise AttributeError(f"'{target}' is not an nn.Parameter")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path, such as "norm.running_mean"."""
        path, _, name = target.rpartition(".")
        module = self.get_submodule(path)
        if name not in module._buffer_names:
            raise AttributeError(f"'{target}' is not a buffer")
        return getattr(module, name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = set()
        for name in self._module_names:
            child = self.__dict__[name]
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted paths; none that is in `memo`."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, cast("Module", self)
        for name in self._module_names:
            child = self.__dict__[name]
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def _named_tensors(
        self, names_of: Callable[[Any], dict[str, None]], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, module in owners:
            for name in names_of(module):
                tensor = module.__dict__[name]
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield _join(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths; a tied one appears under its first path."""
        return self._named_tensors(lambda module: module._parameter_names, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, in the order of registration."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named_tensors(lambda module: module._buffer_names, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once, in the order of registration."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))
