"""One way to describe and run any oneDNN primitive.

A `Primitive` is a description, which plans share between threads. Each thread builds its own
native objects from it when it first runs it. Softmax over the rows of a matrix `x` is:

    rows = plain(x.shape)
    softmax = Primitive(
        "softmax_forward", Prop.forward_inference, Alg.softmax_accurate, rows, rows, 1,
        inputs={Arg.SRC: strided(x.shape, x.strides)}, outputs={Arg.DST: rows},
    )
    if softmax.is_optimized():
        softmax(x_array, out_array)
"""

from collections.abc import Mapping
from ctypes import byref, c_char_p

import numpy as np

from eagerflow._core.threads import team_size

from .api import Arg, Dims, ExecArg, Query
from .handle import ALIGNMENT, address, current
from .library import Owned, Unsupported, check, dnnl
from .memory import Layout, plain

Operands = Mapping[Arg, Layout | None]


class Primitive:
    """A primitive of `kind`, called with one array for each of `inputs`, then of `outputs`.

    `parameters` are those of `dnnl_<kind>_primitive_desc_create` between the engine and the
    attributes: a `Layout` for a memory descriptor, a tuple for dims, None for NULL, and the forward
    `Primitive` for a hint.

    `inputs` and `outputs` say how the caller's arrays lie. Where the primitive wants something else,
    the data is reordered through the scratchpad. None stands for "as the primitive wants it", as for a
    workspace. Only an array's address is read, so its shape may differ from its layout's by a reshape.
    No dimension may be empty.
    """

    __slots__ = ("_irregular", "inputs", "kind", "outputs", "parameters")

    def __init__(self, kind: str, *parameters: object, inputs: Operands, outputs: Operands) -> None:
        self.kind, self.parameters = kind, parameters
        self.inputs, self.outputs = dict(inputs), dict(outputs)
        self._irregular: set[int] = set()
        for position, (arg, layout) in enumerate(inputs.items()):
            if layout is not None and not layout.is_regular():
                self._irregular.add(position)
                self.inputs[arg] = plain(layout.shape)._replace(dtype=layout.dtype)

    def describe(self) -> Owned:
        """A new primitive descriptor. Raises `Unsupported` if oneDNN has no implementation."""
        library = dnnl()
        arguments = [_marshal(parameter) for parameter in self.parameters]
        if self.kind == "reorder":
            arguments = [arguments[0], library.engine, arguments[1], library.engine]
        else:
            arguments.insert(0, library.engine)
        constructor = f"{self.kind}_primitive_desc_create"
        return library.create("primitive_desc", constructor, *arguments, library.attributes)

    def implementation(self) -> str | None:
        """oneDNN's name for the code that would run, such as "jit:avx2", or None if there is none."""
        try:
            descriptor = self.describe()
        except Unsupported:
            return None
        name = c_char_p()
        check(dnnl().primitive_desc_query(descriptor, Query.query_impl_info_str, 0, byref(name)), "query")
        return (name.value or b"").decode()

    def is_optimized(self) -> bool:
        """Whether there is an implementation other than oneDNN's reference, which is slower than NumPy."""
        name = self.implementation()
        return name is not None and not name.startswith("ref")

    def nbytes(self, arg: Arg) -> int:
        """The size of an operand in the primitive's own format."""
        descriptor = self.describe()
        return int(dnnl().memory_desc_get_size(_wanted(descriptor, arg)))

    def __call__(self, *arrays: np.ndarray) -> None:
        if self._irregular:
            arrays = tuple(
                np.ascontiguousarray(a) if i in self._irregular else a for i, a in enumerate(arrays)
            )
        library, handle, threads = dnnl(), current(), team_size()
        # PyTorch may share this OpenMP runtime, so its setting is neither trusted nor left changed.
        previous = library.omp_get_max_threads()
        if previous != threads:
            library.omp_set_num_threads(threads)
        try:
            key = (self, threads)
            program = handle.cache.get(key)
            if program is None:
                program = _Program(self)
                handle.remember(key, program)
            else:
                handle.hits += 1
                handle.cache.move_to_end(key)

            bind = library.memory_set_data_handle
            for memory, array in zip(program.operands, arrays, strict=True):
                bind(memory, address(array))
            _owner, base = handle.scratch(program.scratch_bytes)
            if base != program.scratch_base:
                for memory, offset in program.scratch:
                    bind(memory, base + offset)
                program.scratch_base = base
            for primitive, count, arguments in program.steps:
                if status := library.primitive_execute(primitive, handle.stream, count, arguments):
                    check(status, self.kind)
        finally:
            if previous != threads:
                library.omp_set_num_threads(previous)


def _marshal(parameter: object) -> object:
    if isinstance(parameter, Layout | Primitive):
        return parameter.describe()
    return Dims(*parameter) if isinstance(parameter, tuple) else parameter


def _wanted(descriptor: Owned, arg: Arg) -> int:
    """The memory descriptor of an operand. It lives as long as the primitive descriptor."""
    return int(dnnl().primitive_desc_query_md(descriptor, Query.query_exec_arg_md, arg))


class _Program:
    """One thread's native objects for a `Primitive`: reorders in, the primitive itself, reorders out."""

    __slots__ = ("operands", "scratch", "scratch_base", "scratch_bytes", "steps")

    def __init__(self, primitive: Primitive) -> None:
        self.operands: list[Owned] = []
        self.scratch: list[tuple[Owned, int]] = []  # memory objects and their offsets in the scratchpad
        self.scratch_base = self.scratch_bytes = 0
        self.steps: list[tuple[Owned, int, object]] = []

        descriptor = primitive.describe()
        memories, results = {}, []
        for arg, layout in (*primitive.inputs.items(), *primitive.outputs.items()):
            wanted = _wanted(descriptor, arg)
            given = wanted if layout is None else layout.describe()
            if dnnl().memory_desc_equal(given, wanted):
                outer = memories[arg] = _memory(wanted)
            else:
                outer = _memory(given)
                inner = memories[arg] = self._reserve(wanted)
                if arg in primitive.inputs:
                    self._add_reorder(given, outer, wanted, inner)
                else:
                    results.append((wanted, inner, given, outer))
            self.operands.append(outer)
        self._add_step(descriptor, memories)
        for result in results:
            self._add_reorder(*result)

    def _reserve(self, layout: int) -> Owned:
        memory = _memory(layout)
        self.scratch.append((memory, self.scratch_bytes))
        self.scratch_bytes += -(-dnnl().memory_desc_get_size(layout) // ALIGNMENT) * ALIGNMENT
        return memory

    def _add_reorder(
        self, source: object, source_memory: Owned, target: object, target_memory: Owned
    ) -> None:
        descriptor = Primitive("reorder", source, target, inputs={}, outputs={}).describe()
        self._add_step(descriptor, {Arg.SRC: source_memory, Arg.DST: target_memory})

    def _add_step(self, descriptor: Owned, memories: dict[Arg, Owned]) -> None:
        scratchpad = _wanted(descriptor, Arg.SCRATCHPAD)
        if dnnl().memory_desc_get_size(scratchpad):
            memories[Arg.SCRATCHPAD] = self._reserve(scratchpad)
        arguments = (ExecArg * len(memories))(*((arg, m._as_parameter_) for arg, m in memories.items()))
        self.steps.append(
            (dnnl().create("primitive", "primitive_create", descriptor), len(memories), arguments)
        )


def _memory(layout: object) -> Owned:
    return dnnl().create("memory", "memory_create", layout, dnnl().engine, None)
