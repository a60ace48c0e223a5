"""Hooks on nodes, on saved tensors and on groups of gradients. Most tests run on PyTorch too."""

import weakref

import pytest
import torch

import eagerflow as ef
from eagerflow.utils.checkpoint import checkpoint

both = pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "pytorch"])


def leaf(T, *values):
    return T.tensor(values, dtype=T.float64, requires_grad=True)


@both
def test_saved_tensors_can_live_elsewhere_and_be_differentiated_twice(T):
    class Cube(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, None)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return 3 * ctx.saved_tensors[0] ** 2 * grad

    def derivatives(hooks):
        x = leaf(T, 0.5, 2)
        with hooks:
            y = (Cube.apply(x).sin() * x).exp().sum()
        (first,) = T.autograd.grad(y, x, create_graph=True)
        return first.tolist(), T.autograd.grad(first.sum(), x)[0].tolist()

    store = []
    hooks = T.autograd.graph.saved_tensors_hooks(
        lambda x: store.append(x.tolist()) or len(store) - 1, lambda at: T.tensor(store[at], dtype=T.float64)
    )
    assert derivatives(hooks) == derivatives(T.enable_grad()) == derivatives(T.autograd.graph.save_on_cpu())
    assert len(store) == 5


def test_packing_frees_the_tensor_and_survives_writes_and_checkpoints():
    x = leaf(ef, 1, 2)
    with ef.autograd.graph.saved_tensors_hooks(lambda x: x.float(), lambda x: x.double()):
        hidden = x + 1
        memory, square = weakref.ref(hidden._ef_memory), hidden.square()
    del hidden
    assert memory() is None
    with ef.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), lambda x: x):
        hidden = x * 1
        total = square + hidden.square() + checkpoint(lambda x: x * x * x, x)
        hidden.mul_(hidden)
    (total + hidden).sum().backward()
    assert x.grad.tolist() == [4 + 2 + 3 + 2, 6 + 4 + 12 + 4]


@both
def test_hooks_can_be_forbidden_and_must_give_tensors(T):
    graph = T.autograd.graph
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="not here"):
        graph.save_on_cpu().__enter__()
    with graph.saved_tensors_hooks(lambda x: 1, lambda x: x):
        y = leaf(T, 1).exp()
    with pytest.raises(TypeError, match="Tensor"):
        y.backward()


@both
def test_a_nodes_hooks_see_and_replace_gradients(T):
    x, seen = leaf(T, 3), []
    y = x * x
    y.grad_fn.register_prehook(lambda outputs: (outputs[0] * 2,))
    y.grad_fn.register_hook(lambda inputs, outputs: seen.append([each.item() for each in inputs + outputs]))
    handle = y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0], inputs[1] * 10))
    accumulate = y.grad_fn.next_functions[0][0]
    accumulate.register_hook(lambda inputs, outputs: seen.append(x.grad.item()))
    y.backward(retain_graph=True)
    handle.remove()
    assert seen == [[6, 6, 2], 66] and T.autograd.grad(y, x)[0].item() == 12
    y.grad_fn.metadata["mine"] = 1
    assert isinstance(y.grad_fn, T.autograd.graph.Node) and y.grad_fn.metadata["mine"] == 1


@both
def test_a_function_with_two_outputs_is_one_node_to_its_hooks(T):
    class Pair(T.autograd.Function):
        forward = staticmethod(lambda ctx, x: (x * 2, x * 3))
        backward = staticmethod(lambda ctx, first, second: first * 2 + second * 3)

    x, seen = leaf(T, 1), []
    first, second = Pair.apply(x)
    first.grad_fn.register_hook(lambda inputs, outputs: seen.extend(inputs + outputs))
    (first + second * 5).backward()
    assert [each.item() for each in seen] == [17, 1, 5]


@both
def test_an_edge_stands_for_the_value_that_a_tensor_had(T):
    x = leaf(T, 3)
    hidden = x + 1
    edge = T.autograd.graph.get_gradient_edge(hidden)
    y = hidden.mul_(2) * 5
    assert T.autograd.grad(y, edge, retain_graph=True)[0].item() == 10
    output = T.autograd.graph.get_gradient_edge(y)
    T.autograd.backward([output], [T.ones_like(y)], inputs=[T.autograd.graph.get_gradient_edge(x)])
    assert x.grad.item() == 10


@both
def test_a_group_hook_runs_once_with_what_each_pass_computes(T):
    a, b, seen, first = leaf(T, 2), leaf(T, 3), [], []
    c, d = a * b, a + b
    note = lambda grads: seen.append([each is not None and each.item() for each in grads])  # noqa: E731
    handle = T.autograd.graph.register_multi_grad_hook((a, b, c, d), note)
    T.autograd.graph.register_multi_grad_hook((a, c), lambda grad: first.append(grad.item()), mode="any")
    c.sum().backward(retain_graph=True)
    c.sum().backward(inputs=(a,), retain_graph=True)
    handle.remove()
    c.sum().backward()
    assert seen == [[3, 2, 1, False], [3, False, 1, False]] and first == [1, 1, 1]


SHOWN = """
    2*b b*2 a*b 2+b b-2 2-b a-b b/2 b**2 2**b a**b b.sum() b.sum(0) b.mean() b.mean(0) a@b v@v a@v
    b[0] b[:,0] b[:1] b[i] b[b>0] b.clone() b.double() T.cat([a,b]) b.softmax(0) b.max() b.max(0)[0] b.norm()
    b.std() b.clamp(0,1) T.where(b>0,a,b) F.mse_loss(a,b) F.binary_cross_entropy_with_logits(b,a.detach())
    F.nll_loss(b,i) F.conv2d(m,m) F.max_pool2d(m,2) F.layer_norm(b,(3,)) F.embedding(i,b) b.topk(1)[0]
    b.tril() b.reshape(-1)
"""


def with_operands(T):
    shapes = {"a": (3, 3), "b": (3, 3), "v": (3,), "m": (1, 1, 4, 4)}
    leaves = {name: T.ones(shape, requires_grad=True) for name, shape in shapes.items()}
    return {"T": T, "F": T.nn.functional, "i": T.arange(3), **leaves}


@pytest.mark.parametrize("expression", SHOWN.split())
def test_a_node_has_pytorchs_name_and_order_of_edges(expression):
    def shown(T):
        names = with_operands(T)
        node, by_id = eval(expression, names).grad_fn, {id(each): name for name, each in names.items()}  # noqa: S307
        return repr(node).split()[0], [edge and by_id[id(edge.variable)] for edge, _ in node.next_functions]

    assert shown(ef) == shown(torch)


@both
def test_a_walk_from_a_loss_meets_the_bias_first(T):
    layer = T.nn.Linear(2, 2)
    loss = T.nn.functional.mse_loss(layer(T.ones(1, 2)), T.ones(1, 2))
    product = loss.grad_fn.next_functions[0][0]
    assert product.name() == "AddmmBackward0" and product.next_functions[0][0].variable is layer.bias


@both
def test_a_hook_gets_gradients_in_the_order_of_the_edges(T):
    x = leaf(T, 3)
    y = 2 * x
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] * 10, inputs[1]))
    assert T.autograd.grad(y, x)[0].item() == 20
