"""Calling a module, and the hooks around its forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from eagerflow._core.mode import warn
from eagerflow._core.tape import Node
from eagerflow._core.values.storage import Memory
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import Function
from eagerflow.autograd._backward import RemovableHandle, add_hook
from eagerflow.autograd._modes import is_grad_enabled
from eagerflow.nn.modules._former import WithOptions as _WithOptions  # noqa: F401 (pickles name it)
from eagerflow.nn.modules._tree import Hook, ModuleTree

Gradients = tuple[Tensor | None, ...]


@dataclass(frozen=True)
class _Registered:
    kind: str  # the attribute in which a module keeps its own hooks of this kind
    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args)


_GLOBAL: dict[int, _Registered] = {}
_ACTS_AS_FULL = (
    "register_backward_hook acts as register_full_backward_hook, which replaces it: grad_input is "
    "for the module's arguments, not for those of its last op"
)


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_forward_pre_hook` for every module. Such hooks run before a module's own."""
    return add_hook(_GLOBAL, _Registered("_forward_pre_hooks", hook))


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`register_forward_hook` for every module."""
    return add_hook(_GLOBAL, _Registered("_forward_hooks", hook, with_kwargs, always_call))


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_full_backward_pre_hook` for every module."""
    return add_hook(_GLOBAL, _Registered("_backward_pre_hooks", hook))


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`register_full_backward_hook` for every module."""
    return add_hook(_GLOBAL, _Registered("_backward_hooks", hook))


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """`register_backward_hook` for every module."""
    warn(_ACTS_AS_FULL, FutureWarning)
    return register_module_full_backward_hook(hook)


def _undefined_forward(self: object, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f"{type(self).__name__} has no forward method; define one to call it")


class CallMethods(ModuleTree):
    """The part of `Module` that calls `forward`."""

    forward: Callable[..., Any] = _undefined_forward

    _forward_pre_hooks: dict[int, Hook]
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _forward_hooks: dict[int, Hook]
    _forward_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_always_called: dict[int, bool]
    _backward_pre_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]
    _compiled_call_impl: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._call_impl is not CallMethods.__call__ and cls.__call__ is CallMethods.__call__:
            cls.__call__ = cls._wrapped_call_impl  # type: ignore[method-assign]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            _GLOBAL
            or self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_pre_hooks
            or self._backward_hooks
            or self._compiled_call_impl
        ):
            if self._compiled_call_impl:
                return self._compiled_call_impl(_call_with_hooks, (self, args, kwargs), {})
            return _call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    _call_impl = __call__

    def _wrapped_call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        """The `__call__` of a class that overrides `_call_impl`."""
        return self._call_impl(*args, **kwargs)

    def _ef_direct_call(self) -> Callable[..., Any]:
        """`forward` where that does all that a call would, so that a caller can hand it its reference."""
        if (
            _GLOBAL
            or self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_pre_hooks
            or self._backward_hooks
            or self._compiled_call_impl
        ):
            return self
        return self.forward if type(self).__call__ is CallMethods.__call__ else self

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`; it may return other args.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return `(args, kwargs)`.
        """
        return add_hook(
            self._forward_pre_hooks, hook, prepend, [self._forward_pre_hooks_with_kwargs] * bool(with_kwargs)
        )

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`; it may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs
        even if the call raises.
        """
        options = (self._forward_hooks_with_kwargs, self._forward_hooks_always_called)
        return add_hook(
            self._forward_hooks, hook, prepend, list(compress(options, (with_kwargs, always_call)))
        )

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before this module's backward; it may return other gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after this module's backward.

        Both are tuples, with an entry for each positional argument and each output. The hook may
        return another `grad_input`.
        """
        self.__dict__["_is_full_backward_hook"] = True
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """`register_full_backward_hook`, with a warning that `grad_input` is not PyTorch's."""
        warn(_ACTS_AS_FULL, FutureWarning)
        return self.register_full_backward_hook(hook)


def _all_hooks(module: CallMethods, kind: str) -> list[_Registered]:
    """Those of every module, and then this one's own."""
    hooks = [each for each in tuple(_GLOBAL.values()) if each.kind == kind] if _GLOBAL else []
    if own := getattr(module, kind):
        with_kwargs, always = (
            vars(module).get(kind + each, ()) for each in ("_with_kwargs", "_always_called")
        )
        hooks += [
            _Registered(kind, hook, key in with_kwargs, key in always) for key, hook in tuple(own.items())
        ]
    return hooks


def _call_with_hooks(module: CallMethods, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    output, waiting = None, None

    def run(each: _Registered) -> Any:
        return (
            each.hook(module, args, kwargs, output) if each.with_kwargs else each.hook(module, args, output)
        )

    try:
        for each in _all_hooks(module, "_forward_pre_hooks"):
            args, kwargs = _run_pre_hook(module, each, args, kwargs)
        backward = None
        if is_grad_enabled() and (
            _all_hooks(module, "_backward_pre_hooks") or _all_hooks(module, "_backward_hooks")
        ):
            backward = _BackwardHooks(module)
            args = backward.watch_inputs(args, kwargs)
        output = module.forward(*args, **kwargs)
        waiting = iter(_all_hooks(module, "_forward_hooks"))
        for each in waiting:
            if (replacement := run(each)) is not None:
                output = replacement
        return output if backward is None else backward.watch_output(output)
    except Exception:
        for each in waiting or _all_hooks(module, "_forward_hooks"):
            if each.always_call:
                try:
                    run(each)
                except Exception as error:
                    warn(f"an always_call hook raised {error!r} after another error")
        raise


def _run_pre_hook(
    module: CallMethods, each: _Registered, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    result = each.hook(module, args, kwargs) if each.with_kwargs else each.hook(module, args)
    if result is None:
        return args, kwargs
    if not each.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(
            f"a forward pre-hook with kwargs must return None or (args, kwargs), got {result!r}"
        )
    return result


class _Tap(Function):
    """The identity, whose backward passes all its tensors' gradients through one function at once."""

    _ef_only_watches = True

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.intercept, written, *tensors = arguments
        ctx.mark_dirty(*(each for each in tensors if id(each) in written))
        ctx.set_materialize_grads(False)
        return tuple(tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, None, *ctx.intercept(grads)


def _tap(
    values: Sequence[Any], intercept: Callable[[Gradients], Gradients], written: Container[int] = ()
) -> list[Any] | None:
    """`values`, set up so that `intercept` gets a gradient or None for each. None if none has a gradient.

    Those whose ids are `written` stay the same objects, so that all their later uses count.
    """
    places = [at for at, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return None
    count = len(values)

    def spread(grads: Gradients) -> Gradients:
        replaced = intercept(tuple(map(dict(zip(places, grads)).get, range(count))))
        return tuple(replaced[at] for at in places)

    tapped = dict(zip(places, _Tap.apply(spread, written, *(values[at] for at in places))))
    return [tapped.get(at, value) for at, value in enumerate(values)]


class _Argument(NamedTuple):
    """A caller's tensor, the one that `forward` gets for it, and how that was before the call."""

    given: Tensor
    passed: Tensor
    memory: Memory
    history: Node | None

    def was_written(self) -> bool:
        passed = self.passed
        writable = not passed._ef_memory.spec.overlapping and not passed.is_leaf
        return writable and passed._ef_history() is not self.history

    def pass_back_layout(self) -> None:
        """Writes reach the caller's tensor by themselves, but `unsqueeze_` or `.data =` would not."""
        given, passed = self.given, self.passed
        if passed is given or passed._ef_memory is self.memory:
            return
        if given.is_leaf or passed._ef_memory.storage is not self.memory.storage:
            given.data = passed
        else:
            given._ef_history()
            given._ef_memory = passed._ef_memory
            given._ef_set_history(passed._ef_history())


class _BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: CallMethods) -> None:
        self.module = module
        self.pre_hooks = _all_hooks(module, "_backward_pre_hooks")
        self.hooks = _all_hooks(module, "_backward_hooks")
        self.grad_output: Gradients | None = None
        self.no_grad_input: Gradients | None = None
        self.arguments: list[_Argument] = []

    def watch_inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        tapped = _tap(args, self.after_backward) if self.hooks else None
        # Without a gradient to wait for at the inputs, the hooks run as soon as the output's arrives.
        self.no_grad_input = (None,) * len(args) if tapped is None else None
        passed = args if tapped is None else tuple(tapped)
        self.arguments = [
            _Argument(given, each, each._ef_memory, each._ef_history())
            for given, each in zip((*args, *kwargs.values()), (*passed, *kwargs.values()))
            if isinstance(given, Tensor)
        ]
        return passed

    def watch_output(self, output: Any) -> Any:
        if not isinstance(output, (Tensor, tuple)):
            warn(f"backward hooks need a tensor or tuple as output, got {type(output)}")
        arguments, self.arguments = self.arguments, []  # the tape holds this object, and must not hold those
        written = {id(each.passed): each for each in arguments if each.was_written()}
        tapped = _tap(output if isinstance(output, tuple) else (output,), self.before_backward, written)
        for each in arguments:
            each.pass_back_layout()
        if tapped is None:
            return output
        tapped = [written[id(each)].given if id(each) in written else each for each in tapped]
        if not isinstance(output, tuple):
            return tapped[0]
        return type(output)(*tapped) if hasattr(output, "_fields") else tuple(tapped)

    def before_backward(self, grad_output: Gradients) -> Gradients:
        self.grad_output = grad_output = self._filter(self.pre_hooks, grad_output)
        if self.no_grad_input is not None:
            self.after_backward(self.no_grad_input)
        return grad_output

    def after_backward(self, grad_input: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        return grad_input if grad_output is None else self._filter(self.hooks, grad_input, grad_output)

    def _filter(self, hooks: Sequence[Hook], grads: Gradients, *context: Gradients) -> Gradients:
        for hook in hooks:
            if (replaced := hook(self.module, grads, *context)) is not None:
                if not isinstance(replaced, (tuple, list)) or len(replaced) != len(grads):
                    raise RuntimeError(
                        f"a backward hook must return None or a tuple of {len(grads)} gradients"
                    )
                grads = tuple(replaced)
        return grads
