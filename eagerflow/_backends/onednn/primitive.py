"""One way to describe and run any oneDNN primitive.

A `Primitive` is a description, which plans share between threads. Each thread builds its own
native objects from it when it first runs it. A planner of softmax over a matrix's rows would say:

    rows = plain(input.shape)
    softmax = Primitive(
        "softmax_forward", Prop.forward_inference, Alg.softmax_accurate, rows, rows, 1,
        inputs={Arg.SRC: rows}, outputs={Arg.DST: rows},
    )
    return Kernel(softmax, {"input": input.row_major()}) if softmax.is_optimized() else None
"""

from __future__ import annotations

from collections.abc import Mapping
from ctypes import byref, c_char_p
from typing import Any

from eagerflow._core.memory.derived import Held
from eagerflow._core.memory.headroom import claim
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size

from .api import Arg, DataType, Dims, ExecArg, Query
from .handle import ALIGNMENT, allocate_bytes, current
from .library import Owned, Unsupported, check, dnnl
from .memory import OPAQUE, Layout, format_of

Operands = Mapping[Arg, Layout | None]

_CODE_BYTES, _CODE_BYTES_A_TAP, _MOST_TAPS = 4 << 20, 7 << 19, 128  # measured with AVX-512, and rounded up


class Primitive:
    """A primitive of `kind`, called with one array for each of `inputs`, then of `outputs`.

    `parameters` are those of `dnnl_<kind>_primitive_desc_create` between the engine and the
    attributes: a `Layout` for a memory descriptor, a tuple for dims, None for NULL, and the forward
    `Primitive` for a hint.

    `inputs` and `outputs` say how the caller's arrays lie, which must be regular; an operand whose
    layout is None is absent, and its array ignored. Where the primitive wants another format, the data
    is reordered through the scratchpad, or, for an input that comes as a `Held`, cached with its storage.
    Only an array's address is read, so its shape may differ from its layout's by a reshape.

    With `scaled_dims`, the input `ATTR_SCALES` has a factor for each index of that many leading
    dimensions of the weights.
    """

    __slots__ = ("inputs", "kind", "outputs", "parameters", "scaled_dims")

    def __init__(
        self, kind: str, *parameters: object, inputs: Operands, outputs: Operands, scaled_dims: int = 0
    ) -> None:
        self.kind, self.parameters, self.inputs, self.outputs = kind, parameters, inputs, outputs
        self.scaled_dims = scaled_dims

    def retyped(self, dtype: DataType, but: Layout | None = None) -> Primitive:
        """The same primitive with every operand in another data type, but for one layout object."""

        def convert(each: Any) -> Any:
            if isinstance(each, Primitive):
                return each.retyped(dtype)
            kept = not isinstance(each, Layout) or each is OPAQUE or each is but
            return each if kept else each._replace(dtype=dtype)

        inputs, outputs = ({arg: convert(side[arg]) for arg in side} for side in (self.inputs, self.outputs))
        return Primitive(self.kind, *map(convert, self.parameters), inputs=inputs, outputs=outputs)

    def describe(self) -> Owned:
        """A new primitive descriptor. Raises `Unsupported` if oneDNN has no implementation."""
        library = dnnl()
        arguments = [_marshal(parameter) for parameter in self.parameters]
        if self.kind == "reorder":
            arguments = [arguments[0], library.engine, arguments[1], library.engine]
        else:
            arguments.insert(0, library.engine)
        constructor = f"{self.kind}_primitive_desc_create"
        attributes: object = library.attributes
        if self.scaled_dims:
            attributes = library.create("primitive_attr", "primitive_attr_clone", attributes)
            mask = (1 << self.scaled_dims) - 1
            check(library.primitive_attr_set_scales_mask(attributes, Arg.WEIGHTS, mask), "set_scales_mask")
        with claim(self.kind, 0):
            return library.create("primitive_desc", constructor, *arguments, attributes)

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

    def __call__(self, *arrays: Any) -> None:
        library, handle, threads = dnnl(), current(), team_size()
        # PyTorch may share this OpenMP runtime, so its setting is neither trusted nor left changed.
        previous = library.omp_get_max_threads()
        if previous != threads:
            library.omp_set_num_threads(threads)
        try:
            key = (self, threads)
            program = handle.cache.get(key)
            if program is None:
                with claim(self.kind, _code_bytes(self.kind, self.parameters)):
                    program = _Program(self, arrays)
                handle.remember(key, program)
            else:
                handle.hits += 1
                handle.cache.move_to_end(key)

            if program.packers:
                arrays = program.packed(arrays)
            bind = library.memory_set_data_handle
            for memory, position in program.operands:
                bind(memory, address(arrays[position]))
            _owner, base = handle.scratch(program.scratch_bytes)
            if base != program.scratch_base:
                program.scratch_base = None
                for memory, offset in program.scratch:
                    bind(memory, base + offset)
                program.scratch_base = base
            for primitive, count, arguments in program.steps:
                if status := library.primitive_execute(primitive, handle.stream, count, arguments):
                    check(status, self.kind)
        finally:
            if previous != threads:
                library.omp_set_num_threads(previous)


def _code_bytes(kind: str, parameters: tuple[Any, ...]) -> int:
    """The most that generating a primitive maps. oneDNN crashes where it cannot.

    A convolution has several kernels for each number of taps that an edge can cut off its window's width.
    """
    if kind not in ("convolution_forward", "convolution_backward_data"):
        return _CODE_BYTES
    weight = [each for each in parameters if isinstance(each, Layout)][1]
    return _CODE_BYTES + _CODE_BYTES_A_TAP * min(weight.shape[-1], _MOST_TAPS)


def reorder(source: object, target: object) -> Primitive:
    """A copy between two layouts or memory descriptors."""
    return Primitive("reorder", source, target, inputs={Arg.SRC: OPAQUE}, outputs={Arg.DST: OPAQUE})


def _marshal(parameter: object) -> object:
    if isinstance(parameter, Layout | Primitive):
        return parameter.describe()
    return Dims(*parameter) if isinstance(parameter, tuple) else parameter


def _wanted(descriptor: Owned, arg: Arg) -> int:
    """The memory descriptor of an operand. It lives as long as the primitive descriptor."""
    return int(dnnl().primitive_desc_query_md(descriptor, Query.query_exec_arg_md, arg))


def _memory(descriptor: object) -> Owned:
    return dnnl().create("memory", "memory_create", descriptor, dnnl().engine, None)


class _Packer:
    """Brings a held weight into a primitive's format. Primitives that want the same one share the result."""

    __slots__ = ("form", "nbytes", "reorder")

    def __init__(self, given: Layout, wanted: int) -> None:
        self.form = given, format_of(wanted) or object()
        self.nbytes = dnnl().memory_desc_get_size(wanted)
        self.reorder = reorder(given, dnnl().create("memory_desc", "memory_desc_clone", wanted))

    def __call__(self, array: Array) -> Array:
        packed = allocate_bytes(self.nbytes)
        self.reorder(array, packed)
        return packed


class _Program:
    """One thread's native objects for a `Primitive`: reorders in, the primitive itself, reorders out."""

    __slots__ = ("operands", "packers", "scratch", "scratch_base", "scratch_bytes", "steps")

    def __init__(self, primitive: Primitive, arrays: tuple[Any, ...]) -> None:
        self.operands: list[tuple[Owned, int]] = []  # memory objects and their arrays' positions
        self.packers: dict[int, _Packer | None] = {}  # by position, for each held input
        self.scratch: list[tuple[Owned, int]] = []  # memory objects and their offsets in the scratchpad
        self.scratch_base: int | None = None
        self.scratch_bytes = 0
        self.steps: list[tuple[Owned, int, object]] = []

        descriptor = primitive.describe()
        memories: dict[int, Owned] = {}
        results: list[tuple[Owned, dict[int, Owned]]] = []
        operands = zip((*primitive.inputs.items(), *primitive.outputs.items()), arrays, strict=True)
        for position, ((arg, layout), array) in enumerate(operands):
            if layout is None:
                continue
            if arg is Arg.ATTR_SCALES:
                scales = memories[arg | Arg.WEIGHTS] = _memory(layout.describe())
                self.operands.append((scales, position))
                continue
            wanted = _wanted(descriptor, arg)
            given = wanted if layout is OPAQUE else layout.describe()
            same = dnnl().memory_desc_equal(given, wanted)
            if isinstance(array, Held):
                self.packers[position] = None if same else _Packer(layout, wanted)
            if same or position in self.packers:
                outer = memories[arg] = _memory(wanted)
            else:
                outer = _memory(given)
                inner = memories[arg] = self._reserve(wanted)
                if arg in primitive.inputs:
                    self._add_step(reorder(given, wanted).describe(), {Arg.SRC: outer, Arg.DST: inner})
                else:
                    results.append((reorder(wanted, given).describe(), {Arg.SRC: inner, Arg.DST: outer}))
            self.operands.append((outer, position))
        for step in ((descriptor, memories), *results):
            self._add_step(*step)

    def packed(self, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arrays with each `Held` in the primitive's format."""
        result = list(arrays)
        for position, packer in self.packers.items():
            held = arrays[position]
            result[position] = held.array if packer is None else held.derive(packer.form, packer)
        return tuple(result)

    def _reserve(self, descriptor: int) -> Owned:
        memory = _memory(descriptor)
        self.scratch.append((memory, self.scratch_bytes))
        self.scratch_bytes += dnnl().memory_desc_get_size(descriptor)
        self.scratch_bytes += -self.scratch_bytes % ALIGNMENT
        return memory

    def _add_step(self, descriptor: Owned, memories: dict[Any, Owned]) -> None:
        scratchpad = _wanted(descriptor, Arg.SCRATCHPAD)
        if dnnl().memory_desc_get_size(scratchpad):
            memories[Arg.SCRATCHPAD] = self._reserve(scratchpad)
        pairs = [ExecArg(arg, memory._as_parameter_) for arg, memory in memories.items()]
        arguments = (ExecArg * len(pairs))(*pairs)
        primitive = dnnl().create("primitive", "primitive_create", descriptor)
        self.steps.append((primitive, len(memories), arguments))
