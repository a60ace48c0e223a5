"""An op's declaration, and the plans that follow from it.

The declared function runs once per signature. It gets a `Spec` for each tensor and number, checks
them, and returns the spec of the output, or a tuple of specs and Nones. Annotations sort its parameters:

    Spec or Tensor, with or without `| None`   a tensor (`*rest: Spec` takes any number)
    Operand                                    a tensor or a number, whose value is not part of the signature
    anything else                              a hashable constant, which is part of the signature

Only the first output is differentiable. A gradient is a function `(grad, ...)` whose further
parameter names say what the tape keeps for it: an argument, an output, `<either>_spec` for its spec
alone, or `wanted` for one bool per input that the function serves.

In half precision the gradients of an op with `wide_gradients` run in float32, unless one op on its inputs
gives them whole.

An op refuses complex operands unless its `on_complex` says otherwise.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from eagerflow._core.dispatch.backends import PLAN_CACHES, Kernel, Run, copier, device_among
from eagerflow._core.dispatch.pieces import LongSum, kernel_for
from eagerflow._core.dispatch.precision import widened_gradient, widened_kernel
from eagerflow._core.memory.pool import allocator
from eagerflow._core.mode import InPlace
from eagerflow._core.values.device import CPU
from eagerflow._core.values.dtype import HALVES, float32
from eagerflow._core.values.spec import CACHE_SIZE, Spec

_F = TypeVar("_F", bound=Callable[..., Any])
# The parameters that a kernel changes: their names, or what finds their positions among the arguments.
Writes: TypeAlias = Sequence[str] | Callable[[Sequence[Any]], Sequence[int]]
CONSTANT, TENSOR, OPTIONAL, OPERAND = range(4)
_KINDS = {"Spec": TENSOR, "Tensor": TENSOR, "Spec | None": OPTIONAL, "Operand": OPERAND}


@dataclass(frozen=True)
class OpInfo:
    """An op's name and its declared in-place flag."""

    name: str
    inplace: InPlace


OP_INFOS: dict[str, OpInfo] = {}


def unchanged(grad: Any) -> Any:
    """The gradient of an input that the output repeats. The engine undoes broadcasts and casts."""
    return grad


class OnComplex(enum.Enum):
    """What an op does with complex operands."""

    REFUSE = enum.auto()
    HOLOMORPHIC = enum.auto()  # its gradient, written for real numbers, runs between two conjugations
    AS_WRITTEN = enum.auto()  # its gradient is right as it stands: it is linear, or handles them itself


def _conjugated(function: Callable[..., Any]) -> Callable[..., Any]:
    def gradient(grad: Any, *saved: Any) -> Any:
        result = function(grad.conj_physical(), *saved)
        if isinstance(result, (tuple, list)):
            return [each if each is None else each.conj_physical() for each in result]
        return result.conj_physical()

    return function if function is unchanged else gradient


class Recipe:
    """What a node saves and calls, for one signature and one choice of inputs that need a gradient.

    Each of `steps` is (function, positions of the inputs it serves, slots of its saved arguments,
    whether it is the last).
    """

    __slots__ = ("inputs", "name", "outputs", "saves_tensors", "steps", "template")

    def __init__(self, op: Op, plan: Plan, wanted: Sequence[bool]) -> None:
        self.name = op.name
        self.template: list[Any] = []
        self.inputs: list[tuple[int, int]] = []
        self.outputs: list[tuple[int, int]] = []
        self.steps: list[tuple[Callable[..., Any], Any, tuple[int, ...], bool]] = []
        slots: dict[Any, int] = {}

        def slot(key: Any, value: Any = None, filled_from: Any = None) -> int:
            if key not in slots:
                slots[key] = len(self.template)
                self.template.append(value)
                if filled_from is not None:
                    filled_from.append((slots[key], key[1]))
            return slots[key]

        def slots_for(name: str, served: list[int]) -> list[int]:
            if name == "wanted":
                return [slot((name, *served), tuple(wanted[position] for position in served))]
            if name in op.outputs:
                return [slot(("output", op.outputs.index(name)), None, self.outputs)]
            if name in op.parameters:
                return [
                    slot(("input", at), plan.arguments[at], self.inputs if op.kind(at) != CONSTANT else None)
                    for at in op.positions(name, len(wanted))
                ]
            source = name.removesuffix("_spec")
            if source in op.outputs:
                return [slot(name, plan.outputs[op.outputs.index(source)])]
            specs = tuple(plan.arguments[at] for at in op.positions(source, len(wanted)))
            return [slot(name, specs if source == op.variadic else specs[0])]

        for names, function, uses in op.rules:
            served = [position for name in names for position in op.positions(name, len(wanted))]
            if any(wanted[position] for position in served):
                one = len(names) == 1 and names[0] != op.variadic
                if op.wide_gradients and _rounds_twice(plan, function, uses, served):
                    function, uses = widened_gradient(op, function, uses)
                arguments = tuple(each for name in uses for each in slots_for(name, served))
                if op.on_complex is OnComplex.HOLOMORPHIC and plan.spec.dtype.is_complex:
                    function = _conjugated(function)
                self.steps.append((function, served[0] if one else tuple(served), arguments, False))
        self.steps[-1] = (*self.steps[-1][:3], True)
        kept = [plan.arguments[at] for _, at in self.inputs]
        self.saves_tensors = bool(self.outputs) or any(
            each is not None and not each.is_number for each in kept
        )


def _rounds_twice(plan: Plan, rule: Callable[..., Any], uses: Sequence[str], served: Sequence[int]) -> bool:
    """Whether a gradient, as it is written, would round to half precision before its last step."""
    specs = [each for each in (*plan.arguments, plan.spec) if isinstance(each, Spec)]
    if rule is unchanged or not any(each.dtype in HALVES for each in specs):
        return False
    if not hasattr(rule, "op") or "output" in uses:
        return True
    # The engine goes on to undo a broadcast or a cast.
    half = plan.spec.dtype in HALVES
    return half and any(plan.arguments[at].like() is not plan.spec.like() for at in served)


def _narrowed(op: Op, arguments: Sequence[Any], operands: Sequence[Any], tensors: Sequence[int]) -> list[int]:
    """The operands that promotion would round to half precision, such as a count or a 0-d float32 scale."""
    if op.compares or not op.wide_gradients:
        return []
    changed = [at for at in tensors if operands[at].dtype is not arguments[at].dtype]
    return [at for at in changed if operands[at].dtype in HALVES and arguments[at].dtype.itemsize > 1]


def _nothing_to_compute(*arguments: Any) -> None:
    """The kernel of a call whose outputs are all empty."""


def _converting(run: Run, conversions: list[tuple[int, Run]]) -> Run:
    def convert_and_run(*arguments: Any) -> None:
        converted = list(arguments)
        for position, convert in conversions:
            converted[position] = convert(converted[position])
        run(*converted)

    return convert_and_run


class Plan:
    """Everything that one signature decides. `run` is None where no kernel accepts it."""

    __slots__ = (
        "allocate", "arguments", "backend", "differentiable", "further", "held", "outputs", "plain",
        "recipes", "reusable", "run", "single", "spec",
    )  # fmt: skip
    run: Any

    def __init__(self, op: Op, arguments: Sequence[Any], target: Spec | None = None) -> None:
        self.arguments = tuple(arguments)
        tensors = [at for at, each in enumerate(arguments) if op.kind(at) != CONSTANT and each is not None]
        if op.on_complex is OnComplex.REFUSE and any(arguments[at].dtype.is_complex for at in tensors):
            raise NotImplementedError(
                f"{op.name}: complex operands are not supported; apply it to .real and .imag, or to .abs()"
            )
        declared = op.declaration(*arguments)
        self.single = isinstance(declared, Spec)
        outputs: Sequence[Any] = (target or declared,) if self.single else declared or ()
        operands = op.prepare(arguments, outputs[0]) if op.prepare else list(arguments)
        if op.kernel_name != "copy":
            _bring_together(op, operands, outputs, tensors)
        if outputs and not op.writes and all(each is None or each.numel == 0 for each in outputs):
            chosen: tuple[str, Kernel] | None = ("reference", Kernel(_nothing_to_compute))
        else:
            specs = (*(operands[at] for at in tensors), *outputs)
            widens = not op.moves and any(each and each.dtype in HALVES for each in specs)
            narrowed = _narrowed(op, arguments, operands, tensors) if widens else []
            for at in narrowed:
                operands[at] = operands[at].compact(float32)
            name = op.name if widens and op.unrounded else op.kernel_name
            chosen = None if narrowed else kernel_for(op, name, (*operands, *outputs), fast=widens)
            if chosen is None and widens:
                chosen = widened_kernel(op, operands, outputs, tensors)
        self.backend, self.run, self.held = "reference", None, []
        if chosen is not None:
            self.backend, kernel = chosen
            outputs = kernel.outputs or outputs
            for name, layout in kernel.inputs.items():
                operands[op.parameters.index(name)] = layout
            conversions: list[tuple[int, Run]] = [
                (position, copier(given, wanted))
                for position, (given, wanted) in enumerate(zip(arguments, operands, strict=True))
                if given is not wanted and not _interchangeable(given, wanted)
            ]
            self.run = _converting(kernel.run, conversions) if conversions else kernel.run
            self.held = [op.parameters.index(name) for name in kernel.held]
        elif op.composed is None:
            types = ", ".join(str(each.dtype) for each in arguments if isinstance(each, Spec))
            raise NotImplementedError(f"{op.name}: no backend has a kernel for {types}")
        self.outputs = tuple(outputs)
        self.spec: Any = outputs[0] if outputs else None
        self.further = self.outputs[1:]
        recorded = self.outputs[:1] if op.rules else self.outputs
        self.differentiable = op.differentiable and any(each and each.dtype._inexact for each in recorded)
        self.plain: Any = self.spec and self.spec.plain
        self.allocate: Any = self.spec and allocator(self.spec)
        self.reusable = tuple(at for at in op.overwritable if _can_hold(arguments[at], self.spec))
        self.recipes: dict[Any, Recipe | None] = {}


def _can_hold(given: Spec | None, output: Spec | None) -> bool:
    if given is None or output is None or given.is_number:
        return False
    return _interchangeable(given, output)


def _interchangeable(first: Spec, second: Spec) -> bool:
    return first.dtype is second.dtype and first.device is second.device and first.laid_out_as(second)


def _bring_together(op: Op, operands: list[Any], outputs: Sequence[Any], tensors: Sequence[int]) -> None:
    """Ask for a copy, on the call's device, of what may come from the CPU: 0-d operands, and indices."""
    where = device_among((*operands, *outputs))
    if where is CPU:
        return
    written = op.writes(operands) if op.writes else ()
    fixed = [each for each in outputs if each is not None]
    for at in tensors:
        spec = operands[at]
        scalar = spec.ndim == 0 and (op.prepare is not None or op.kind(at) == OPERAND)
        if spec.device is CPU and at not in written and (scalar or op.parameter(at) in op.from_host):
            operands[at] = spec if spec.is_number else spec.compact().on(where)
        else:
            fixed.append(spec)
    if stray := [each.device for each in fixed if each.device is not where]:
        raise RuntimeError(
            f"{op.name}: Expected all tensors to be on the same device, but found at least two devices, "
            f"{where} and {stray[0]}; move one with .to()"
        )


class Op:
    def __init__(
        self,
        declaration: Callable[..., Any],
        inplace: InPlace,
        name: str,
        outputs: Sequence[str],
        writes: Writes,
        differentiable: bool,
        moves: bool = False,
    ) -> None:
        self.declaration, self.inplace, self.name = declaration, inplace, name
        self.kernel_name = name  # an op may run on another's kernels
        self.unrounded = False  # half in, float32 out: another's kernels serve it only in float32
        self.function: Any = None  # what calls it on tensors
        self.wide_gradients = False
        self.long_sum: LongSum | None = None  # how to cut it, if it is a sum of products
        self.moves = moves  # it only moves data, so its kernels take every dtype as it is
        self.from_host: Sequence[str] = ()  # parameters that may be on the CPU when the others are not
        self.compares = False  # its numbers are rounded to the dtype of its tensors
        self.on_complex = OnComplex.AS_WRITTEN if moves else OnComplex.REFUSE
        self.signature = inspect.signature(declaration)
        parameters = list(self.signature.parameters.values())
        self.parameters = [each.name for each in parameters]
        self.kinds = [_KINDS.get(each.annotation, CONSTANT) for each in parameters]
        self.variadic = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        self.operands = [position for position, kind in enumerate(self.kinds) if kind != CONSTANT]
        self.outputs, self.differentiable = tuple(outputs), differentiable
        self.writes: Callable[[Sequence[Any]], Sequence[int]] | None = None
        if callable(writes):
            self.writes = writes
        elif writes:
            written = [self.parameters.index(each) for each in writes]
            self.writes = lambda arguments: written
        self.overwritable: Sequence[int] = (0,) if inplace is InPlace.NON_RESTRICTING and not writes else ()
        # Elementwise ops can write any strided target, and say here how their operands are converted.
        self.prepare: Callable[[Sequence[Any], Spec], list[Any]] | None = None
        self.rules: list[tuple[Sequence[str], Callable[..., Any], Sequence[str]]] = []
        self.composed: Callable[..., Any] | None = None
        self.plans: dict[Any, Plan] = {}
        PLAN_CACHES.append(self.plans)
        OP_INFOS[name] = OpInfo(name, inplace)

    def kind(self, position: int) -> int:
        return self.kinds[min(position, len(self.kinds) - 1)]

    def operands_among(self, count: int) -> list[int]:
        """`operands` of a variadic op that got `count` arguments."""
        return [*self.operands[:-1], *range(len(self.kinds) - 1, count)]

    def parameter(self, position: int) -> str:
        return self.parameters[min(position, len(self.parameters) - 1)]

    def positions(self, name: str, count: int) -> range:
        first = self.parameters.index(name)
        return range(first, count if name == self.variadic else first + 1)

    def plan(self, signature: tuple[Any, ...], target: Spec | None = None) -> Plan:
        key = signature if target is None else (signature, target)
        plan = self.plans.get(key)
        if plan is None:
            plan = Plan(self, signature, target)
            if len(self.plans) >= CACHE_SIZE:
                self.plans.clear()
            self.plans[key] = plan
        return plan

    def recipe(self, plan: Plan, wanted: tuple[bool, ...]) -> Recipe | None:
        """None where the call is not recorded as one node: nothing to differentiate, or it is composed."""
        if wanted not in plan.recipes:
            recipe = None
            if plan.differentiable and (self.rules or self.composed is None):
                served = {name for names, _, _ in self.rules for name in names}
                for position, needed in enumerate(wanted):
                    if needed and self.parameter(position) not in served:
                        raise RuntimeError(
                            f"{self.name}: not differentiable with respect to '{self.parameter(position)}'; "
                            "detach() that argument"
                        )
                recipe = Recipe(self, plan, wanted)
            if len(plan.recipes) >= 64:
                plan.recipes.clear()
            plan.recipes[wanted] = recipe
            return recipe
        return plan.recipes.get(wanted)

    def gradient(self, *inputs: str) -> Callable[[_F], _F]:
        """Declare the gradient for one input, or for several at once (it then returns a sequence)."""

        def register(function: _F) -> _F:
            self.rules.append((inputs, function, list(inspect.signature(function).parameters)[1:]))
            return function

        return register

    def gradients(self, **rules: Any) -> None:
        """One gradient per input: a function, or `(op, *saved names)` for `op(grad, *saved)`.

        The second form lets the op overwrite `grad`.
        """
        for name, rule in rules.items():
            if isinstance(rule, tuple):
                self.rules.append(((name,), rule[0], rule[1:]))
            else:
                self.gradient(name)(rule)

    def composition(self, function: _F) -> _F:
        """The same op in terms of other ops, on tensors.

        It runs when no kernel accepts the call and, for an op with no gradient of its own, whenever the
        call must be recorded. That makes a fused backward kernel differentiable.
        """
        self.composed = function
        return function
