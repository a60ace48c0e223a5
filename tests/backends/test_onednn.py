"""oneDNN under threads, forks and changing shapes; its activations; and life without it."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._backends.onednn import handle
from eagerflow._backends.onednn.library import Owned
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.backends import onednn

needs_onednn = pytest.mark.skipif(not onednn.is_available(), reason="needs oneDNN")


def integers(*shape, requires_grad=False):
    """Small whole numbers, whose sums are exact in any order."""
    values = np.random.default_rng(sum(shape)).integers(-2, 3, shape)
    return ef.tensor(values, dtype=ef.float32, requires_grad=requires_grad)


@pytest.fixture
def weights():
    return [integers(*shape, requires_grad=True) for shape in ((16, 3, 3, 3), (16, 1, 3, 3), (40, 16))]


def loss(weights, size):
    first, depthwise, head = weights
    hidden = F.conv2d(integers(2, 3, size, 9), first, padding=1).relu()
    return F.linear(F.conv2d(hidden, depthwise, groups=16).permute(0, 2, 3, 1), head).sum()


def step(weights, size):
    value = loss(weights, size)
    return [each.tolist() for each in (value, *ef.autograd.grad(value, weights))]


def on_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def run_python(source, **environment):
    environment = {**os.environ, "PYTHONPATH": str(Path(ef.__file__).parents[1]), **environment}
    result = subprocess.run(
        [sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result


def test_threads_on_shared_weights_give_the_serial_results(weights):
    sizes = [3 + index * 7 % 13 for index in range(120)]
    serial = {size: step(weights, size) for size in set(sizes)}
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda size: step(weights, size), sizes)) == [serial[size] for size in sizes]


def test_backward_needs_nothing_of_the_forward_thread(weights):
    expected = step(weights, 8)[1:]
    from_ended_thread, from_cleared_cache = on_new_thread(lambda: loss(weights, 8)), loss(weights, 8)
    onednn.cache_clear()
    for value in (from_ended_thread, from_cleared_cache):
        assert [grad.tolist() for grad in ef.autograd.grad(value, weights)] == expected


@needs_onednn
@only_backends("onednn")
def test_cache_info_is_the_calling_threads():
    x = integers(90, 90)
    onednn.cache_clear()
    for _ in range(3):
        x @ x
    info = onednn.cache_info()
    assert (info.hits + info.misses, info.maxsize, info.currsize) == (3, 1024, info.misses)
    assert info.hits
    assert on_new_thread(onednn.cache_info) == (0, 0, 1024, 0)
    onednn.cache_clear()
    assert onednn.cache_info() == (0, 0, 1024, 0)
    assert onednn.version()[0] == 3


@needs_onednn
def test_flags_nest_and_are_restored():
    def backend():
        with ef.profiler.profile() as profile:
            F.conv1d(ef.ones(1, 2, 4), ef.ones(2, 1, 2), groups=2)
        return next(event.backend for event in profile.events() if event.name == "conv1d")

    with pytest.raises(KeyError), onednn.flags(enabled=False):
        with onednn.flags(enabled=True):
            assert backend() == "onednn"
        assert backend() != "onednn"
        raise KeyError
    assert backend() == "onednn"


def native_objects():
    return sum(type(each) is Owned for each in gc.get_objects())


@needs_onednn
def test_a_thread_frees_its_native_objects_as_it_ends(weights):
    scratchpads = []

    def work():
        step(weights, 6)
        scratchpads.append(weakref.ref(handle.current().scratch(0)[0]))

    gc.collect()
    gc.disable()
    try:
        before = native_objects()
        for _ in range(20):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        assert native_objects() == before
    finally:
        gc.enable()
    assert [scratchpad() for scratchpad in scratchpads] == [None] * 20


@needs_onednn
def test_memory_is_flat_when_every_shape_misses_the_cache():
    source = """
import os, eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
@only_backends("onednn")
def resident_after_two_rounds():
    for size in [*range(1200)] * 2:
        ef.ones(size // 40 + 80, 80) @ ef.ones(80, size % 40 + 64)
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
resident_after_two_rounds()  # the heap settles
before = resident_after_two_rounds()
print(resident_after_two_rounds() / before, *ef.backends.onednn.cache_info())
"""
    growth, *cache_info = map(float, run_python(source).stdout.split())
    assert growth < 1.03
    assert cache_info == [0, 7200, 1024, 1024]


@needs_onednn
@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("depth", [2047, 2048, 4096])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_deep_batched_product_of_a_transposed_factor_on_more_threads_than_matrices(dtype, depth, batch):
    left, right = integers(*batch, depth, 16).to(dtype).mT, integers(3, depth, 40).to(dtype)
    before = ef.get_num_threads()
    ef.set_num_threads(8)
    try:
        with only_backends("onednn", "reference"):
            product = left @ right
    finally:
        ef.set_num_threads(before)
    assert ef.equal(product, (left.double() @ right.double()).to(dtype))


@needs_onednn
def test_a_child_forked_while_threads_compute_does_not_hang():
    run_python("""
import os, signal, threading, eagerflow as ef
ef.set_num_threads(2)
def convolve(size):
    return ef.conv2d(ef.ones(4, 16, size, 20), ef.ones(16, 16, 3, 3)).sum().item() / (size - 2)
expected, done = convolve(20), threading.Event()
def keep_busy():
    size = 3
    while not done.is_set():
        convolve(size := size % 90 + 3)
thread = threading.Thread(target=keep_busy)
thread.start()
try:
    for _ in range(8):
        if (pid := os.fork()) == 0:
            signal.alarm(30)
            fresh = ef.backends.onednn.cache_info().currsize == 0
            os._exit(not (fresh and convolve(20) == convolve(7) == expected))
        assert os.waitpid(pid, 0)[1] == 0
finally:
    done.set()
""")


@pytest.mark.parametrize(("path", "warnings"), [("/nonexistent/libdnnl.so", 0), ("none", 0), (__file__, 1)])
def test_without_onednn_everything_runs_and_only_a_refused_file_gets_a_warning(path, warnings):
    source = """
import warnings, eagerflow as ef
warnings.simplefilter("always")
x, w = ef.ones(2, 3, 40, 40, requires_grad=True), ef.ones(40, 3, 1, 1, requires_grad=True)
(ef.conv2d(x, w) @ ef.ones(40, 40)).sum().backward()
print(w.grad.sum().item(), ef.backends.onednn.is_available(), ef.backends.onednn.version())
"""
    result = run_python(source, EAGERFLOW_DNNL=path)
    assert result.stdout.split() == [str(120 * 3200 * 40.0), "False", "None"]
    assert result.stderr.count("Warning: ") == result.stderr.count(f"no usable oneDNN ({path}") == warnings


def test_info_says_why_there_is_no_onednn():
    source = "from eagerflow._info import describe; print(describe({}))"
    lines = run_python(source, EAGERFLOW_DNNL="/nonexistent/libdnnl.so").stdout.splitlines()
    [line] = [each for each in lines if each.startswith("oneDNN:")]
    assert "/nonexistent/libdnnl.so" in line and "onednn-cpu-gomp" in line


@needs_onednn
def test_small_and_float64_work_does_not_load_the_library():
    run_python("""
import eagerflow as ef
(ef.ones(3, 3) @ ef.ones(3, 3)).tanh(), ef.ones(50, 50).double() @ ef.ones(50, 50).double()
assert "libdnnl" not in open("/proc/self/maps").read()
""")


@needs_onednn
@pytest.mark.parametrize("imports", ["torch; work()", "sys; work(); import torch"])
def test_the_thread_count_holds_beside_pytorch(imports):
    pytest.importorskip("torch")
    source = f"""
import os, eagerflow as ef
ef.set_num_threads(1)
def work():
    return ef.conv2d(ef.ones(4, 16, 20, 20), ef.ones(16, 16, 3, 3))
import {imports}
def threads_started():
    before = len(os.listdir("/proc/self/task"))
    work()
    return len(os.listdir("/proc/self/task")) - before
torch.set_num_threads(5)
assert threads_started() == 0
ef.set_num_threads(3)
assert threads_started() == 2
assert torch.get_num_threads() == 5
"""
    run_python(source)


@needs_onednn
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("tanh", F.tanh),
        ("sigmoid", F.sigmoid),
        ("silu", F.silu),
        ("gelu", F.gelu),
        ("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
    ],
)
def test_activations_agree_with_the_reference(name, function):
    values = np.random.default_rng(0).standard_normal(20_001, dtype=np.float32) * 4
    special = [np.nan, np.inf, -np.inf, 0.0, 1e-30, -1e-30, 1e-7, 90, -90, 1e10, -1e10, 3e38]
    values[: len(special)] = special

    def results(*backends):
        x = ef.tensor(values, requires_grad=True)
        with only_backends(*backends), ef.profiler.profile() as profile:
            y = function(x)
            y.backward(ef.full(y.shape, 0.5))
        return y.detach().numpy(), x.grad.numpy(), {(e.name, e.backend) for e in profile.events()}

    (output, grad, ran), (expected_output, expected_grad, _) = results("onednn"), results()
    assert ran >= {(name, "onednn"), (f"{name}_backward", "onednn")}
    np.testing.assert_allclose(output, expected_output, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(output[3:7], expected_output[3:7], rtol=1e-5)
    np.testing.assert_allclose(grad, expected_grad, rtol=1e-5, atol=3e-6)


@needs_onednn
def test_a_reorder_keeps_every_bit():
    bits = np.random.default_rng(0).integers(0, 2**32, (3, 19, 17, 23), dtype=np.uint32)
    with only_backends("onednn"), ef.profiler.profile() as profile:
        copied = ef.from_numpy(bits.view(np.float32)).permute(0, 2, 3, 1).contiguous()
    assert "onednn" in {event.backend for event in profile.events()}
    np.testing.assert_array_equal(copied.numpy().view(np.uint32), bits.transpose(0, 2, 3, 1))


@needs_onednn
@pytest.mark.parametrize(("length", "padding", "dilation"), [(5, 2**15, 1), (2**15 + 5, 0, 2**15)])
def test_a_vast_padding_or_dilation_is_declined(length, padding, dilation):
    """oneDNN's time to make a primitive grows with them, to minutes."""
    x, weight = ef.ones(1, 3, length, requires_grad=True), ef.ones(4, 3, 2, requires_grad=True)
    with ef.profiler.profile() as profile:
        total = F.conv1d(x, weight, padding=padding, dilation=dilation).sum()
        total.backward()
    assert {event.backend for event in profile.events() if event.name.startswith("conv")} < {
        "native",
        "reference",
    }
    assert total.item() == x.grad.sum().item() == weight.grad.sum().item() == 4 * 3 * 2 * 5


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize(
    ("size", "taps", "stride", "padding", "dilation"),
    [
        ((4, 10, 21), (7, 7, 7), 4, (6, 0, 3), 1),
        ((4, 1, 4), (7, 1, 5), 4, (6, 0, 4), 1),
        ((2, 9, 6), (3, 7, 5), 1, (1, 3, 0), 1),
        ((24, 68), (2, 3), 1, 0, 3),
        ((21, 62), (3, 3), 1, (8, 16), 8),
        ((62,), (7,), 2, 24, 8),
        ((62,), (11,), 2, 16, 2),
    ],
)
def test_weight_gradients_that_onednn_gets_wrong_or_dies_of(dtype, size, taps, stride, padding, dilation):
    def gradient(dtype):
        weight = integers(3, 17, *taps).to(dtype).requires_grad_()
        convolve = getattr(F, f"conv{len(size)}d")
        output = convolve(integers(2, 17, *size).to(dtype), weight, None, stride, padding, dilation)
        output.backward(integers(*output.shape).to(dtype))
        return weight.grad

    assert ef.equal(gradient(dtype), gradient(ef.float64).to(dtype))
