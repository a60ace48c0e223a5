"""One side of a race of `runtimes.py`, as a process. It takes SIDE MODEL DTYPE SECONDS THREADS..."""

import importlib
import json
import math
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import runtime_models
from measure import steady_ms

Step = Callable[[], Sequence[Any]]
Side = Callable[[int], Step]  # from a number of threads
CACHE = Path(os.environ.get("BENCHMARK_CACHE") or Path.home() / ".cache" / "eagerflow" / "runtimes")
# The shares of a plain read's rate at which a build for the processor decoded, by dtype and threads.
LLAMA_CPP_SHARES = {("float32", 1): 0.53, ("bfloat16", 1): 0.63, ("float32", 2): 0.91, ("bfloat16", 2): 0.75}
SAMPLES = 1000


def in_library(library: str, way: str, name: str, dtype: str) -> Side:
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "inductor"))
    T = importlib.import_module(library)
    model, inputs = runtime_models.ready(T, name, dtype)
    T.set_grad_enabled(False)

    def prepare(threads: int) -> Step:
        T.set_num_threads(threads)
        run = (
            T.jit.trace(model, inputs) if way == "trace" else T.compile(model) if way == "compile" else model
        )
        return lambda: result if isinstance(result := run(*inputs), tuple) else (result,)

    return prepare


def kept(name: str, write: Callable[[Path], Any]) -> Path:
    """A file that is written once for each state of the models' source."""
    file = CACHE / f"{zlib.crc32(Path(runtime_models.__file__).read_bytes()):08x}-{name}"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        write(unfinished := file.with_name(f"unfinished-{name}"))
        unfinished.replace(file)
    return file


def exported(name: str) -> tuple[str, dict[str, Any]]:
    """PyTorch's ONNX file, and its inputs."""

    def save_inputs(file: Path) -> None:
        _, inputs = runtime_models.MODELS[name](importlib.import_module("torch"))
        np.savez(file, **{f"input{at}": x.numpy() for at, x in enumerate(inputs)})

    def export(file: Path) -> None:
        import torch

        with torch.no_grad():
            torch.onnx.export(*runtime_models.ready(torch, name), file, input_names=list(feed), dynamo=False)

    feed = dict(np.load(kept(f"{name}.npz", save_inputs)))
    return str(kept(f"{name}.onnx", export)), feed


def onnx_runtime(name: str, dtype: str) -> Side:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    file, feed = exported(name)

    def prepare(threads: int) -> Step:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])
        return partial(session.run, None, feed)

    return prepare


def openvino(name: str, dtype: str) -> Side:
    sys.modules["openvino_telemetry"] = None  # or the import would report itself over the network
    import openvino

    (file, feed), core = exported(name), openvino.Core()
    if dtype == "bfloat16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise NotImplementedError("OpenVINO has no bfloat16 on this processor")
    model = core.read_model(file)

    def prepare(threads: int) -> Step:
        precision = "f32" if dtype == "float32" else "bf16"
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
        request = core.compile_model(model, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"})
        infer = request.create_infer_request().infer
        return lambda: infer(feed, share_inputs=True, share_outputs=True).to_tuple()

    return prepare


def llama_cpp(name: str, dtype: str) -> Side:
    from runtime_llama_cpp import step_of, write_model

    file = kept(f"llama-{dtype}.gguf", partial(write_model, dtype=dtype))
    return partial(step_of, file, name == "llama_decode", dtype)


def estimated_ms(dtype: str, threads: int, seconds: float) -> float:
    """The quickest plain read of as many bytes as a token's weights, over llama.cpp's share."""
    from products import LLAMA

    import eagerflow as T

    T.set_num_threads(threads)
    count = sum(map(math.prod, LLAMA)) // (1 if dtype == "float32" else 2)
    buffer, row = T.ones(count // 1024, 1024), T.ones(1024)
    read_ms = min(steady_ms(read, seconds / 2) for read in (buffer.sum, lambda: buffer @ row))
    return read_ms / LLAMA_CPP_SHARES[dtype, threads]


def sample(outputs: Sequence[Any]) -> list[list[float]]:
    """Of the first output and the last."""
    flat = [
        np.asarray(x.float() if hasattr(x, "float") else x).ravel() for x in (*outputs[:1], *outputs[1:][-1:])
    ]
    return [each[:: len(each) // SAMPLES | 1].tolist() for each in flat]


SIDES: dict[str, Callable[[str, str], Side]] = {
    **{way: partial(in_library, "eagerflow", way) for way in ("eager", "compile", "trace")},
    "torch": partial(in_library, "torch", "compile"),
    "onnxruntime": onnx_runtime,
    "openvino": openvino,
    "llama.cpp": llama_cpp,
}


def race(side: str, name: str, dtype: str, seconds: float, teams: Sequence[int]) -> list[dict[str, Any]]:
    if side == "estimate":
        return [{"ms": estimated_ms(dtype, threads, seconds)} for threads in teams]
    prepare, results = SIDES[side](name, dtype), []
    for threads in teams:
        step = prepare(threads)
        step()
        results.append({"ms": steady_ms(step, seconds), "sample": sample(step())})
        del step  # so that its threads stop
    return results


if __name__ == "__main__":
    side, name, dtype, seconds, *teams = sys.argv[1:]
    print(json.dumps(race(side, name, dtype, float(seconds), list(map(int, teams)))))
