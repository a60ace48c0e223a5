"""Calling a model by way of its recorded programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from operator import getitem
from typing import Any

from eagerflow._core.cache import Recent
from eagerflow._core.mode import current_mode, switched, warn
from eagerflow._core.values.spec import CACHE_SIZE
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.autocast import Autocast
from eagerflow.jit._calls import GuardError
from eagerflow.jit._program import Program, form_of, in_order, positional_names, record, spec_of, with_flags
from eagerflow.jit._unseen import RECORDER
from eagerflow.nn import Module

MOST_PROGRAMS = 8


class TracerWarning(Warning):
    """A trace may not do what its author expects."""

    __module__ = "eagerflow.jit"


class Source:
    """The Python that a trace came from, in the mode that it was in."""

    def __init__(self, model: Callable[..., Any], root: Module | None) -> None:
        self.model, self.root = model, root
        self.flags = {} if root is None else {each: each.training for each in root.modules()}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with with_flags(self.flags):
            return self.model(*args, **kwargs)

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program:
        with with_flags(self.flags):
            return record(self.model, self.root, args, kwargs)


class Bound:
    """A program, with the places in which its tensors are found at each call."""

    def __init__(self, program: Program, root: Module | None) -> None:
        self.program = program
        self.tables: list[Any] = []
        self.keys: list[str] = []
        for name in program.names:
            table: Any = program.constants
            if name not in table and root is not None:
                path, _, name = name.rpartition(".")
                owner = root.get_submodule(path)
                table = owner._parameters if name in owner._parameters else owner._buffers
            self.tables.append(table)
            self.keys.append(name)

    def tensors(self) -> dict[str, Tensor]:
        return dict(zip(self.program.names, map(getitem, self.tables, self.keys)))

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        program = self.program
        if program.autocast and current_mode().autocast:  # each of its calls states its own
            with switched(autocast=None):
                return self(inputs)
        return program.assemble(program.run(*map(getitem, self.tables, self.keys), *inputs))


class Replayer:
    """Runs the first program that holds. If none does, it records another from `source`, or else raises.

    The example gave the first `positional` of `names` by position. `admit` may refuse inputs of new specs.
    """

    def __init__(
        self, programs: Sequence[Program], root: Module | None, names: Sequence[str], positional: int,
        source: Source | None = None, admit: Callable[[Sequence[Tensor]], None] | None = None,
    ) -> None:  # fmt: skip
        self.bound = [Bound(each, root) for each in programs]
        self.names, self.positional, self.source, self.admit = list(names), positional, source, admit
        self.has_warned = False
        self._chosen = Recent(CACHE_SIZE)

    @classmethod
    def of(cls, source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Replayer:
        names = [*positional_names(source.model, len(args)), *in_order(source.model, kwargs)]
        return cls(
            [source.record(args, in_order(source.model, kwargs))], source.root, names, len(args), source
        )

    @property
    def program(self) -> Program:
        """The example's."""
        return self.bound[0].program

    @property
    def __signature__(self) -> Signature:
        return Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self.names])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = current_mode()
        autocast = mode.autocast and tuple(mode.autocast.halves.items())
        try:
            form, inputs, specs = None, args, tuple(map(spec_of, args))
        except AttributeError:
            specs = None
        if kwargs or specs is None:
            inputs = []  # type: ignore[assignment]
            form = form_of(self._like_the_example(args, kwargs), inputs)  # type: ignore[arg-type]
            specs = tuple(map(spec_of, inputs))
        key = form, autocast, specs
        if (bound := self._chosen.get(key)) is not None and RECORDER not in mode.entered:
            try:
                return bound(inputs)
            except GuardError:  # the module's tensors have been converted
                pass
        return self._choose(key, *self._like_the_example(args, kwargs))

    def _like_the_example(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        given = dict(zip(self.names, args)) | kwargs
        if len(args) + len(kwargs) != len(given) or given.keys() != set(self.names):
            return args, kwargs
        first, rest = self.names[: self.positional], self.names[self.positional :]
        return tuple(given[name] for name in first), {name: given[name] for name in rest}

    def _choose(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        mode, source = current_mode(), self.source
        if source is not None and (self.program.obstacle or RECORDER in mode.entered):
            return source(*args, **kwargs)
        inputs: list[Tensor] = []
        form = form_of((args, kwargs), inputs)
        halves = mode.autocast.halves if mode.autocast else self.program.autocast
        failure = GuardError(f"expected (args, kwargs) like {self.program.form}, got {form}")
        for bound in self.bound:
            if bound.program.form != form or (source is not None and bound.program.autocast != halves):
                continue
            if self.admit is not None:
                self.admit(inputs)
            try:
                result = bound(inputs)
            except GuardError as error:
                failure = error
                continue
            self._chosen.put(key, bound)
            return result
        if source is None:
            raise GuardError(f"the program does not hold for these inputs, so record it with them: {failure}")
        with switched(autocast=halves and Autocast(halves)):
            return self._record_another(source, inputs, args, kwargs, str(failure))

    def _record_another(self, source: Source, inputs: list[Tensor], args: Any, kwargs: Any, why: str) -> Any:
        if not self.has_warned:
            obstacle = f"{MOST_PROGRAMS} traces do not cover its inputs: {why}"
            if len(self.bound) < MOST_PROGRAMS:
                program = source.record(args, kwargs)
                if not (obstacle := program.obstacle or ""):
                    self.bound.append(bound := Bound(program, source.root))
                    try:
                        return bound(inputs)
                    except GuardError as error:  # copies have other strides, for one
                        self.bound.remove(bound)
                        obstacle = str(error)
            self.has_warned = True
            warn(f"jit.trace: some calls will run the model's Python, since {obstacle}", TracerWarning)
        return source(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chosen"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _chosen=Recent(CACHE_SIZE))
