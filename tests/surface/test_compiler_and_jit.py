"""What scripts say to PyTorch's compilers, futures, optimizers as functions, and fused modules."""

import importlib
import inspect
import threading
import typing

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._graph import runner
from eagerflow.compat._table import NAMES
from tests.compat.test_launcher import launch
from tests.graph.watching import is_pending
from tests.surface.test_nn_extras import both, part
from tests.surface.test_seldom import agree, noise

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

HINTS = """
import torch, torch._dynamo
import torch._inductor.config as config
from torch._dynamo import config as dynamo

torch._dynamo.config.suppress_errors = True
torch._dynamo.config.cache_size_limit = max(64, torch._dynamo.config.cache_size_limit)
if hasattr(config, "coordinate_descent_tuning"):
    config.coordinate_descent_tuning = True
torch._inductor.config.triton.unique_kernel_names = False
torch._inductor.config.assert_indirect_indexing = False
with config.patch({"triton.cudagraphs": True}), dynamo.patch("verbose", True), dynamo.patch(disable=True):
    print(config.triton.cudagraphs, dynamo.verbose, dynamo.disable)
print(dynamo.patch(cache_size_limit=1)(lambda: dynamo.cache_size_limit)(), torch._dynamo.graph_break())
print(config.triton.cudagraphs, dynamo.verbose, dynamo.cache_size_limit, config.coordinate_descent_tuning)
"""


def test_hints_are_set_read_and_patched(tmp_path):
    assert launch(tmp_path, HINTS) == "True True True\n1 None\nFalse False 64 True\n"


@pytest.mark.parametrize("path", [each for each in NAMES if each.endswith(".config")])
def test_hints_start_as_pytorchs(path):
    for name in NAMES[path].keys() - {"patch"}:
        ours, theirs = NAMES[path][name](f"{path}.{name}"), getattr(importlib.import_module(path), name)
        if hasattr(ours, "__dict__"):
            ours, theirs = vars(ours), {key: getattr(theirs, key) for key in vars(ours)}
        assert ours == theirs, name


def defers():
    return is_pending(ef.ones(1 << 16).sin())


def test_a_stance_is_a_block_a_decorator_or_lasts():
    compiled, set_stance = ef.compile(defers), ef.compiler.set_stance
    with set_stance("force_eager"):
        assert not compiled()
    eager = set_stance(force_backend="eager")(compiled)
    assert compiled() and not eager() and compiled()
    set_stance("force_eager")
    try:
        assert not compiled()
    finally:
        set_stance("default")
    assert compiled()
    with pytest.raises(RuntimeError, match="invalid stance"):
        set_stance("lazy")


def test_no_program_is_made_for_a_new_graph_on_request(monkeypatch):
    made, program = [], runner.Program
    monkeypatch.setattr(runner, "Program", lambda *given: made.append(1) or program(*given))
    compiled, x = ef.compile(lambda x: (x.sin() * x + 3).tanh()), ef.ones(3, 70_001)
    with ef.compiler.set_stance("eager_on_recompile"):
        results = [compiled(x) for _ in range(3)]
    assert not made
    assert all(compiled(x).equal(each) for each in results) and made


@both
def test_the_default_backend(T):
    T.compiler.set_default_backend("eager")
    try:
        assert T.compiler.get_default_backend() == "eager" and (T is torch or not ef.compile(defers)())
    finally:
        T.compiler.set_default_backend(None)
    assert T.compiler.get_default_backend() == "inductor"


def test_the_compilers_decorators():
    def program(T, x):
        def original(a, b=2):
            return a * b

        with pytest.raises(TypeError, match="Signature mismatch"):
            T.compiler.substitute_in_graph(original)(lambda a: a)
        twin = T.compiler.substitute_in_graph(original)(lambda a, b=2: a)
        parts = T.compiler.wrap_numpy(lambda a, by: (np.cumsum(a, 1), a * by))(x.detach(), by=x[0].detach())
        return twin(x), T.compiler.nested_compile_region(original)(x, 3), *parts

    agree(program)


def test_a_script_module_of_ones_own():
    def program(T, x):
        class Cell(T.jit.ScriptModule):
            __annotations__ = {}  # PyTorch's `Attribute` needs it on Python 3.14

            def __init__(self):
                super().__init__()
                self.scale = T.jit.Attribute(0.5, float)

            @T.jit.script_method
            def forward(self, x):
                return x * self.scale

        before = T.jit.set_fusion_strategy([("DYNAMIC", 1)])
        T.jit.enable_onednn_fusion(True)
        hints = before, T.jit.set_fusion_strategy(before), T.jit.onednn_fusion_enabled()
        T.jit.enable_onednn_fusion(False)
        with pytest.warns(UserWarning, match="script mode"), T.jit.strict_fusion():
            future = T.jit.fork(T.add, x, other=2)
        return Cell()(x), T.jit.wait(future), T.wait(T.fork(T.neg, x)), repr(hints)

    agree(program)


def test_jit_isinstance():
    def program(T, x):
        values = [1], [1, "a"], {"a": [x]}, {"a": 1}, (1, "a"), (1,), None, 3, x
        kinds = list[int], dict[str, list[T.Tensor]], tuple[int, str], typing.Optional[int], T.Tensor  # noqa: UP045
        with pytest.raises(RuntimeError, match="contained type"):
            T.jit.isinstance([], list)
        return [T.jit.isinstance(value, kind) for value in values for kind in (*kinds, kinds[:3])]

    agree(program)


@both
def test_futures(T):
    first, second, seen = T.futures.Future(), T.futures.Future(), []
    chained, whole = first.then(lambda done: done.value() + 1), T.futures.collect_all([first, second])
    failed = first.then(lambda _: 1 / 0)
    second.add_done_callback(lambda done: seen.append(done.value()))
    threading.Thread(target=first.set_result, args=[1]).start()
    assert chained.wait() == 2 and not whole.done()
    second.set_result(5)
    assert T.futures.wait_all(whole.wait()) == [1, 5] and seen == [5]
    with pytest.raises((RuntimeError, ZeroDivisionError), match="division"):
        failed.wait()
    with pytest.raises(RuntimeError, match="only be marked completed once"):
        first.set_result(2)


OPTIONS = {
    "lr": 0.1, "beta1": 0.8, "beta2": 0.9, "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True,
    "maximize": True, "momentum": 0.5, "dampening": 0.25, "nesterov": False, "rho": 0.7, "lr_decay": 0.1,
    "lambd": 0.01, "t0": 1, "alpha": 0.75, "momentum_decay": 0.01, "centered": True, "step_size_min": 0.01,
    "step_size_max": 2, "etaminus": 0.5, "etaplus": 1.2,
}  # fmt: skip


@pytest.mark.parametrize("name", NAMES["torch.optim._functional"])
def test_optimizers_as_functions(name):
    def program(T, _):
        step = getattr(part(T, f"optim.{name}"), name)
        parameters = list(inspect.signature(step).parameters.values())
        lists = [
            each.name for each in parameters[2:] if each.default is each.empty and each.name not in OPTIONS
        ]
        start = {"state_steps": 0.0, "mus": 1.0, "etas": 0.1, "mu_products": 1.0}
        weights = [noise(T, 3, 2).requires_grad_(), noise(T, 4).requires_grad_()]
        state = [
            [
                None if name == "sgd" else T.tensor(start[key]) if key in start else T.full_like(each, 0.2)
                for each in weights
            ]
            for key in lists
        ]
        with T.no_grad():
            for seed in 1, 2, 3:
                grads = [noise(T, *each.shape, seed=seed) for each in weights]
                step(
                    weights,
                    grads,
                    *state,
                    **{p.name: OPTIONS[p.name] for p in parameters if p.name in OPTIONS},
                )
        assert weights[0].grad is None
        shown = [(each.name, each.default, each.kind) for each in parameters]
        return repr(shown), *weights, *(each for own in state for each in own)

    agree(program, 1e-6)


def test_fuse_modules():
    def program(T, x):
        nn, seen = T.nn, []
        model = nn.Sequential(
            nn.Conv1d(4, 3, 2), nn.BatchNorm1d(3), nn.ReLU(), nn.Flatten(),
            nn.Sequential(nn.Linear(15, 2), nn.BatchNorm1d(2), nn.Linear(2, 2), nn.ReLU()),
        ).double().eval()  # fmt: skip
        model.load_state_dict({key: noise(T, *each.shape).abs() for key, each in model.state_dict().items()})
        model[0].register_forward_pre_hook(lambda *_: seen.append("before"))
        model[2].register_forward_hook(lambda *_: seen.append("after"))
        fuse = part(T, "ao.quantization").fuse_modules
        fused = fuse(model, [["0", "1", "2"], ["4.0", "4.1"], ["4.2", "4.3"]])
        with pytest.raises(AssertionError):
            fuse(model, ["2", "3"])
        return fused(x), repr(
            (list(fused.state_dict()), set(seen) == {"before", "after"}, type(model[1]).__name__)
        )

    agree(program)
