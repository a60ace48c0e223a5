"""Saving a module's tensors by name, and loading them back: all of them or none."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eagerflow._core.gate import refuse_protected
from eagerflow._core.tensor import Tensor, on_memory
from eagerflow.autograd import no_grad
from eagerflow.autograd._backward import RemovableHandle
from eagerflow.nn.modules._hooks import Hook
from eagerflow.nn.modules._tree import ModuleTree
from eagerflow.nn.parameter import Parameter

_EXTRA_STATE = "_extra_state"
_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module\.|_orig_mod\.)+")


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` did not find, and what it had no place for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class StateDictMethods(ModuleTree):
    """The part of `Module` that saves and loads."""

    _version = 1

    def __init__(self) -> None:
        super().__init__()
        self._state_dict_pre_hooks: dict[int, Hook] = {}
        self._state_dict_hooks: dict[int, Hook] = {}
        self._load_state_dict_pre_hooks: dict[int, Hook] = {}
        self._load_state_dict_post_hooks: dict[int, Hook] = {}

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module is saved."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after saving; it may edit the dict."""
        return RemovableHandle(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys,
        error_msgs)` before this module's keys are read; it may edit the dict, which is a copy."""
        return RemovableHandle(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading; keys that it removes are no error."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any picklable value in the `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} has no extra state; override get_extra_state to add some")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} has no extra state; override set_extra_state to add some")

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(StateDictMethods, method)

    def _own_state(self) -> dict[str, Tensor]:
        names = (*self._parameter_names, *self._buffer_names)
        kept = (name for name in names if name not in self._non_persistent_buffers_set)
        return {name: self.__dict__[name] for name in kept if self.__dict__[name] is not None}

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted path.

        The values share memory with the module's own, and are detached unless `keep_vars`.
        """
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in tuple(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in tuple(self._state_dict_hooks.values()):
            if hook(self, destination, prefix, metadata) is not None:
                raise RuntimeError("a state_dict post-hook must return None; edit the dict in place")
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers; if this raises, nothing has changed.

        With `strict=False`, missing and unexpected keys are returned and are no error. With
        `assign=True` the module takes the given tensors themselves, with their dtype and device.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(state_dict).__name__}")
        if odd_keys := [key for key in state_dict if not isinstance(key, str)]:
            raise TypeError(f"load_state_dict: keys must be strings, got {odd_keys[0]!r}")
        load = _Load(type(self).__name__, strict, assign, getattr(state_dict, "_metadata", None) or {})
        try:
            load.read(self, dict(state_dict), "")
            load.commit()
        except BaseException:
            for restore in load.unbuilt:
                restore()
            raise
        return load.keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Check this module's own keys and queue their writes; override it to accept older formats."""
        for hook in tuple(self._load_state_dict_pre_hooks.values()):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        load: _Load = local_metadata["_load"]
        targets: dict[str, Tensor | None] = {**self._own_state()}
        if self._overrides("set_extra_state"):
            targets[_EXTRA_STATE] = None
        for name, target in targets.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys.append(key)
            elif target is None:
                load.extra_states.append((self, state_dict[key]))
            elif problem := _misfit(key, state_dict[key], target, load.assign):
                error_msgs.append(problem)
            else:
                load.writes.append((self, name, state_dict[key]))
        for key in state_dict:
            if key.startswith(prefix):
                name, dot, _ = key[len(prefix) :].partition(".")
                if not (self._modules.get(name) is not None if dot else name in targets):
                    unexpected_keys.append(key)

    def _after_load(self) -> None:
        """Called on every module once `load_state_dict` has written everything."""


def _misfit(key: str, value: object, target: Tensor, assign: bool) -> str | None:
    """Why `value` cannot be loaded into `target`, if it cannot."""
    if not isinstance(value, Tensor):
        return f'expected a Tensor for "{key}", got {type(value).__name__}.'
    if value.shape != target.shape and (tuple(value.shape), target.ndim) != ((1,), 0):
        return (
            f"size mismatch for {key}: got shape {tuple(value.shape)}, the model has {tuple(target.shape)}."
        )
    if assign and target.requires_grad and not value.dtype._inexact:
        return f'"{key}" requires grad, so it cannot be assigned a tensor of {value.dtype}.'
    if not assign and any(size > 1 and not step for size, step in zip(target.shape, target.stride())):
        return f'"{key}" is an expanded tensor, which cannot be written; register its clone().'
    return None


def _restorer(module: StateDictMethods) -> Callable[[], None]:
    """What gives a module and its own tensors their present classes, attributes and memory back."""
    cls, attributes = type(module), dict(vars(module))
    tensors = [(each, type(each), on_memory(each._memory)) for each in module._own_state().values()]

    def restore() -> None:
        module.__class__ = cls
        vars(module).update(attributes)
        for tensor, kind, data in tensors:
            tensor.data, tensor.__class__ = data, kind

    return restore


def _wrapper_prefix(wrapped: list[str], bare: list[str]) -> str | None:
    """What wrappers, around the model or a part of it, have put into keys that would otherwise match."""
    wanted = set(bare)
    matches = (_WRAPPERS.search(key) for key in wrapped if _WRAPPERS.sub("", key) in wanted)
    return next((match[0] for match in matches if match), None)


@dataclass
class _Load:
    """One call of `load_state_dict`: every key is read and checked before anything is written."""

    model_name: str
    strict: bool
    assign: bool
    metadata: Mapping[str, dict[str, Any]]
    keys: IncompatibleKeys = field(default_factory=lambda: IncompatibleKeys([], []))
    errors: list[str] = field(default_factory=list)
    modules: list[StateDictMethods] = field(default_factory=list)
    writes: list[tuple[StateDictMethods, str, Tensor]] = field(default_factory=list)
    extra_states: list[tuple[StateDictMethods, Any]] = field(default_factory=list)
    unbuilt: list[Callable[[], None]] = field(default_factory=list)

    def read(self, module: StateDictMethods, state: dict[str, Any], prefix: str) -> None:
        if hasattr(type(module), "has_uninitialized_params"):  # a lazy layer is built as its keys are read
            self.unbuilt.append(_restorer(module))
        local = {**self.metadata.get(prefix[:-1], {}), "assign_to_params_buffers": self.assign, "_load": self}
        module._load_from_state_dict(state, prefix, local, True, *self.keys, self.errors)
        for name, child in module._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                self.read(child, {key: value for key, value in state.items() if key.startswith(path)}, path)
        self.modules.append(module)

    def commit(self) -> None:
        hooks = [
            (module, hook) for module in self.modules for hook in module._load_state_dict_post_hooks.values()
        ]
        if self.errors or not hooks:  # a post-hook may yet excuse a key
            self._raise_problems()
        refuse_protected("load_state_dict", (module.__dict__[name] for module, name, _ in self.writes))
        # Past this point only the user's code can fail, so only then is a copy of the old values kept.
        undo = self._snapshot() if hooks or self.extra_states else None
        try:
            self._write(self.writes, self.extra_states, self._assigned if self.assign else None)
            for module, hook in hooks:
                hook(module, self.keys)
            self._raise_problems()
        except BaseException:
            if undo is not None:
                undo()
            raise

    def _snapshot(self) -> Callable[[], None]:
        old = [(module, name, module.__dict__[name]) for module, name, _ in self.writes]
        if not self.assign:
            old = [(module, name, tensor.detach().clone()) for module, name, tensor in old]
        extra = [(m, m.get_extra_state()) for m, _ in self.extra_states if m._overrides("get_extra_state")]
        return lambda: self._write(old, extra, (lambda _, tensor: tensor) if self.assign else None)

    @staticmethod
    def _assigned(target: Tensor, value: Tensor) -> Tensor:
        if not isinstance(target, Parameter):
            return value
        if isinstance(value, Parameter):
            return value.requires_grad_(target.requires_grad)
        return Parameter(value, target.requires_grad)

    def _write(
        self,
        writes: list[tuple[StateDictMethods, str, Tensor]],
        extra_states: list[tuple[StateDictMethods, Any]],
        replace: Callable[[Tensor, Tensor], Tensor] | None,
    ) -> None:
        targets = [module.__dict__[name] for module, name, _ in writes]
        replacements: dict[int, Tensor] = {}  # by the old tensor, so that tied weights stay tied
        with no_grad():
            for target, (module, name, value) in zip(targets, writes):
                value = value if value.ndim == target.ndim else value.reshape(())
                if replace is None:
                    target.copy_(value)
                else:
                    setattr(module, name, replacements.setdefault(id(target), replace(target, value)))
        for module, state in extra_states:
            module.set_extra_state(state)
        for module in self.modules:
            module._after_load()

    def _raise_problems(self) -> None:
        problems = list(self.errors)
        if self.strict:
            missing, unexpected = self.keys
            for label, keys in (("Unexpected", unexpected), ("Missing", missing)):
                if keys:
                    quoted = ", ".join(f'"{key}"' for key in keys)
                    problems.insert(0, f"{label} key(s) in state_dict: {quoted}.")
            if prefix := _wrapper_prefix(unexpected, missing):
                problems.append(f'The keys come from a wrapped model: remove their "{prefix}" prefix.')
            elif prefix := _wrapper_prefix(missing, unexpected):
                problems.append(f'This model is wrapped: add the "{prefix}" prefix to the keys.')
        if problems:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading state_dict for {self.model_name}:", *problems])
            )
