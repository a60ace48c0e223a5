"""Ops with several differentiable outputs, against PyTorch. Losses square them, so signs do not matter."""

import gc
import itertools
import weakref

import numpy as np
import pytest
import torch
import torch.utils.checkpoint

import eagerflow as ef
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.entry import CALLS_BEFORE_A_TRACE
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.registry import Kind


def fixed(T, shape, seed=0):
    return T.tensor(np.random.default_rng(seed).uniform(-1, 1, tuple(shape)), dtype=T.float32)


def layer_of(T, kind):
    layer = getattr(T.nn, kind)(3, 5)
    for seed, parameter in enumerate(layer.parameters(), 1):
        parameter.data = fixed(T, parameter.shape, seed)
    return layer


def lstm(T, x):
    output, state = layer_of(T, "LSTM")(x.view(2, 2, 3))
    return output, *state


def lstm_cell(T, x):
    state = layer_of(T, "LSTMCell")(x)
    return state if T is ef else [each.clone() for each in state]  # on a CPU, PyTorch's h follows from its c


SUBJECTS = {
    "qr": lambda T, x: T.linalg.qr(x),
    "qr_wide": lambda T, x: T.linalg.qr(x.mT),
    "eigh": lambda T, x: T.linalg.eigh(x.mT @ x),
    "svd": lambda T, x: T.linalg.svd(x, False),
    "lstm": lstm,
    "gru": lambda T, x: layer_of(T, "GRU")(x.view(2, 2, 3)),
    "lstm_cell": lstm_cell,
}
every_subject = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)


def leaf(T):
    return fixed(T, (4, 3), 7).requires_grad_()


def loss(T, outputs):
    return sum((each.square() * fixed(T, each.shape, seed)).sum() for seed, each in enumerate(outputs))


def agree(program):
    """`program(T, x)` gives tensors, cold and by shortcuts."""
    expected = program(torch, leaf(torch))
    for _ in range(CALLS_BEFORE_A_TRACE + 2):
        for ours, theirs in zip(program(ef, leaf(ef)), expected, strict=True):
            np.testing.assert_allclose(ours.detach(), theirs.detach(), rtol=1e-3, atol=2e-4)


def subsets(subject):
    count = len(subject(ef, leaf(ef)))
    return [each for size in range(count) for each in itertools.combinations(range(count), size + 1)]


@every_subject
def test_any_outputs_may_go_unused_to_the_third_order(subject):
    for used in subsets(subject):

        def program(T, x, used=used):
            found, gradients = [each for at, each in enumerate(subject(T, x)) if at in used], []
            for _ in range(3):
                found = T.autograd.grad(loss(T, found), x, create_graph=True)
                gradients.append(found[0] / found[0].abs().max().detach())
            return gradients

        agree(program)


@every_subject
def test_outputs_as_roots_and_as_targets(subject):
    def program(T, x):
        outputs = subject(T, x)
        found = T.autograd.grad(loss(T, outputs), [*outputs, x], retain_graph=True)
        [last] = T.autograd.grad(loss(T, outputs), outputs[-1], retain_graph=True)
        T.autograd.backward([*outputs, outputs[0]], [each.detach() for each in (*outputs, outputs[0])])
        return *(each * output for each, output in zip(found, outputs)), found[-1], last * outputs[-1], x.grad

    agree(program)


@every_subject
def test_an_output_does_not_depend_on_its_sibling(subject):
    first, second, *_ = subject(ef, leaf(ef))
    assert ef.autograd.grad(first.sum(), second, allow_unused=True) == (None,)


@every_subject
@pytest.mark.parametrize("at", [0, -1])
def test_a_hook_and_retain_grad_see_one_output(subject, at):
    def program(T, x):
        outputs, seen = subject(T, x), []
        outputs[at].register_hook(lambda grad: seen.append(grad) or grad * 3)
        outputs[~at].retain_grad()
        (loss(T, outputs) + loss(T, outputs[::-1])).backward()
        return *(each * outputs[at] for each in seen), outputs[~at].grad * outputs[~at], x.grad

    agree(program)


@pytest.mark.parametrize("name", ["qr", "eigh"])
def test_hooks_of_the_node_see_all_its_outputs(name):
    def program(T, x):
        first, second = SUBJECTS[name](T, x)
        first.grad_fn.register_prehook(lambda grads: (grads[0] * 2, grads[1] * 5))
        second.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] * len(outputs), *inputs[1:]))
        return T.autograd.grad(loss(T, (first, second)), x)

    agree(program)


@pytest.mark.parametrize(
    "hook",
    [
        lambda grads: (None, grads[1][:1], None),
        lambda grads: (None, grads[1].double(), None),
        lambda grads: (None, 1.0, None),
        lambda grads: (grads[1], None, None),
    ],
)
def test_a_prehook_cannot_hand_a_kernel_another_kind_of_gradient(hook):
    h, _ = lstm_cell(ef, leaf(ef))
    h.grad_fn.register_prehook(hook)
    with pytest.raises(RuntimeError, match="changed a gradient"):
        h.sum().backward()


@every_subject
def test_the_hook_of_an_unused_output_is_not_called(subject):
    x = leaf(ef)
    first, second, *_ = subject(ef, x)
    second.register_hook(pytest.fail)
    second.retain_grad()
    first.square().sum().backward()
    assert second.grad is None
    assert x.grad is not None


WRITES = {
    "whole": lambda each: each.mul_(3),
    "nonlinear": lambda each: each.sin_(),
    "row": lambda each: each[-1].mul_(2),
    "constant": lambda each: each[0].zero_(),
    "index": lambda each: each.__setitem__([0], 0.0),
}


@every_subject
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_one_output_leaves_the_others_and_the_tape_alone(subject, write):
    for at in (0, -1):

        def program(T, x, at=at):
            outputs = list(subject(T, x))
            if T is torch:  # which refuses writes to saved values
                outputs = [each.clone() for each in outputs]
            write(outputs[at])
            [first] = T.autograd.grad(loss(T, outputs), x, create_graph=True)
            return *(each.abs() for each in outputs), first, *T.autograd.grad(loss(T, [first]), x)

        agree(program)


@every_subject
def test_an_unrecorded_write_does_not_reach_the_tape(subject):
    def program(T, x):
        outputs = subject(T, x)
        total = loss(T, outputs)
        for each in outputs if T is ef else ():
            each.detach().fill_(9)
        return T.autograd.grad(total, x)

    agree(program)


@every_subject
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed(subject, reentrant):
    for used in subsets(subject):

        def program(T, x, used=used):
            run = T.utils.checkpoint.checkpoint
            outputs = run(lambda x: tuple(subject(T, x.sin())), x, use_reentrant=reentrant)
            total = loss(T, [outputs[at] for at in used])
            if reentrant:
                total.backward()
                return [x.grad]
            [first] = T.autograd.grad(total, x, create_graph=True)
            return first, *T.autograd.grad(loss(T, [first]), x)

        agree(program)


@every_subject
def test_backward_through_one_output_frees_the_call(subject):
    first, second, *_ = subject(ef, leaf(ef))
    first.sum().backward(retain_graph=True)
    second.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        first.sum().backward()


@every_subject
def test_the_tape_has_no_cycle(subject):
    x = leaf(ef)
    gc.disable()
    try:
        outputs = subject(ef, x)
        memories = [weakref.ref(each._ef_memory.storage) for each in outputs]
        ef.autograd.grad(loss(ef, outputs), x, create_graph=True)
        del outputs
        assert [each() for each in memories] == [None] * len(memories)
    finally:
        gc.enable()


@every_subject
def test_outputs_are_no_views_and_need_no_gradient_unless_an_input_does(subject):
    for each in subject(ef, leaf(ef)):
        assert each.requires_grad
        assert each._base is None
    with ef.no_grad():
        assert not any(each.requires_grad for each in subject(ef, leaf(ef)))


def test_a_factorization_is_one_node_and_one_kernel():
    with ef.profiler.profile() as profiler:
        q, r = ef.linalg.qr(x := leaf(ef))
    assert [event.name for event in profiler.events() if event.name != "copy"] == ["qr"]
    assert q.grad_fn.name() == r.grad_fn.name() == "QrBackward0"
    assert q.grad_fn.next_functions[0][0].variable is x


def test_outputs_that_are_not_differentiable():
    x = leaf(ef)[:3]
    sign, logarithm = ef.linalg.slogdet(x)
    assert (sign.requires_grad, logarithm.requires_grad) == (False, True)
    packed, pivots = ef.linalg.lu_factor(x)
    expected = ef.autograd.grad(loss(ef, [packed]), x, retain_graph=True)
    pivots.fill_(1)
    ef.testing.assert_close(ef.autograd.grad(loss(ef, [packed]), x), expected)


def test_anomaly_detection_names_the_call():
    x = ef.eye(3).requires_grad_()
    with ef.autograd.detect_anomaly():
        _, vectors = ef.linalg.eigh(x)
        with pytest.raises(RuntimeError, match=r"(?s)EighBackward0' returned nan.*linalg\.eigh\(x\)"):
            (vectors * fixed(ef, (3, 3))).sum().backward()


@pytest.mark.parametrize("fact", [{"wide_gradients": True}, {"on_complex": OnComplex.HOLOMORPHIC}])
def test_facts_that_wrap_a_single_gradient_are_refused(fact):
    with pytest.raises(ValueError, match="one differentiable output"):
        op(ef.InPlace.NONE, Kind.OPAQUE, outputs="ab", differentiable="ab", **fact)(lambda: None)
