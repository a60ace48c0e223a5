"""Saving a module's tensors by name, and loading them back: all of them or none."""

from __future__ import annotations

import re
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from eagerflow._core.memory.gate import check_writable, refuse_protected
from eagerflow._core.mode import local, switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import no_grad
from eagerflow.autograd._backward import RemovableHandle, add_hook
from eagerflow.nn.modules._former import is_former
from eagerflow.nn.modules._snapshot import Snapshot
from eagerflow.nn.modules._tree import Hook, ModuleTree
from eagerflow.nn.parameter import Parameter, UninitializedParameter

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


class _WrappedHook:
    """A load pre-hook as it is stored, which is called without the module and may add it, as PyTorch's."""

    def __init__(self, hook: Hook, module: StateDictMethods | None = None) -> None:
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def __call__(self, *arguments: Any) -> Any:
        return self.hook(self.module(), *arguments) if self.with_module else self.hook(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        state = {"hook": self.hook, "with_module": self.with_module}
        return state | {"module": self.module()} if self.with_module else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state["with_module"]
        if self.with_module:
            self.module = weakref.ref(state["module"])  # a cycle would keep the model's memory


def bind_load_hooks(module: StateDictMethods, hooks: dict[int, Hook]) -> None:
    """Version 0.1 stored load pre-hooks bare, and gave each the module."""
    for key, hook in hooks.items():
        if not isinstance(hook, _WrappedHook):
            hooks[key] = _WrappedHook(hook, module)


def own_state(module: ModuleTree) -> dict[str, Tensor]:
    """The tensors of this module, and not of its children, that are saved."""
    own = {}
    for name, tensor in module._parameters.items():
        if tensor is not None:
            own[name] = tensor
    for name, tensor in module._buffers.items():
        if tensor is not None and name not in module._non_persistent_buffers_set:
            own[name] = tensor
    return own


def _overrides(module: StateDictMethods, method: str) -> bool:
    return getattr(type(module), method) is not getattr(StateDictMethods, method)


class StateDictMethods(ModuleTree):
    """The part of `Module` that saves and loads."""

    _version = 1
    _ef_editing_hook_ids: tuple[int, ...] = ()  # the `_state_dict_hooks` that may not return another dict

    _state_dict_pre_hooks: dict[int, Hook]
    _state_dict_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_post_hooks: dict[int, Hook]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if is_former(state):
            bind_load_hooks(self, self._load_state_dict_pre_hooks)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module is saved."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after saving; it may edit the dict."""
        handle = self._register_state_dict_hook(hook)
        self._ef_editing_hook_ids += (handle.id,)
        return handle

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """The same, but a dict that the hook returns is what this module's `state_dict` returns."""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys,
        error_msgs)` before this module's keys are read; it may edit the dict, which is a copy."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        """The same, but the hook gets the module only `with_module`."""
        handle = add_hook(self._load_state_dict_pre_hooks, hook)
        self._load_state_dict_pre_hooks[handle.id] = _WrappedHook(hook, self if with_module else None)
        return handle

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading; keys that it removes are no error."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any picklable value in the `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} has no extra state; override get_extra_state to add some")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} has no extra state; override set_extra_state to add some")

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted path.

        The values share memory with the module's own, and are detached unless `keep_vars`.

        Training goes on changing them, so keep the best epoch's with `copy.deepcopy` or `save`. Each key
        begins with `prefix`, and goes into `destination` if that is given.

        >>> list(nn.Sequential(nn.Linear(4, 2)).state_dict())
        ['0.weight', '0.bias']
        """
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in tuple(self._state_dict_pre_hooks.values()) if self._state_dict_pre_hooks else ():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for number, hook in tuple(self._state_dict_hooks.items()) if self._state_dict_hooks else ():
            if (replacement := hook(self, destination, prefix, metadata)) is not None:
                if number in self._ef_editing_hook_ids:
                    raise RuntimeError("a state_dict post-hook must return None; edit the dict in place")
                destination = replacement
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in own_state(self).items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if _overrides(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers; if this raises, nothing has changed.

        With `strict=False`, missing and unexpected keys are returned and are no error. With
        `assign=True` the module takes the given tensors themselves, with their dtype and device.

        `state_dict` is what the method of that name gave. Shapes must agree, whatever `strict` is.

        >>> saved = nn.Linear(4, 2, bias=False).state_dict()
        >>> nn.Linear(4, 2).load_state_dict(saved, strict=False).missing_keys
        ['bias']
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(state_dict).__name__}")
        if odd_keys := [key for key in state_dict if not isinstance(key, str)]:
            raise TypeError(f"load_state_dict: keys must be strings, got {odd_keys[0]!r}")
        return _Load(self, strict, assign).run(state_dict)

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
        """Load this module's own keys, and not its children's; override it to accept older formats."""
        for hook in tuple(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        writer = _running.get() or _Writer()
        assign = bool(local_metadata.get("assign_to_params_buffers"))
        own = own_state(self)
        names = [*own, _EXTRA_STATE] if _overrides(self, "set_extra_state") else own
        values = {}
        for name in names:
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] if strict else []
            elif name != _EXTRA_STATE and (
                problem := self._ef_misfit(own[name], key, state_dict[key], assign)
            ):
                error_msgs.append(problem)
            else:
                values[name] = state_dict[key]
        writer.write(self, values, assign)
        for key in state_dict if strict else ():
            if key.startswith(prefix):
                name, dot, _ = key[len(prefix) :].partition(".")
                if not (self._modules.get(name) is not None if dot else name in names):
                    unexpected_keys.append(key)

    def _ef_misfit(self, target: Tensor, key: str, value: Any, assign: bool) -> str | None:
        """Why `value` cannot be loaded into `target`, if it cannot."""
        if not isinstance(value, Tensor):
            return f'expected a Tensor for "{key}", got {type(value).__name__}.'
        if value.shape != target.shape and (tuple(value.shape), target.ndim) != ((1,), 0):
            shapes = f"got shape {tuple(value.shape)}, the model has {tuple(target.shape)}"
            return f"size mismatch for {key}: {shapes}."
        if assign and target.requires_grad and not value.dtype._inexact:
            return f'"{key}" requires grad, so it cannot be assigned a tensor of {value.dtype}.'
        if not assign and value.is_meta and not target.is_meta:
            return f'"{key}" is a meta tensor, which has no values to copy.'
        if not assign:
            try:
                check_writable(f'"{key}" cannot be written', target._ef_memory)
            except RuntimeError as error:
                return f"{error}."
        return None

    def _ef_after_load(self) -> None:
        """Called once the module's own tensors have been loaded."""


def _wrapper_prefix(wrapped: list[str], bare: list[str]) -> str | None:
    """What wrappers, around the model or a part of it, have put into keys that would otherwise match."""
    wanted = set(bare)
    matches = (_WRAPPERS.search(key) for key in wrapped if _WRAPPERS.sub("", key) in wanted)
    return next((match[0] for match in matches if match), None)


def _refuse_protected(module: StateDictMethods, values: dict[str, Any]) -> None:
    if local.mode.protects is not None:
        refuse_protected(
            "load_state_dict", [each for name, each in own_state(module).items() if name in values]
        )


class _Writer:
    """Puts checked values into a module."""

    def __init__(self) -> None:
        # By the id of the old tensor, which is kept beside it, so that tied weights stay tied.
        self._assigned: dict[int, tuple[Tensor, Tensor]] = {}
        self.old_extra_states: list[tuple[StateDictMethods, Any]] = []

    def write(self, module: StateDictMethods, values: dict[str, Any], assign: bool) -> None:
        _refuse_protected(module, values)
        with no_grad():
            self._put(module, values, assign)
        self._finish(module, values)

    def _put(self, module: StateDictMethods, values: dict[str, Any], assign: bool) -> None:
        for name, target in own_state(module).items() if values else ():
            if name not in values:
                continue
            value = values[name] if values[name].ndim == target.ndim else values[name].reshape(())
            if assign:
                setattr(module, name, self._replacement(target, value))
            elif target.is_meta and not value.is_meta:
                warnings.warn(
                    "load_state_dict: copying values into a model's meta tensors is a no-op; "
                    "pass assign=True, or call to_empty() first",
                    stacklevel=1,
                )
            else:
                target.copy_(value)

    def _finish(self, module: StateDictMethods, values: dict[str, Any]) -> None:
        module._ef_after_load()
        if _EXTRA_STATE in values:
            if self is _running.get() and _overrides(module, "get_extra_state"):
                self.old_extra_states.append((module, module.get_extra_state()))
            module.set_extra_state(values[_EXTRA_STATE])

    def _replacement(self, target: Tensor, value: Tensor) -> Tensor:
        if isinstance(target, Parameter):
            wanted = target.requires_grad
            value = value.requires_grad_(wanted) if isinstance(value, Parameter) else Parameter(value, wanted)
        return self._assigned.setdefault(id(target), (target, value))[1]


class _Queue(_Writer):
    """Holds the writes back until every key has been checked."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[tuple[StateDictMethods, dict[str, Any], bool]] = []

    def write(self, module: StateDictMethods, values: dict[str, Any], assign: bool) -> None:
        _refuse_protected(module, values)
        self._waiting.append((module, values, assign))

    def flush(self) -> None:
        with no_grad():
            for arguments in self._waiting:
                self._put(*arguments)
        for module, values, _ in self._waiting:
            self._finish(module, values)


_PLAIN_LOADER = StateDictMethods._load_from_state_dict
_running: ContextVar[_Writer | None] = ContextVar("the writer of load_state_dict", default=None)


def _is_ours(function: Any) -> bool:
    function = getattr(function, "func", function)
    return bool(getattr(function, "__globals__", {}).get("__name__", "").startswith("eagerflow."))


def _added_loaders(module: StateDictMethods) -> list[Any]:
    """The hooks and the overrides of `_load_from_state_dict` that a load of this module may run."""
    loaders = []
    if getattr(module._load_from_state_dict, "__func__", None) is not _PLAIN_LOADER:
        methods = [vars(each).get("_load_from_state_dict") for each in (module, *type(module).__mro__)]
        loaders = [each for each in methods if each is not None and each is not _PLAIN_LOADER]
    for each in module._load_state_dict_pre_hooks.values():
        loaders.append(getattr(each, "hook", each))
    return loaders


def _runs_user_code(module: StateDictMethods) -> bool:
    """Apart from its loaders."""
    return bool(module._load_state_dict_post_hooks) or _overrides(module, "set_extra_state")


def _as_compiled_or_not(module: Any, state: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The keys of a compiled module serve a plain one, and the other way round."""
    inner = f"{prefix}_orig_mod."
    if "_orig_mod" in module._modules:
        if not any(key.startswith(inner) for key in state):
            return {inner + key.removeprefix(prefix): value for key, value in state.items()}
    elif state and all(key.startswith(inner) for key in state):
        return {prefix + key.removeprefix(inner): value for key, value in state.items()}
    return state


class _Load:
    """One call of `load_state_dict`.

    A user's code must see what has been loaded before it, so then the writes are made at once, and undone
    on failure. Otherwise they wait for the checks, and no old value need be kept.
    """

    def __init__(self, model: StateDictMethods, strict: bool, assign: bool) -> None:
        self.model, self.strict, self.assign = model, strict, assign
        self.keys = IncompatibleKeys([], [])
        self.errors: list[str] = []
        self.metadata: Mapping[str, dict[str, Any]] = {}

    def run(self, given: Mapping[str, Any]) -> IncompatibleKeys:
        state: Any = OrderedDict(given)
        if (metadata := getattr(given, "_metadata", None)) is not None:
            state._metadata = self.metadata = metadata
        modules = list(self.model.modules())
        tensors = [each for module in modules for each in own_state(module).values()]
        kinds = {type(each) for each in (*tensors, *state.values()) if isinstance(each, Tensor)}
        changing = [each for each in modules if _added_loaders(each)]  # as a lazy layer is built
        foreign = (
            bool(kinds - {Tensor, Parameter, UninitializedParameter})
            or any(map(_runs_user_code, modules))
            or not all(_is_ours(loader) for each in changing for loader in _added_loaders(each))
        )
        writer = _Writer() if foreign or self.assign else _Queue()
        if not self.assign:
            self._copy_own_values(state, modules)
        with switched(strict=False):
            snapshot = Snapshot(changing if type(writer) is _Queue else [self.model], values=foreign)
            token = _running.set(writer)
            try:
                self._read(self.model, state, "")
                self._raise_problems()
                if isinstance(writer, _Queue):
                    writer.flush()
            except BaseException:
                try:
                    for module, extra_state in reversed(writer.old_extra_states):
                        module.set_extra_state(extra_state)
                finally:
                    snapshot.restore()
                raise
            finally:
                _running.reset(token)
        return self.keys

    def _copy_own_values(self, state: dict[str, Any], modules: list[Any]) -> None:
        """A value that is the model's own under another key could be overwritten before it is read."""
        storages = {
            each._ef_memory.storage
            for module in modules
            for each in (*module._parameters.values(), *module._buffers.values())
            if each is not None
        }
        shared = [
            key
            for key, value in state.items()
            if isinstance(value, Tensor) and value._ef_memory.storage in storages
        ]
        if not shared:
            return
        own = {
            name: each._ef_memory
            for named in (self.model.named_parameters, self.model.named_buffers)
            for name, each in named(remove_duplicate=False)
        }
        for key in shared:
            if state[key]._ef_memory is not own.get(key):
                state[key] = state[key].detach().clone()

    def _read(self, module: StateDictMethods, state: dict[str, Any], prefix: str) -> None:
        metadata = dict(self.metadata.get(prefix[:-1], ()))
        metadata.pop("assign_to_params_buffers", None)  # PyTorch leaves it in a dict that it has loaded
        if self.assign:
            metadata["assign_to_params_buffers"] = True
        state = _as_compiled_or_not(module, state, prefix)
        module._load_from_state_dict(state, prefix, metadata, True, *self.keys, self.errors)
        for name, child in list(module._modules.items()):
            if child is not None:
                path = f"{prefix}{name}."
                self._read(child, {key: value for key, value in state.items() if key.startswith(path)}, path)
        for hook in tuple(module._load_state_dict_post_hooks.values()):
            if hook(module, self.keys) is not None:
                raise AssertionError("a load_state_dict post-hook must return None; edit the keys in place")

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
                "\n\t".join([f"Error(s) in loading state_dict for {type(self.model).__name__}:", *problems])
            )
