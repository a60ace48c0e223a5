"""What a module holds (parameters, buffers, child modules), and walks over the tree they form."""

from __future__ import annotations

import copy
import copyreg
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import eagerflow as ef
from eagerflow._core.machine import type_attribute
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._backward import RemovableHandle, add_hook
from eagerflow.nn import _scope
from eagerflow.nn.modules import _former
from eagerflow.nn.modules._members import KINDS, find_member
from eagerflow.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from eagerflow.nn.modules.module import Module

Hook = Callable[..., Any]

_HOOK_DICTS = (
    "_backward_pre_hooks", "_backward_hooks", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called", "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks", "_state_dict_pre_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip
_on_registration: dict[str, dict[int, Hook]] = {kind: {} for kind in KINDS}


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever a module is given one; it may return another."""
    return add_hook(_on_registration["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever a module is given one; it may return another."""
    return add_hook(_on_registration["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, child)` whenever a module is given one; it may return another."""
    return add_hook(_on_registration["_modules"], hook)


def new_state() -> dict[str, Any]:
    """The attributes of a new module. They are PyTorch's, since libraries read and write them."""
    return {
        **{kind: {} for kind in KINDS},  # first, which `search_on_miss` finds soonest
        "training": True,
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
        **{name: OrderedDict() for name in _HOOK_DICTS},
    }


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


def _check_type(label: str, name: str, value: object, expected: type) -> None:
    if value is not None and not isinstance(value, expected):
        hint = "; wrap it in nn.Parameter" if expected is Parameter and isinstance(value, Tensor) else ""
        raise TypeError(
            f"cannot assign '{type(value).__name__}' as {label} '{name}' "
            f"({expected.__name__.removesuffix('Tree')} or None expected){hint}"
        )


def _check_begun(module: ModuleTree, label: str, name: str) -> None:
    if "_modules" not in module.__dict__:
        raise AttributeError(
            f"cannot assign {label} '{name}' before Module.__init__() call; call super().__init__() first"
        )


def _check_member(
    module: ModuleTree, label: str, kind: str, name: str, value: object, expected: type
) -> None:
    _check_begun(module, label, name)
    if not isinstance(name, str):
        raise TypeError(f"a {label} name must be a string, got {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"a {label} name can be neither empty nor contain '.', got {name!r}")
    _check_type(label, name, value, expected)
    if name not in module.__dict__[kind] and hasattr(module, name):
        raise KeyError(f"attribute '{name}' already exists")


def _store(module: ModuleTree, kind: str, name: str, value: Any) -> None:
    for hook in tuple(_on_registration[kind].values()):
        if (replacement := hook(module, name, value)) is not None:
            value = replacement
    module.__dict__[kind][name] = value


def _vacate(module: ModuleTree, name: str, unless_in: str | None = None) -> None:
    state = module.__dict__
    state.pop(name, None)
    for kind in KINDS:
        if kind != unless_in and name in state.get(kind, ()):
            del state[kind][name]
            state["_non_persistent_buffers_set"].discard(name)


def begin(module: ModuleTree) -> None:
    module.__dict__.update(new_state())
    if _scope.enrol(module):
        module.__dict__["_ef_built_in_scope"] = True


def assign_member(module: ModuleTree, name: str, value: Any) -> bool:
    """Whether the assignment was to a member, and is done."""
    state = module.__dict__
    if name in module._ef_computed:
        module._ef_computed[name].assign(module, name, value)
    elif isinstance(value, Parameter) or name in state.get("_parameters", ()):
        _vacate(module, name, unless_in="_parameters")
        module.register_parameter(name, value)
    elif isinstance(value, ModuleTree) or name in state.get("_modules", ()):
        _check_begun(module, "child module", name)
        _check_type("child module", name, value, ModuleTree)
        _vacate(module, name, unless_in="_modules")
        _store(module, "_modules", name, value)
        if hasattr(type(module), name) and not hasattr(type_attribute(type(module), name), "__get__"):
            state[name] = module._modules[name]  # or else the class's default would hide it
    elif isinstance(value, Tensor) and isinstance(value, Buffer):
        _vacate(module, name, unless_in="_buffers")
        module.register_buffer(name, value, value.__dict__["persistent"])
    elif name in state.get("_buffers", ()):
        module.register_buffer(name, value, name not in module._non_persistent_buffers_set)
    else:
        return False
    return True


def delete_member(module: ModuleTree, name: str) -> bool:
    """Whether the name was a member's, and is deleted."""
    if name in module._ef_computed:
        module._ef_computed[name].delete(name)
    elif any(name in module.__dict__.get(kind, ()) for kind in KINDS):
        _vacate(module, name)
    else:
        return False
    return True


class ModuleTree:
    """The part of `Module` that registers and finds members."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _ef_built_in_scope = False
    _ef_computed: Mapping[str, Computed] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """What `deepcopy` would do, less the long way round for a dozen empty collections of hooks."""
        for value in self.__dict__.values():
            if type(value) in (OrderedDict, set) and not value and not getattr(value, "__dict__", None):
                memo.setdefault(id(value), type(value)())
        memo.setdefault(id(memo), []).append(tuple(self.__dict__.values()))  # their ids must stay theirs
        reducer = copyreg.dispatch_table.get(type(self))
        reduced = reducer(self) if reducer else self.__reduce_ex__(4)
        if isinstance(reduced, str):
            return self
        return copy._reconstruct(self, memo, *reduced)  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(new_state() | state)
        if _former.is_former(state):
            _former.upgrade(self)
        for kind in KINDS:  # giving a shallow copy a member leaves the original as it is
            self.__dict__[kind] = self.__dict__[kind].copy()
        for name in self._ef_computed:  # a value in its place would hide it for good
            self.__dict__.pop(name, None)
        if _scope.enrol(self):  # a layer cloned by deepcopy is shared like one that was constructed
            self.__dict__["_ef_built_in_scope"] = True
            for members in (self._parameters, self._buffers):
                for name, tensor in members.items():
                    members[name] = _scope.share(self, name, tensor)

    def _ef_create(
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
        return (self._buffers if buffer else self._parameters)[name]

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name and is left out of `parameters` and `state_dict`."""
        _check_member(self, "parameter", "_parameters", name, param, Parameter)
        if param is not None and not param.is_leaf:
            raise ValueError(f"parameter '{name}' must be a leaf; compute derived values in forward()")
        _store(self, "_parameters", name, _scope.share(self, name, param))

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. It follows `to()`, and is in `state_dict` if persistent.

        Args:
            name: The attribute by which the module then has it.
            tensor: Its value, or None.
            persistent: False for what `__init__` can compute again, such as a mask.

        >>> model = nn.Module()
        >>> model.register_buffer("mean", torch.zeros(3))
        >>> list(model.state_dict()), list(model.parameters())
        (['mean'], [])
        """
        _check_member(self, "buffer", "_buffers", name, tensor, Tensor)
        _store(self, "_buffers", name, _scope.share(self, name, tensor))
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module under `name`."""
        _check_member(self, "child module", "_modules", name, module, ModuleTree)
        _store(self, "_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    else:
        __getattr__ = find_member

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._ef_computed, *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[:1].isdigit())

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
        if name not in module._buffers:
            raise AttributeError(f"'{target}' is not a buffer")
        return getattr(module, name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = {}
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen[id(child)] = child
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
        # Nested generators would pass each module up through all of its ancestors.
        unfinished = [(prefix, iter(self._modules.items()))]
        while unfinished:
            path, children = unfinished[-1]
            for name, child in children:
                if child is None:
                    continue
                name = _join(path, name)
                if getattr(child.named_modules, "__func__", None) is not ModuleTree.named_modules:
                    yield from child.named_modules(memo, name, remove_duplicate)
                elif child not in memo:
                    if remove_duplicate:
                        memo.add(child)
                    yield name, child
                    if child._modules:
                        unfinished.append((name, iter(child._modules.items())))
                        break
            else:
                unfinished.pop()

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, each once."""
        # An override of `named_modules` need not take the argument.
        named = self.named_modules() if remove_duplicate else self.named_modules(remove_duplicate=False)
        return (module for _, module in named)

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = {}  # holds them too, since one that is replaced on the way could pass on its id
        owners = (
            self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
            if recurse
            else [(prefix, self)]
        )
        for path, module in owners:
            for name, member in get_members_fn(module):
                if member is not None and id(member) not in seen:
                    if remove_duplicate:
                        seen[id(member)] = member
                    yield _join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths; a tied one appears under its first path."""
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, in the order of registration.

        It is an iterator, as an optimizer takes it. With a false `recurse`, the children's are left out.

        >>> sum(each.numel() for each in nn.Linear(4, 2).parameters())
        10
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once, in the order of registration."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))
