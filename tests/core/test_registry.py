"""The registry against the backends, the op table, and what its ops really do."""

import importlib
import pkgutil
from collections import Counter

import pytest

import eagerflow as ef
from eagerflow._core.dispatch.backends import BACKENDS, ROUTINES
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.registry import OPS, Kind
from eagerflow._core.dispatch.writes import WriteOp
from eagerflow._core.loader import WHY_UNCOMPILED
from eagerflow._core.mode import Interpreter, switched
from tests import op_table
from tests.cuda.conftest import double  # noqa: F401
from tests.ops import test_op_table as table

for _package in ("eagerflow._ops", "eagerflow._backends"):  # some load on first use
    for _module in pkgutil.walk_packages(importlib.import_module(_package).__path__, f"{_package}."):
        if not _module.name.endswith(".libkernels"):
            importlib.import_module(_module.name)

# Taken before any test runs, since some declare ops of their own.
DECLARED = list(OPS)
KERNEL_OPS = [op for op in DECLARED if isinstance(op, KernelOp)]


def planned_on(*device_types):
    return {name for each in BACKENDS if each.device_type in device_types for name in each.planners}


ONLY_ON_CUDA = {op.name for op in KERNEL_OPS if op.kernel_name in planned_on("cuda") - planned_on("cpu")}


def test_no_two_ops_have_one_name():
    names = Counter([*(op.name for op in DECLARED), *ROUTINES])
    assert [name for name, count in names.items() if count > 1] == []


def test_every_kernel_is_bound_to_an_op():
    asked_for = {op.kernel_name for op in KERNEL_OPS} | {op.name for op in KERNEL_OPS if op.unrounded}
    assert {"reference", "native", "onednn", "cuda", "cudnn", "meta"} <= {each.name for each in BACKENDS}
    stray = [
        (each.name, name) for each in BACKENDS for name in each.planners.keys() - asked_for - {*ROUTINES}
    ]
    assert stray == []


def test_every_op_and_routine_has_something_to_run():
    needed = {op.kernel_name for op in KERNEL_OPS if op.composed is None} | {*ROUTINES}
    [reference] = [each for each in BACKENDS if each.name == "reference"]
    assert needed - reference.planners.keys() == set()


@pytest.mark.skipif(WHY_UNCOMPILED is not None, reason="only the compiled core has read-only fields")
def test_facts_are_read_only():
    facts = """
        name kind inplace autocast on_complex moves kernel_name unrounded wide_gradients compares from_host
        long_sum multiply_adds prepare outputs differentiable writes declaration composed rules
    """
    for fact in facts.split():
        with pytest.raises(AttributeError, match="not writable"):
            setattr(KERNEL_OPS[0], fact, getattr(KERNEL_OPS[0], fact))


def tensors_in(values):
    values = values if isinstance(values, (tuple, list)) else [values]
    return [each for each in values if isinstance(each, ef.Tensor)]


class Sampler(Interpreter):
    """Keeps, for each op, a copy of the arguments of its first call on more than a few elements."""

    rank = 100

    def __init__(self):
        self.calls, self.settled = {}, set()

    def process(self, call):
        name = call.op.name
        if name not in self.settled and not (isinstance(call.op, WriteOp) and name in self.calls):
            with ef.no_grad():
                copies = [each.clone() if isinstance(each, ef.Tensor) else each for each in call.arguments]
            self.calls[name] = copies[isinstance(call.op, WriteOp) :]
            if not isinstance(call.op, WriteOp) and max(map(ef.numel, tensors_in(copies)), default=9) > 3:
                self.settled.add(name)
        return call.proceed()


def sample(rows):
    sampler = Sampler()
    with switched(sampler=sampler):
        for row in rows:
            dtype = row.dtypes[0]
            for inputs in row.samples:
                table.run(ef, row, inputs, dtype, row.order if dtype in op_table.FLOATS else 0)
    return sampler.calls


@pytest.fixture(scope="module")
def calls():
    return sample(table.ROWS.values())


def test_a_row_of_the_table_reaches_every_op(calls):
    assert {op.name for op in DECLARED} - calls.keys() - ONLY_ON_CUDA == set()


@pytest.mark.usefixtures("double")
def test_a_row_reaches_every_op_that_only_cuda_runs():
    def on_cuda(row):
        def function(T, *inputs):
            return [each.cpu() for each in row.function(T, *(each.cuda() for each in inputs))]

        return op_table.Row(row.name, function, row.samples[:1], order=1)

    assert ONLY_ON_CUDA - sample([on_cuda(table.ROWS["rnn.lstm"])]).keys() == set()


def of_kind(kind, ops=DECLARED):
    chosen = [op for op in ops if op.kind is kind]
    return pytest.mark.parametrize("op", chosen, ids=[op.name for op in chosen])


def result_of(op, arguments):
    return tensors_in(bind(op, list(arguments)))[0]


@of_kind(Kind.POINTWISE)
def test_a_pointwise_op_commutes_with_reordering(op, calls):
    expected = result_of(op, calls[op.name])

    def reordered(value):
        return value.expand(expected.shape).flatten().flip(0) if tensors_in(value) and value.ndim else value

    found = result_of(op, map(reordered, calls[op.name]))
    ef.testing.assert_close(found, reordered(expected), equal_nan=True)


@of_kind(Kind.LINEAR, KERNEL_OPS)
def test_a_linear_op_is_linear_in_each_tensor_with_a_gradient(op, calls):
    arguments, generator = calls[op.name], ef.Generator().manual_seed(0)
    served = [at for names, _, _ in op.rules for name in names for at in op.positions(name, len(arguments))]
    for at in served or [0]:  # a composition has no rules
        if not isinstance(given := arguments[at], ef.Tensor):
            given = ef.tensor(1.0)
        first, second = (ef.randint(-4, 5, given.shape, generator=generator).to(given.dtype) for _ in "12")
        mixed, *parts = (
            result_of(op, [*arguments[:at], each, *arguments[at + 1 :]])
            for each in (2 * first - 3 * second, first, second)
        )
        ef.testing.assert_close(mixed, 2 * parts[0] - 3 * parts[1], rtol=1e-3, atol=1e-3)


@of_kind(Kind.REDUCTION)
def test_a_reduction_only_drops_dimensions(op, calls):
    sizes = iter(calls[op.name][0].shape)
    assert all(size in sizes for size in result_of(op, calls[op.name]).shape if size != 1)


@of_kind(Kind.VIEW)
def test_a_view_lies_on_its_input(op, calls):
    assert result_of(op, calls[op.name])._ef_memory.storage is calls[op.name][0]._ef_memory.storage


@of_kind(Kind.CREATION)
def test_a_creation_reads_no_tensor(op, calls):
    assert tensors_in(calls[op.name]) == []


def test_the_ops_that_take_a_seed_are_the_random_ones():
    seeded = [op for op in KERNEL_OPS if "seed" in op.parameters]
    assert seeded == [op for op in KERNEL_OPS if op.kind is Kind.RANDOM]
