"""One measurement of one library. `run.py` starts a fresh process of this for each, and reads its JSON."""

import importlib
import json
import math
import os
import resource
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import peers
from flops import count_flops
from graphs import GRAPHS
from products import decoding, linear_rates
from small_calls import new_shapes, small_call_values, small_calls
from timing import LEAST_STEPS, median_seconds, repeat
from transforms import TRANSFORMS
from workloads import WORKLOADS, Job, floats

DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")  # of the workloads; `run.py --device` sets it
CHECKED_STEPS = 4
ROW_WIDTH = 32
PEAK_SIZES = (1024, 2048)


def describe(T: ModuleType) -> dict[str, Any]:
    about = {"version": str(T.__version__), "threads": T.get_num_threads()}
    if T.__name__ == "eagerflow":
        onednn = T.backends.onednn
        about["onednn"] = onednn.version() if onednn.is_available() else None
    if DEVICE == "cuda":
        about["gpu"] = T.cuda.get_device_name()
    return about


def moved(job: Job, device: str) -> Job:
    job.model.to(device)
    job.batch = tuple(each.to(device) for each in job.batch)
    return job


def make_job(T: ModuleType, workload: str, tuned: bool = False, scale: int = 1, pinned: bool = False) -> Job:
    """The workload with its batch repeated `scale` times."""
    job = moved((WORKLOADS | GRAPHS)[workload](T), DEVICE)
    if pinned:  # as a model loader does to find tied weights
        for each in job.model.state_dict().values():
            each.data_ptr()
    if scale > 1:
        join = T.cat if job.batch[0].ndim > 1 else T.stack
        job.batch = tuple(join([each] * scale) for each in job.batch)
    return peers.tuned(T, job) if tuned else job


def make_step(T: ModuleType, job: Job) -> Callable[[], Any]:
    if job.optimizer is None:
        job.model.eval()

        def infer() -> Any:
            with T.no_grad():
                return job.loss(job.model, *job.batch)

        return infer

    kind, settings = job.optimizer
    optimizer = getattr(T.optim, kind)(job.model.parameters(), **settings)

    def train() -> Any:
        optimizer.zero_grad()
        loss = job.loss(job.model, *job.batch)
        loss.backward()
        optimizer.step()
        return loss

    return train


def load_common_weights(T: ModuleType, model: Any) -> None:
    """Give the model weights that depend on their names and shapes alone, not on the library."""
    state = model.state_dict()
    for name, tensor in state.items():
        if tensor.is_floating_point():
            noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(tuple(tensor.shape))
            if tensor.ndim > 1:
                values = noise / math.sqrt(noise[0].size)
            else:  # scales and variances stay near one, biases and means near zero
                values = float((tensor == 1).all().item()) + 0.1 * noise
            state[name] = T.tensor(values.astype(np.float32))
    model.load_state_dict(state)


def losses(T: ModuleType, workload: str, tuned: bool = False) -> list[float]:
    """The losses of the first steps, from common weights and without dropout."""
    if DEVICE == "cuda":  # TF32 would blur the comparison
        T.backends.cudnn.allow_tf32 = False
    job = make_job(T, workload, tuned)
    load_common_weights(T, job.model)
    for module in job.model.modules():
        if isinstance(module, T.nn.Dropout):
            module.p = 0.0
    step = make_step(T, job)
    return [step().item() for _ in range(CHECKED_STEPS)]


def transform(T: ModuleType, name: str, seconds: float) -> dict[str, float]:
    """Median time of a program of `transforms.py`, and the norm of its results."""
    step = TRANSFORMS[name](T, lambda model: load_common_weights(T, model) or model)
    leaves = importlib.import_module(f"{T.__name__}.utils._pytree").tree_leaves(step())
    norm = math.hypot(*[each.detach().double().norm().item() for each in leaves])
    del leaves
    repeat(step, seconds / 4, 2)
    return {"ms": statistics.median(repeat(step, seconds, 5)) * 1e3, "norm": norm}


def resident_mb(field: str) -> float:
    """Resident memory now ("VmRSS") or at its peak ("VmHWM"); the peak for both where there is no /proc."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return int(status.read_text().partition(f"{field}:")[2].split()[0]) / 2**10


def page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def steps(T: ModuleType, workload: str, seconds: float, **variant: Any) -> dict[str, float]:
    """Median time and page faults of a steady step, and the peak memory above the imported library."""
    # PyTorch imports much of itself with its first optimizer; that is library, not workload.
    T.optim.SGD([T.nn.Parameter(T.zeros(1))], lr=1.0).step()
    library_mb = resident_mb("VmRSS")
    T.manual_seed(0)
    step = enqueue = make_step(T, make_job(T, workload, **variant))
    if DEVICE == "cuda":

        def step() -> None:
            enqueue()
            T.cuda.synchronize()

    repeat(step, seconds / 3, LEAST_STEPS)
    faults = page_faults()
    durations = repeat(step, seconds, LEAST_STEPS)
    return {
        "step_ms": 1e3 * statistics.median(durations),
        "page_faults": (page_faults() - faults) / len(durations),
        "peak_mb": T.cuda.max_memory_allocated() / 2**20
        if DEVICE == "cuda"
        else resident_mb("VmHWM") - library_mb,
    }


def steady_ms(action: Callable[[], Any], seconds: float) -> float:
    repeat(action, seconds / 3, LEAST_STEPS)
    return 1e3 * median_seconds(action, seconds)


def onnx_steps(T: ModuleType, workload: str, seconds: float) -> dict[str, float]:
    job = make_job(T, workload)
    load_common_weights(T, job.model)
    return {"step_ms": steady_ms(peers.onnx_runtime(T, job), seconds)}


def flops(T: ModuleType, workloads: list[str]) -> dict[str, int]:
    return {workload: count_flops(T, make_job(T, workload)) for workload in workloads}


def peak(T: ModuleType, seconds: float) -> float:
    """The GFLOP/s of the quickest large float32 matrix product."""

    def rate(matrix: Any) -> float:
        return 2e-9 * len(matrix) ** 3 / min(repeat(lambda: matrix @ matrix, seconds / 2, LEAST_STEPS))

    return max(rate(floats(T, size, size)) for size in PEAK_SIZES)


def inference(T: ModuleType, workload: str, seconds: float, int8: bool = False) -> dict[str, float]:
    """A forward pass, and its error as a share of the float32 output's norm."""
    job = make_job(T, workload)
    load_common_weights(T, job.model)
    model, input = job.model.eval(), job.batch[0]
    with T.no_grad():
        expected = model(input)
        if int8:
            T.quantization.quantize_static(model, [input], inplace=True)
        error = ((model(input) - expected).norm() / expected.norm()).item()
        return {"step_ms": steady_ms(lambda: model(input), seconds), "relative_error": error}


def serving(T: ModuleType, workload: str, threads: int, seconds: float) -> dict[str, float]:
    """One model behind a pool whose threads each answer one-sample requests back to back."""
    job = WORKLOADS[workload](T)
    load_common_weights(T, job.model)
    model, request = job.model.eval(), job.batch[0][:1].clone()

    def answer() -> Any:
        with T.no_grad():
            return model(request)

    def work(duration: float) -> list[float]:
        latencies = repeat(answer, duration, LEAST_STEPS)
        np.testing.assert_allclose(answer().numpy(), expected, rtol=1e-3, atol=1e-4, err_msg="wrong reply")
        return latencies

    expected = answer().numpy()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [seconds / 3] * threads))
        start = time.perf_counter()
        latencies = np.concatenate(list(pool.map(work, [seconds] * threads)))
        elapsed = time.perf_counter() - start
    return {
        "requests_per_second": (len(latencies) + threads) / elapsed,
        "p99_ms": 1e3 * float(np.percentile(latencies, 99)),
    }


def row_fill(T: ModuleType, rows: int, seconds: float) -> dict[str, float]:
    """`buffer[i] = f(buffer[i - 1])`, forward and backward, beside the same loop on a list."""
    first, weight = floats(T, ROW_WIDTH), T.full((ROW_WIDTH,), 1.5).requires_grad_()

    def fill(buffer: Any) -> Any:
        buffer[0] = first
        for i in range(1, rows):
            buffer[i] = (buffer[i - 1] * weight).tanh()
        return buffer

    forwards = {
        "buffer": lambda: fill(T.zeros(rows, ROW_WIDTH)),
        "list": lambda: T.stack(fill([None] * rows)),
    }
    result, gradients = {}, []
    for name, forward in forwards.items():
        forward_times = []

        def step(forward: Callable[[], Any] = forward, times: list[float] = forward_times) -> None:
            weight.grad = None
            start = time.perf_counter()
            loss = forward().sum()
            times.append(time.perf_counter() - start)
            loss.backward()

        totals = repeat(step, seconds / 4, least=2)
        result[f"{name}_forward_ms"] = 1e3 * statistics.median(forward_times)
        result[f"{name}_backward_ms"] = 1e3 * statistics.median(np.subtract(totals, forward_times))
        gradients.append(weight.grad.numpy())
    np.testing.assert_allclose(*gradients, rtol=1e-3, err_msg="the two loops' gradients differ")
    return result


def generation(
    T: ModuleType, model: str | None, tokens: int, seconds: float, int8: bool = False
) -> dict[str, float]:
    """The text example's own code. Without a model it gets common weights, so nothing is downloaded."""
    os.environ["LIBRARY"] = T.__name__
    sys.path.append(str(Path(__file__).parents[1] / "examples" / "pretrained"))
    import gpt2

    network = gpt2.load_model(model) if model else gpt2.GPT2(gpt2.DISTILGPT2).eval()
    if not model:
        load_common_weights(T, network)
    if int8:
        T.quantization.quantize_dynamic(network, inplace=True)
    prompt = list(range(8))
    with T.no_grad():  # the cached step, whose result the runner compares across libraries
        cache = network.new_cache(1, len(prompt) + 1)
        network(T.tensor([prompt]), cache)
        logits = network.logits(network(T.tensor([[0]]), cache, len(prompt))).double()
    list(gpt2.generate(network, prompt, 3))
    durations = repeat(lambda: list(gpt2.generate(network, prompt, tokens)), seconds, least=2)
    return {"tokens_per_second": tokens / statistics.median(durations), "logits_norm": logits.norm().item()}


def op_memory(torch: Any, patterns: list[str]) -> dict[str, Any]:
    from cases.survey import left_out  # these import eagerflow, so not in PyTorch's processes
    from footprint import survey

    return {"rows": survey(patterns), "left_out": left_out()}


TASKS = {task.__name__: task for task in (describe, losses, steps, serving, row_fill, generation)}
TASKS |= {task.__name__: task for task in (onnx_steps, flops, peak, inference, op_memory)}
TASKS |= {task.__name__: task for task in (small_calls, small_call_values, new_shapes)}
TASKS |= {task.__name__: task for task in (linear_rates, transform, decoding)}

if __name__ == "__main__":
    library, task, arguments = sys.argv[1:]
    print(json.dumps(TASKS[task](importlib.import_module(library), **json.loads(arguments))))
