"""Operators that programs define. Most tests run on PyTorch too."""

import copy
import gc
import pickle
import weakref
from collections.abc import Sequence

import pytest
import torch

import eagerflow as ef

both = pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "pytorch"])


def define(T, name, schema, function, mutates_args=(), **options):
    return T.library.custom_op(
        f"tests::{name}", function, mutates_args=mutates_args, schema=schema, **options
    )


@both
def test_an_operator_on_numpy_needs_a_formula_for_its_gradient(T):
    def scale(x, by=2.0, *, shift=0):
        return T.from_numpy(x.numpy() * by + shift)

    op = define(T, "scale", "(Tensor x, float by=2., *, int shift=0) -> Tensor", scale)
    x = T.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        op(x).sum().backward()
    assert op(x, shift=1).tolist() == [3, 3]


@both
def test_lists_pass_through_forward_and_backward(T):
    op = define(
        T,
        "weigh",
        "(Tensor[] xs, float[] by, Tensor? bias, *, int gain=1) -> Tensor[]",
        lambda xs, by, bias, gain=1: [x * each * gain for x, each in zip(xs, by)],
    )

    def setup(ctx, inputs, keyword_only_inputs, output):
        ctx.by, ctx.gain = inputs[1], keyword_only_inputs["gain"]
        ctx.save_for_backward(output[0])

    def backward(ctx, grads):
        assert ctx.saved_tensors[0].tolist() == [20, 20] and ctx.needs_input_grad[0] == [True, False]
        return [grad * by * ctx.gain for grad, by in zip(grads, ctx.by)], None, None

    T.library.register_autograd("tests::weigh", backward, setup_context=setup)
    x = T.ones(2, requires_grad=True)
    first, second = T.ops.tests.weigh((x, T.ones(1)), (2, 3), bias=None, gain=10)
    first.sum().backward()
    assert (x.grad.tolist(), second.tolist()) == ([20, 20], [30])
    assert T.ops.tests.weigh.default([x.detach()], [2.0], None)[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="by"):
        op([x], "heavy", None)


@both
def test_kernels_are_chosen_by_device(T):
    op = define(T, "rows", "(Tensor x) -> (Tensor, int)", lambda x: (x.sum(1), 1), device_types="cpu")
    with pytest.raises(RuntimeError, match="register_fake"):
        op(T.ones(2, 3, device="meta"))
    op.register_fake(lambda x: (x.new_empty(len(x)), 2))
    assert op(T.ones(2, 3))[1] == 1
    rows, which = op(T.ones(2, 3, device="meta"))
    assert (rows.shape, rows.is_meta, which) == ((2,), True, 2)


@both
def test_an_operator_may_write_and_then_has_no_formula(T):
    def fill(out, value):
        out.numpy()[:] = value

    op = define(T, "fill", "(Tensor(a!) out, float value) -> ()", fill, ["out"])
    out = T.zeros(2)
    version = out._version
    assert op(out, 3) is None and out.tolist() == [3, 3] and out._version > version
    with pytest.raises(RuntimeError):
        op.register_autograd(lambda ctx, grad: grad)


def test_a_write_spoils_no_saved_value_and_leaves_no_stale_history():
    op = define(ef, "clear", "(Tensor(a!) out) -> ()", lambda out: out.zero_() is None or None, ["out"])
    x = ef.full((2,), 3.0, requires_grad=True)
    hidden = x + 1
    square = hidden * hidden
    op(hidden)
    assert ef.autograd.grad(square.sum(), x)[0].tolist() == [8, 8]
    with pytest.raises(RuntimeError, match="no autograd formula"):
        hidden.sum().backward()


def test_a_recorded_call_keeps_only_what_it_saved():
    op = define(ef, "twice", "(Tensor x) -> Tensor", lambda x: x * 2)
    op.register_autograd(lambda ctx, grad: grad * 2)
    gc.disable()
    try:
        hidden = ef.ones(2, requires_grad=True) + 1
        alive, result = weakref.ref(hidden), op(hidden)
        del hidden
        assert alive() is None and result.requires_grad
    finally:
        gc.enable()
    assert pickle.loads(pickle.dumps(op)) is op and copy.deepcopy(ef.ops.tests.twice) is ef.ops.tests.twice


@both
def test_autocast_casts_as_registered(T):
    op = define(T, "square", "(Tensor x) -> Tensor", lambda x: x @ x)
    op.register_autocast("cpu", T.float32)
    with T.autocast("cpu"):
        assert op(T.ones(2, 2, dtype=T.bfloat16)).dtype == T.float32


@both
def test_a_library_has_overloads_and_composed_kernels(T):
    library = T.library.Library("tests_library", "DEF")
    library.define("add(Tensor x, Tensor y) -> Tensor")
    library.define("add.number(Tensor x, int[2] y=1) -> Tensor")
    library.impl("add", lambda x, y: x + 2 * y, "CompositeImplicitAutograd")
    T.library.impl(library, "add.number", "CPU")(lambda x, y=(1, 1): x + sum(y))
    x, add = T.ones(1, requires_grad=True), T.ops.tests_library.add
    add(x, x).backward()
    assert (x.grad.item(), add(T.ones(1), 3).item(), add.number(T.ones(1)).item()) == (3, 7, 3)
    with pytest.raises(RuntimeError):
        library.define("add(Tensor x) -> Tensor")
    library._destroy()
    assert not hasattr(T.ops.tests_library, "add")


def test_schemas_are_inferred_as_in_pytorch():
    def schema(T):
        def function(
            x: T.Tensor,
            out: T.Tensor | None,
            rest: Sequence[T.Tensor],
            sizes: list[int] | None = None,
            *,
            mode: str = "a, b",
            dtype: T.dtype = T.float16,
            gain: float = 1.5,
        ) -> tuple[T.Tensor, list[T.Tensor]]: ...

        return T.library.infer_schema(function, mutates_args={"out", "rest"})

    assert schema(ef) == schema(torch)
    op = define(ef, "all_kinds", schema(ef), lambda *args, **kwargs: kwargs, ("out", "rest"))
    assert op(ef.ones(1), None, ()) == {"mode": "a, b", "dtype": ef.float16, "gain": 1.5}
    with pytest.raises(ValueError, match="annotation"):
        ef.library.custom_op("tests::bare", lambda x: x, mutates_args=())


def test_subclasses_see_an_operator():
    class Marked(ef.Tensor): ...

    op = define(ef, "copy", "(Tensor x) -> Tensor", lambda x: ef.tensor(x.tolist()))
    assert type(op(ef.ones(1).as_subclass(Marked))) is Marked


@both
def test_opcheck_finds_a_write_and_a_wrong_fake(T):
    def passes(op):
        checks = "test_schema", "test_faketensor"
        found = T.library.opcheck(op, (T.ones(2),), test_utils=checks, raise_exception=False)
        return [each == "SUCCESS" for each in found.values()]

    honest = define(T, "honest", "(Tensor x) -> Tensor", lambda x: x + 1)
    honest.register_fake(lambda x: x.new_empty(3))
    writing = define(T, "writing", "(Tensor x) -> Tensor", lambda x: x.add_(1).clone())
    writing.register_fake(T.empty_like)
    assert (passes(honest), passes(writing)[0]) == ([True, False], False)
    with pytest.raises(Exception, match="no autograd formula"):
        honest.register_fake(T.empty_like)
        T.library.opcheck(honest, (T.ones(2, requires_grad=True),))


@pytest.mark.parametrize(
    ("name", "backward", "message"),
    [
        ("few", lambda ctx, g: ([g, g], [g]), "each of 4 arguments, got 2"),
        ("many", lambda ctx, g: ([g, g], [g], g, None, g), "each of 4 arguments, got 5"),
        ("shifted", lambda ctx, g: ([g], [g, g], g), "a list of 2"),
    ],
)
def test_gradients_that_do_not_fit_the_arguments_are_refused(name, backward, message):
    schema = "(Tensor[] a, Tensor[] b, Tensor c, int n=1) -> Tensor"
    op = ef.library.custom_op(f"misfit::{name}", lambda a, b, c, n: c * n, mutates_args=(), schema=schema)
    op.register_autograd(backward)
    x = ef.ones((), requires_grad=True)
    with pytest.raises(RuntimeError, match=message):
        op([x, x], [x], x).backward()


def test_a_destroyed_library_takes_its_kernels_back():
    first, second = ef.library.Library("lent", "DEF"), ef.library.Library("lent", "IMPL")
    first.define("f(Tensor x) -> Tensor")
    first.impl("f", lambda x: x + 1, "CompositeExplicitAutograd")
    for key in ("CompositeExplicitAutograd", "CPU"):
        second.impl("f", lambda x: x + 2, key)
    assert ef.ops.lent.f(ef.zeros(())) == 2
    second._destroy()
    assert ef.ops.lent.f(ef.zeros(())) == 1
    first._destroy()
