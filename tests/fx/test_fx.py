"""Tracing, editing and running graphs, against PyTorch's `fx`."""

import copy
import io
import math
import operator
import pickle
import threading

import pytest
import torch
import torch.fx

import eagerflow as ef
from eagerflow import fx, nn
from eagerflow.fx._symbolic_trace import is_fx_tracing
from eagerflow.fx.experimental import optimization
from eagerflow.fx.passes.shape_prop import ShapeProp


def flipped_if_negative(x):
    return -x if x.sum() < 0 else x


for library in (fx, torch.fx):
    library.wrap("flipped_if_negative")


def model_in(T):
    class Model(T.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = T.nn.Linear(4, 4)
            self.stack = T.nn.Sequential(T.nn.ReLU(), T.nn.Linear(4, 4))
            self.shift = T.nn.Parameter(T.ones(4))
            self.register_buffer("scale", T.full((4,), 2.0))
            self.plain = T.arange(4.0)

        def forward(self, x, input=3, *args, power=2, **options):
            y = self.stack(self.linear(x + self.shift).clamp(min=0.0, max=math.inf)) * self.scale
            y += self.plain * y + T.ones(4)
            rows, columns = y.shape
            z = T.cat([y, -y], dim=1)[..., 1:columns, None].to(T.float64) / math.sqrt(rows)
            z = flipped_if_negative(T.nn.functional.gelu(z)) ** power + T.linalg.norm(z) + T.sum(z)
            T._assert(rows > 1, "one row")
            return {"z": z, "rest": (self.stack[1](y).T * input, args[0], options["key"])}

    return Model()


def small():
    return nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 2))


def test_nodes_and_results_are_pytorchs():
    ours, theirs = model_in(ef), model_in(torch)
    ours.load_state_dict({key: ef.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    ours, theirs = fx.symbolic_trace(ours), torch.fx.symbolic_trace(theirs)
    mine, expected = (
        sorted((n.op, n.name, [each.name for each in n.all_input_nodes]) for n in gm.graph.nodes)
        for gm in (ours, theirs)
    )
    assert mine == expected
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    result = ours(ef.tensor(x.numpy()), 2, "first", power=3, key="second")
    eager = model_in(torch)
    eager.load_state_dict(theirs.state_dict(), strict=False)
    wanted = eager(x, 2, "first", power=3, key="second")
    assert result["z"].detach().numpy() == pytest.approx(wanted["z"].detach().numpy(), rel=1e-5)
    assert result["rest"][1:] == ("first", "second")
    with pytest.raises(AssertionError, match="one row"):
        ours(ef.ones(1, 4), 2, "first", key="second")
    assert [n.name for n in fx.symbolic_trace(ours).graph.find_nodes(op="call_function")] == [
        n.name for n in ours.graph.find_nodes(op="call_function")
    ]


def test_the_printed_graph_and_code_are_pytorchs():
    def traced(T):
        def function(x, y=2.0):
            return T.topk(T.sum(x + y, dim=-1).relu(), 3)

        return T.fx.symbolic_trace(function)

    ours, theirs = traced(ef), traced(torch)
    assert str(ours.graph) == str(theirs.graph)
    assert ours.code.split()[5:] == theirs.code.split()[7:]


def test_editing_and_recompiling(capsys):
    gm = fx.symbolic_trace(lambda x, y: ef.add(x, y).neg())
    x, y, add, neg, _ = gm.graph.nodes
    add.target = ef.mul
    with gm.graph.inserting_after(add):
        relu = gm.graph.call_function(ef.relu, (add,))
    assert add.replace_all_uses_with(relu, lambda user: user is not relu) == [neg]
    assert (list(add.users), relu.prev, relu.next) == ([relu], add, neg)
    with pytest.raises(RuntimeError, match="still used"):
        gm.graph.erase_node(relu)
    with pytest.raises(TypeError, match="cannot change"):
        relu.kwargs["out"] = x
    gm.graph.lint()
    gm.recompile()
    assert gm(ef.tensor([2.0, -2.0]), ef.tensor(3.0)).tolist() == [-6, 0]
    gm.graph.print_tabular()
    assert "call_method    neg" in capsys.readouterr().out
    y.prepend(neg)
    with pytest.raises(RuntimeError, match="before it has been defined"):
        gm.graph.lint()


def test_dead_code_goes_but_writes_stay():
    def function(x):
        x.exp().sin()
        x[1:].add_(1)
        x[0] = 5
        ef.nn.functional.relu(x, inplace=True)
        return (-2) ** x

    gm = fx.symbolic_trace(function)
    assert gm.graph.eliminate_dead_code() and not gm.graph.eliminate_dead_code()
    gm.recompile()
    assert "exp" not in gm.code
    assert gm(ef.tensor([0.0, 1.0, -4.0])).tolist() == [-32, 4, 1]


@pytest.mark.parametrize("name", ["a b", "x); 1 / 0; (", "lambda", "ﬁ", "0", "'\"\n", "torch", "self", "é"])
def test_names_stay_text(name):
    graph = fx.Graph()
    x = graph.placeholder(name)
    y = graph.call_function(ef.neg, (graph.call_module(name, (x,)),))
    y.name = name
    graph.output({name: graph.call_function(dict, kwargs={name: y})})
    gm = fx.GraphModule({name: nn.ReLU()}, graph)
    assert gm(ef.tensor(2.0)) == {name: {name: -2}}


def test_copies_are_independent_and_long_graphs_pickle():
    gm, x = fx.symbolic_trace(nn.Sequential(small(), *[nn.Identity()] * 1500)), ef.randn(2, 3)
    ef.save(gm, saved := io.BytesIO())
    saved.seek(0)
    for other in (copy.deepcopy(gm), pickle.loads(pickle.dumps(gm)), ef.load(saved, weights_only=False)):
        assert ef.equal(other(x), gm(x)) and other.code == gm.code and type(other).__name__ == "Sequential"
        assert next(other.parameters()) is not next(gm.parameters())
        other.graph.output_node().args = (1,)
        other.recompile()
        assert other(x) == 1 and gm(x).shape == (2, 2)


def test_submodules_are_added_and_removed():
    gm = fx.symbolic_trace(small())
    assert gm.add_submodule("extra.inner", nn.Tanh()) and not gm.add_submodule("0.weight.x", nn.Tanh())
    gm.graph.find_nodes(op="call_module", target="1")[0].target = "extra.inner"
    gm.delete_all_unused_submodules()
    assert [name for name, _ in gm.named_modules()] == ["", "0", "2", "extra", "extra.inner"]
    assert gm.delete_submodule("extra") and not gm.delete_submodule("extra")
    with pytest.raises(RuntimeError, match="lacks"):
        gm.graph.lint()


def test_control_flow_needs_concrete_arguments():
    def function(x, flag, parts):
        return x + parts["a"] * parts["b"] if flag else x

    with pytest.raises(fx.proxy.TraceError, match="control flow"):
        fx.symbolic_trace(function)
    with pytest.raises(fx.proxy.TraceError, match="iterated"):
        fx.symbolic_trace(lambda x: list(x.shape))
    gm = fx.symbolic_trace(function, {"flag": True, "parts": {"a": fx.PH, "b": 2}})
    assert gm(1, flag=True, parts={"a": 3, "b": 2}) == 7
    with pytest.raises(AssertionError, match="specialized"):
        gm(1, False, {"a": 3, "b": 2})


def test_a_trace_leaves_other_threads_and_later_calls_alone():
    other, seen, table = small(), [], ef.arange(9)

    class Model(nn.Module):
        def forward(self, x):
            thread = threading.Thread(target=lambda: seen.append(other(ef.ones(3)).shape))
            thread.start()
            thread.join()
            return table[: x.size(0)]

    assert fx.symbolic_trace(Model())(ef.ones(2)).tolist() == [0, 1] and seen == [(2,)]
    with pytest.raises(NameError, match="not installed as a submodule"):
        fx.symbolic_trace(lambda x: other(x))
    assert not {"__call__", "__getattr__"} & vars(nn.Module).keys() and type(math.sqrt) is type(len)


def test_a_tracer_chooses_its_leaves():
    class Entering(fx.Tracer):
        def is_leaf_module(self, m, module_qualified_name):
            return False

    model, x = small(), ef.randn(2, 3)
    gm = fx.GraphModule(model, Entering().trace(model))
    assert len(gm.graph.find_nodes(op="call_function", target=ef.nn.functional.linear)) == 2
    gm(x).sum().backward()
    assert ef.equal(gm(x), model(x)) and model[0].weight.grad is not None


def test_interpreter_transformer_and_shapes():
    class Swapping:
        def call_function(self, target, args, kwargs):
            return super().call_function(ef.neg if target is ef.sigmoid else target, args, kwargs)

    gm, x = fx.symbolic_trace(lambda x, k=2: ef.sigmoid(x).sum(0) * k), ef.ones(3, 2)
    assert type("Running", (Swapping, fx.Interpreter), {})(gm).run(x).tolist() == [-6, -6]
    assert type("Writing", (Swapping, fx.Transformer), {})(gm).transform()(x).tolist() == [-6, -6]
    ShapeProp(gm).propagate(x)
    shapes = [n.meta["tensor_meta"].shape for n in gm.graph.nodes if "tensor_meta" in n.meta]
    assert shapes == [(3, 2), (3, 2), (2,), (2,), (2,)]


def test_proxies_extend_a_graph():
    graph = fx.Graph()
    x = fx.Proxy(graph.placeholder("x"))
    graph.output(((x > 0) * ef.tanh(x)).node)
    assert graph.find_nodes(op="call_function")[-1].target is operator.mul
    assert fx.GraphModule(nn.Module(), graph)(ef.tensor([-1.0, 99.0])).tolist() == [0, 1]


def test_replace_pattern():
    def function(x, y):
        chained = (x.neg() + y).neg() + 2
        shared = y.neg()
        return chained * (shared + x) * shared

    def expected(x, y):
        return ((x * 3 - y) * 3 - 2) * (-y + x) * -y

    gm = fx.symbolic_trace(function)
    matches = fx.replace_pattern(gm, lambda a, b: a.neg() + b, lambda a, b: a * ef.tensor(3.0) - b)
    gm.graph.lint()
    x, y = ef.randn(2, 3)
    assert len(matches) == 2 and ef.equal(gm(x, y), expected(x, y))
    with pytest.raises(ValueError, match="as many inputs"):
        fx.replace_pattern(gm, lambda a: -a, lambda a, b: a)


def test_nodes_know_their_modules():
    stacks = [
        [list(node.meta.get("nn_module_stack", ())) for node in library.symbolic_trace(model).graph.nodes]
        for library, T in ((fx, ef), (torch.fx, torch))
        for model in [T.nn.Sequential(T.nn.ReLU(), T.nn.Sequential(T.nn.Tanh()))]
    ]
    assert stacks[0] == stacks[1] == [[], ["0"], ["1", "1.0"], []]
    assert fx.symbolic_trace(lambda x: x + is_fx_tracing())(1) == 2 and not is_fx_tracing()


def test_generated_lines_are_edited_and_boxed_inputs_released():
    traced = fx.symbolic_trace(lambda x: x * 2)
    with traced.graph.on_generate_code(lambda before: lambda body: ["x = x + 1\n", *body]):
        traced.recompile()
    assert traced(1) == 4
    traced.recompile()
    assert traced(1) == fx.Interpreter(traced).boxed_run(given := [1]) == 2 and not given


def test_norms_are_folded_unless_their_layer_is_shared():
    ef.manual_seed(0)
    once, twice, norms = nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1), [nn.BatchNorm2d(2) for _ in range(2)]
    model, x = nn.Sequential(once, norms[0], nn.Dropout(), twice, norms[1], twice), ef.randn(3, 2, 4, 4)
    model(x * 5 + 3)
    fused = optimization.fuse(optimization.remove_dropout(model.eval()))
    assert [node.target for node in fused.graph.find_nodes(op="call_module")] == ["0", "3", "4", "3"]
    ef.testing.assert_close(fused(x), model(x))
