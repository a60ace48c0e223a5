"""What follows from an op and one signature: the kernel and its outputs, and what the tape keeps."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.backends import Kernel, Run, copier, device_among
from eagerflow._core.dispatch.pieces import kernel_for
from eagerflow._core.dispatch.precision import widened_gradient, widened_kernel
from eagerflow._core.launch import Native
from eagerflow._core.values.device import CPU
from eagerflow._core.values.dtype import HALVES, bool_, float32
from eagerflow._core.values.spec import USED_HALVES, Spec

# What a parameter takes.
CONSTANT, TENSOR, OPTIONAL, OPERAND = range(4)
_CONSTANT = CONSTANT
_MOST_RECIPES = 64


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


class Rule:
    """One gradient function, the `slots` of its saved arguments, and the input or inputs that are `served`.

    `op` is set where the function does nothing but bind that.
    """

    __slots__ = ("function", "op", "served", "slots")

    def __init__(self, function: Callable[..., Any], served: Any, slots: tuple[int, ...]) -> None:
        self.function, self.served, self.slots = function, served, slots
        op: Any = getattr(function, "op", None)
        whole = op is not None and op.function is function and len(op.parameters) == 1 + len(slots)
        self.op = op if whole else None


class Recipe:
    """What a node saves and calls, for one signature and one choice of inputs that need a gradient."""

    __slots__ = ("inputs", "name", "outputs", "ports", "rules", "saves_tensors", "template", "wanted")

    def __init__(self, op: Any, plan: Plan, wanted: tuple[bool, ...]) -> None:
        self.name, self.wanted, self.ports = op.name, wanted, plan.ports
        self.template: list[Any] = [(op, plan.arguments)]  # by which a node names itself
        self.inputs: list[tuple[int, int]] = []
        self.outputs: list[tuple[int, int]] = []
        self.rules: list[Rule] = []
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
                    slot(("input", at), plan.arguments[at], self.inputs if op.role(at) != CONSTANT else None)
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
                self.rules.append(Rule(function, served[0] if one else tuple(served), arguments))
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


def _narrowed(
    op: Any, arguments: Sequence[Any], operands: Sequence[Any], tensors: Sequence[int]
) -> list[int]:
    """The operands that promotion would round to half precision, such as a count or a 0-d float32 scale."""
    if op.compares or not op.wide_gradients:
        return []
    changed = [at for at in tensors if operands[at].dtype is not arguments[at].dtype]
    return [at for at in changed if operands[at].dtype in HALVES and arguments[at].dtype.itemsize > 1]


def _unconverted(op: Any, given: Spec, wanted: Spec) -> Spec:
    """`given`, if promotion changes only its dtype and a kernel that computes more widely gets the same."""
    if given.is_number or given.compact(wanted.dtype) is not wanted:
        return wanted
    if wanted.dtype.is_floating_point:
        return wanted if op.compares and wanted.dtype in HALVES else given
    return given if given.itemsize < wanted.itemsize or given.dtype is bool_ else wanted


def _converting_itself(kernel: Kernel, specs: Sequence[Spec]) -> Kernel | None:
    """The kernel that reads and writes these specs where they lie, if it can."""
    run = kernel.converting and kernel.converting(*specs)
    if isinstance(run, Native) and isinstance(kernel.run, Native):
        run.brief = kernel.run.brief
    return None if run is None else Kernel(run)


def _has_half(inputs: list[Spec], outputs: Sequence[Spec | None]) -> bool:
    return bool([each for each in (*inputs, *outputs) if each is not None and each.dtype in HALVES])


def _nothing_to_compute(*arguments: Any) -> None:
    """The kernel of a call whose outputs are all empty."""


class Converting:
    """A kernel that first copies the arguments at some positions, each from one spec to another."""

    __slots__ = ("conversions", "copiers", "run")

    def __init__(self, run: Run, conversions: list[tuple[int, Spec, Spec]]) -> None:
        self.run, self.conversions = run, conversions
        self.copiers = [(position, copier(source, target)) for position, source, target in conversions]

    def __call__(self, *arguments: Any) -> None:
        converted = list(arguments)
        for position, convert in self.copiers:
            converted[position] = convert(converted[position])
        self.run(*converted)


class Plan:
    """Everything that one signature decides. `run` is None where no kernel, or `target`, suits it."""

    __slots__ = (
        "arguments", "backend", "differentiable", "further", "held", "latest", "outputs", "plain",
        "ports", "recipes", "reusable", "run", "single", "spec", "waits",
    )  # fmt: skip

    def __init__(self, op: Any, arguments: Sequence[Any], target: Spec | None = None) -> None:
        self.arguments = tuple(arguments)
        self.run: Any = None
        self.waits = 0  # what a capture has found out about putting it off
        roles, tensors, has_complex = op.roles, [], False
        for at in range(len(arguments)):
            if roles[min(at, len(roles) - 1)] != _CONSTANT and arguments[at] is not None:
                tensors.append(at)
                has_complex = has_complex or arguments[at].dtype.is_complex
        if has_complex and op.on_complex is OnComplex.REFUSE:
            raise NotImplementedError(
                f"{op.name}: complex operands are not supported; apply it to .real and .imag, or to .abs()"
            )
        declared = op.declaration(*arguments)
        recast = target is not None and declared.dtype is not target.dtype
        if target is not None and (
            declared.shape != target.shape or (recast and declared.dtype is not bool_)
        ):
            return
        self.single = isinstance(declared, Spec)
        outputs: Sequence[Any] = (target or declared,) if self.single else declared or ()
        if target is not None and recast:
            outputs = (target.compact(bool_),)
        operands = op.prepare(arguments, outputs[0]) if op.prepare else list(arguments)
        if op.kernel_name != "copy" and (where := device_among((*operands, *outputs))) is not CPU:
            _bring_together(op, where, operands, outputs, tensors)
        if outputs and not op.writes and not [each for each in outputs if each is not None and each.numel]:
            chosen: tuple[str, Kernel] | None = ("reference", Kernel(_nothing_to_compute))
        else:
            widens = (
                bool(USED_HALVES) and not op.moves and _has_half([operands[at] for at in tensors], outputs)
            )
            narrowed = _narrowed(op, arguments, operands, tensors) if widens else []
            name = op.name if widens and op.unrounded else op.kernel_name
            chosen = kernel_for(op, name, (*operands, *outputs), fast=widens)
            if chosen is not None and chosen[1].converting is not None:
                lying = [_unconverted(op, *pair) for pair in zip(arguments, operands)]
                for at in narrowed:
                    lying[at] = arguments[at]
                if recast or lying != operands:
                    direct = _converting_itself(chosen[1], (*lying, target or outputs[0]))
                    if direct is not None:
                        chosen, operands, narrowed = (chosen[0], direct), lying, []
                        outputs = (target or outputs[0],)
            for at in narrowed:
                operands[at] = operands[at].compact(float32)
            if narrowed or (chosen is None and widens):
                chosen = widened_kernel(op, operands, outputs, tensors)
        if recast and outputs[0] is not target:
            return
        self.backend = "reference"
        self.held: tuple[int, ...] = ()
        if chosen is not None:
            self.backend, kernel = chosen
            outputs = kernel.outputs or outputs
            for name, layout in kernel.inputs.items():
                operands[op.parameters.index(name)] = layout
            conversions = [
                (at, arguments[at], operands[at])
                for at in range(len(arguments))
                if arguments[at] is not operands[at] and not _interchangeable(arguments[at], operands[at])
            ]
            self.run = Converting(kernel.run, conversions) if conversions else kernel.run
            self.held = tuple([op.parameters.index(name) for name in kernel.held])
        elif op.composed is None:
            types = ", ".join([str(each.dtype) for each in arguments if isinstance(each, Spec)])
            raise NotImplementedError(f"{op.name}: no backend has a kernel for {types}")
        self.outputs = tuple(outputs)
        self.spec: Any = outputs[0] if outputs else None
        self.further = self.outputs[1:]
        recorded = [outputs[at] for at in op.differentiable] if op.rules else outputs
        self.differentiable = bool(
            op.differentiable and not recast and [each for each in recorded if each and each.dtype._inexact]
        )
        self.ports: Any = None if op.differentiable in ((), (0,)) else op.differentiable
        self.plain: Any = self.spec and self.spec.plain
        self.reusable = tuple([at for at in op.overwritable if _can_hold(arguments[at], self.spec)])
        self.recipes: dict[Any, Recipe] = {}
        self.latest: Recipe | None = None

    @property
    def kernel(self) -> Any:
        """`run`, without the conversions of its arguments."""
        return self.run.run if type(self.run) is Converting else self.run

    def recipe(self, op: Any, edges: tuple[Any, ...]) -> Recipe | None:
        """None where the call is not recorded as one node, but composed."""
        recipe = self.latest
        if recipe is not None:
            for position in range(len(edges)):
                if (edges[position] is not None) is not recipe.wanted[position]:
                    break
            else:
                return recipe
        if not op.rules and op.composed is not None:
            return None
        wanted = tuple([edge is not None for edge in edges])
        recipe = self.recipes.get(wanted)
        if recipe is None:
            _check_served(op, wanted)
            if len(self.recipes) >= _MOST_RECIPES:
                self.recipes.clear()
            recipe = self.recipes[wanted] = Recipe(op, self, wanted)
        self.latest = recipe
        return recipe


def _check_served(op: Any, wanted: Sequence[bool]) -> None:
    served = {name for names, _, _ in op.rules for name in names}
    for position, needed in enumerate(wanted):
        if needed and op.parameter(position) not in served:
            raise RuntimeError(
                f"{op.name}: not differentiable with respect to '{op.parameter(position)}'; "
                "detach() that argument"
            )


def _can_hold(given: Spec | None, output: Spec | None) -> bool:
    if given is None or output is None or given.is_number:
        return False
    return _interchangeable(given, output)


def _interchangeable(first: Spec, second: Spec) -> bool:
    return first.dtype is second.dtype and first.device is second.device and first.laid_out_as(second)


def _bring_together(
    op: Any, where: Any, operands: list[Any], outputs: Sequence[Any], tensors: Sequence[int]
) -> None:
    """Ask for a copy, on the call's device, of what may come from the CPU: 0-d operands, and indices."""
    written = op.writes(operands) if op.writes else ()
    fixed = [each for each in outputs if each is not None]
    for at in tensors:
        spec = operands[at]
        scalar = spec.ndim == 0 and (op.prepare is not None or op.role(at) == OPERAND)
        if spec.device is CPU and at not in written and (scalar or op.parameter(at) in op.from_host):
            operands[at] = spec if spec.is_number else spec.compact().on(where)
        else:
            fixed.append(spec)
    if stray := [each.device for each in fixed if each.device is not where]:
        raise RuntimeError(
            f"{op.name}: Expected all tensors to be on the same device, but found at least two devices, "
            f"{where} and {stray[0]}; move one with .to()"
        )
