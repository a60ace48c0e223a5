"""`compile` changes nothing that a program does."""

import contextlib
import copy
import pickle
import threading

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._core.values.storage import UNFINISHED
from eagerflow._graph import capture, runner
from tests.graph.watching import assert_as_eager, is_pending


@pytest.fixture(autouse=True)
def small_kernels_wait(monkeypatch):
    monkeypatch.setattr(runner, "LEAST_BYTES", 0)


def mlp():
    ef.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4))


def test_kernels_wait_until_the_return():
    seen = []

    @ef.compile
    def function(x):
        seen.append((x + 1).exp())
        assert is_pending(seen[-1])
        return seen[-1] * 2

    result = function(ef.zeros(3))
    assert not is_pending(result) and not is_pending(seen[0])
    assert seen[0].tolist() == pytest.approx([np.e] * 3)


def test_no_graph_is_begun_for_a_small_kernel(monkeypatch):
    monkeypatch.undo()
    waits = ef.compile(lambda *given: [is_pending(each + 1) for each in given])
    assert waits(ef.ones(3), ef.ones(5000), ef.ones(3)) == [False, True, True]
    layer = nn.Linear(256, 256)
    waits = ef.compile(lambda rows: is_pending(layer(ef.ones(rows, 256))))
    assert (waits(1), waits(40)) == (False, True)


def test_branches_on_data_and_new_shapes():
    function = ef.compile(lambda x: x * 2 if (x + 1).sum() > 0 else x - 1)
    for size in (1, 2, 3, 2, 2, 0):
        for value in (1.0, -5.0):
            assert (
                function(ef.full((size,), value)).tolist() == [value * 2 if value > 0 else value - 1] * size
            )


def test_numbers_are_not_frozen():
    function = ef.compile(lambda x, n: ((x * n + n).clamp(max=n * 3), x.long() * 2 + int(n)))
    for number in (1.0, 2.0, 3.5, -7.0, 2, 2**40):
        reals, wholes = function(ef.ones(2), number)
        assert (reals.tolist(), wholes.tolist()) == ([min(2 * number, 3 * number)] * 2, [2 + int(number)] * 2)


def test_hooks_attributes_and_weights_are_seen():
    model, x, seen = mlp(), ef.ones(2, 8), []
    compiled = ef.compile(model)
    for step in range(6):
        if step == 2:
            model[0].register_forward_hook(lambda module, inputs, output: seen.append(output))
        if step == 3:
            model[1] = nn.Tanh()
        with ef.no_grad():
            model[0].weight.mul_(0.5)
            ef.testing.assert_close(compiled(x), model(x))
    assert len(seen) == 8
    ef.testing.assert_close(seen[::2], seen[1::2])


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(5),
        lambda x: x[1:].zero_(),
        lambda x: x.numpy().fill(9),
        lambda x: x.index_put_((ef.tensor([0]),), ef.tensor(4.0)),
        lambda x: x.untyped_storage().fill_(0),
        lambda x: x.resize_(100).zero_(),
        lambda x: x.share_memory_().numpy().fill(9),
        lambda x: np.ctypeslib.ctypes.memset(x.data_ptr(), 0, 12),
    ],
)
def test_a_write_comes_after_earlier_reads(write):
    @ef.compile
    def function(x):
        made = x + 1
        results = x * 2, made * 2
        write(x)
        write(made)
        return results

    assert [each.tolist() for each in function(ef.ones(3))] == [[2] * 3, [4] * 3]


def test_exported_memory_is_read_at_once():
    array = np.ones(3, np.float32)

    @ef.compile
    def function(x):
        doubled = x * 2
        array[:] = 7
        return doubled

    assert function(ef.from_numpy(array)).tolist() == [2] * 3


def test_a_mapped_file_waits_until_a_part_is_exported(tmp_path):
    (tmp_path / "data").write_bytes(np.ones(8, np.float32).tobytes())
    storage = ef.UntypedStorage.from_file(str(tmp_path / "data"), False, 32)
    first, alias = (ef.asarray(storage[:16], dtype=ef.float32) for _ in range(2))

    @ef.compile
    def function(write, waits):
        doubled = first * 2
        assert is_pending(doubled) is waits
        write()
        return doubled.tolist()

    assert function(lambda: alias.fill_(3), True) == [2] * 4
    array = alias.numpy()
    assert function(lambda: array.fill(5), False) == [6] * 4


def test_writes_to_results_wait_too():
    @ef.compile
    def function(x):
        made = x + 1
        view, before = made[1:], made * 1
        made *= 3
        made.relu_()
        assert is_pending(made)
        return view, before, made._version

    view, before, version = function(ef.ones(3))
    assert (view.tolist(), before.tolist(), version) == ([6, 6], [2] * 3, 2)


@pytest.mark.parametrize(
    ("fails", "error"),
    [
        (lambda x: x.long() // 0, RuntimeError),
        (lambda x: x[x.long() + 5], IndexError),
        (lambda x: nn.functional.embedding(x.long() + 5, ef.ones(2, 2)), IndexError),
        (lambda x: nn.functional.binary_cross_entropy(x + 5, x), RuntimeError),
        (lambda x: ef.linalg.cholesky(-x.diag()), RuntimeError),
        (lambda x: x.long() + 2**70, OverflowError),
        (lambda x: x.to(ef.int8).fill_(1000), RuntimeError),
    ],
)
def test_an_op_raises_where_it_is_called(fails, error):
    @ef.compile
    def function(x):
        with pytest.raises(error):
            fails(x * 1)
        return x + 1

    for _ in range(3):
        assert function(ef.ones(3)).tolist() == [2] * 3


def test_an_exception_leaves_values_behind():
    kept = []

    @ef.compile
    def function(x):
        kept.append(x * 2)
        raise KeyError

    with pytest.raises(KeyError):
        function(ef.ones(2))
    assert not is_pending(kept[0]) and kept[0].tolist() == [2, 2]
    assert not is_pending(ef.ones(2) + 1)


def test_an_interrupted_run_is_done_again(monkeypatch):
    kept, x = [], ef.ones(2)

    def interrupted(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "watchers", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ef.compile(lambda: kept.append(x * 2))()
    x.zero_()
    assert kept[0].tolist() == [2, 2]


def test_interrupted_graphs_do_not_pile_up(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "watchers", interrupted)
    for _ in range(5):
        with contextlib.suppress(KeyboardInterrupt):
            ef.compile(ef.neg)(ef.ones(2))
    assert len(UNFINISHED) == 1


@pytest.mark.parametrize("by_program", [False, True])
def test_work_goes_on_after_memory_ran_out(by_program, monkeypatch):
    monkeypatch.setattr(capture, "_HUGE", 1 << 62)
    kept, x = [], ef.ones(4)
    watching = ef.profiler.profile() if by_program else contextlib.nullcontext()
    with pytest.raises(ef.OutOfMemoryError), watching:
        ef.compile(lambda: kept.extend([x * 2, x.expand(1 << 52, 4).neg()]))()
    assert x.add_(1).tolist() == kept[0].tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="ran out of memory"):
        kept[1][0].tolist()


def test_a_huge_result_fails_where_it_is_asked_for():
    def function(x):
        try:
            return (x * 2).expand(1 << 28, 1 << 28) + 1
        except ef.OutOfMemoryError:
            return x

    assert ef.compile(function)(x := ef.ones(1)) is x


def test_draws_are_those_of_eager_code():
    def function(x):
        ef.rand(5)
        return nn.functional.dropout(x + ef.randn(50), 0.5), ef.randint(9, (4,))

    compiled = ef.compile(function)
    results = []
    for each in (function, compiled):
        ef.manual_seed(3)
        results.append([each(ef.ones(50)) for _ in range(4)] + [ef.rand(2)])
    ef.testing.assert_close(*results)


def test_another_thread_reads_and_writes():
    def on_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    @ef.compile
    def function(x):
        seen, doubled = [], x * 2
        on_thread(lambda: seen.append((doubled + 1).tolist()))
        tripled = x * 3
        on_thread(x.zero_)
        return seen[0], tripled.tolist()

    assert function(ef.ones(2)) == ([3, 3], [3, 3])


def test_several_threads_share_a_module():
    model, wrong = mlp().requires_grad_(False), []
    compiled = ef.compile(model)

    def work(rows):
        for step in range(60):
            x = ef.full((rows + step % 2, 8), step / 50)
            wrong.extend([step] * (not ef.allclose(compiled(x), model(x), atol=1e-6)))

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (1, 1, 2, 300)]
    [each.start() for each in threads]
    [each.join() for each in threads]
    assert not wrong


@pytest.mark.parametrize("autocast", [False, True])
def test_training(autocast):
    def train(wrap):
        ef.manual_seed(0)
        model = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten(), nn.Dropout(),
            nn.Linear(8 * 36, 4),
        )  # fmt: skip
        optimizer = ef.optim.SGD(model.parameters(), 0.01, momentum=0.9)

        @wrap
        def step(x):
            with ef.autocast("cpu", enabled=autocast):
                loss = model(x).float().square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return [step(ef.randn(4, 3, 8, 8)) for _ in range(4)], model.state_dict()

    ef.testing.assert_close(train(ef.compile), train(lambda step: step))


def test_a_long_loop_holds_little():
    @ef.compile
    def function(total):
        for _ in range(150):
            total = total + ef.tensor(np.ones(1 << 18, np.float32))
        for _ in range(5000):
            total = total[:1] + 1
        return total

    ef.reset_peak_memory_stats()
    before = ef.memory_stats()["allocated_bytes"]
    assert function(ef.zeros(1 << 18)).item() == 5150
    assert ef.memory_stats()["peak_allocated_bytes"] - before < 80 << 20


def test_caches_are_bounded():
    ef.compiler.reset()
    function = ef.compile(lambda x: (x + 1) * 2)
    for size in range(20_000, 20_200):
        function(ef.ones(size)), function(ef.ones(size))
    assert 0 < len(runner.PROGRAMS) <= 64
    ef.compiler.reset()
    assert not len(runner.PROGRAMS)


def test_the_wrapper_of_a_module():
    model = mlp()
    model.note = 1
    compiled = ef.compile(model)
    assert compiled._orig_mod is model and next(iter(compiled.state_dict())) == "_orig_mod.0.weight"
    compiled.note += 1
    compiled.eval()
    assert (model.note, model.training, compiled.training) == (2, False, False)
    assert len(compiled) == 3 and compiled[0] is model[0] and "note" in dir(compiled)
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert type(twin) is type(compiled) and twin._orig_mod is not model
        ef.testing.assert_close(twin(ef.ones(8)), model(ef.ones(8)))


def test_a_copy_of_a_compiled_method_reads_the_copy():
    model = nn.Linear(2, 2, bias=False)
    model.forward = ef.compile(model.forward)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        nn.init.ones_(twin.weight)
        assert twin(ef.ones(2)).tolist() == [2, 2]


def test_keys_load_with_or_without_the_prefix():
    source = nn.Sequential(nn.Linear(2, 2))
    forms = [lambda m: m, ef.compile, lambda m: nn.Sequential(ef.compile(m[0]))]
    for saved in forms:
        for loading in forms:
            target = nn.Sequential(nn.Linear(2, 2))
            loading(target).load_state_dict(saved(source).state_dict())
            assert ef.equal(target[0].weight, source[0].weight)


def test_a_module_compiled_in_place():
    model, seen = mlp(), []
    model[2].register_forward_hook(lambda module, inputs, output: seen.append(is_pending(output)))
    model.compile()
    model(ef.ones(8))
    copy.deepcopy(model)(ef.ones(8))
    assert seen == [True, False] and next(iter(model.state_dict())) == "0.weight"


def test_arguments():
    waits = lambda: is_pending(ef.ones(2) + 1)  # noqa: E731
    assert ef.compile(mode="max-autotune", dynamic=True)(waits)()
    assert not ef.compile(waits, backend="eager")() and not ef.compile(waits, disable=True)()
    assert not ef.compile(ef.compiler.disable(waits))() and not ef.compile(ef.compiler.disable()(waits))()
    for wrong, message in (
        ({"backend": "fastest"}, "Invalid backend"),
        ({"mode": "fastest"}, "mode=fastest"),
    ):
        with pytest.raises(RuntimeError, match=message):
            ef.compile(waits, **wrong)
    with pytest.raises(TypeError, match="function or a module"):
        ef.compile(3)


def test_other_interpreters_and_devices_run_at_once():
    with ef.autograd.detect_anomaly():
        assert not ef.compile(lambda x: is_pending(x + 1))(ef.ones(2))
    assert ef.compile(lambda x: x + 1)(ef.ones(2, device="meta")).is_meta
    assert_as_eager(lambda z: (z.conj() * z).real + 1, ef.randn(4, dtype=ef.cfloat))


def test_transforms_and_checkpoints_inside_and_around():
    from eagerflow.utils.checkpoint import checkpoint

    model, x = mlp(), ef.randn(5, 8)
    weight = model[0].weight
    uses = [
        lambda wrap: wrap(lambda x: ef.vmap(model)(x * 2) + 1)(x),
        lambda wrap: ef.vmap(wrap(model))(x),
        lambda wrap: wrap(lambda x: ef.func.jacfwd(model)(x[0] + 1) * 2)(x),
        lambda wrap: ef.func.grad(lambda x: wrap(model)(x).sum())(x),
        lambda wrap: ef.autograd.grad(
            wrap(lambda x: checkpoint(model, x + 1, use_reentrant=False))(x).sum(), weight
        ),
        lambda wrap: ef.autograd.grad(checkpoint(wrap(model), x, use_reentrant=False).sum(), weight),
        lambda wrap: ef.autograd.functional.hessian(lambda x: wrap(model)(x).sum(), x[0]),
        lambda wrap: wrap(lambda x: (x + 1).to_sparse() @ (weight.T * 2))(x),
        lambda wrap: wrap(lambda x: [copy.deepcopy(x + 1), pickle.loads(pickle.dumps(x * 2))])(x),
    ]
    for use in uses:
        ef.testing.assert_close(use(ef.compile), use(lambda function: function))
