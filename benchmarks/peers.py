"""What eagerflow is compared with besides PyTorch as people run it."""

import io
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from workloads import Job


def tuned(T: ModuleType, job: Job) -> Job:
    """The job with channels-last weights and images, and a fused optimizer."""
    model = job.model.to(memory_format=T.channels_last)
    batch = tuple(x.contiguous(memory_format=T.channels_last) if x.ndim == 4 else x for x in job.batch)
    optimizer = job.optimizer and (job.optimizer[0], {**job.optimizer[1], "fused": True})
    return replace(job, model=model, batch=batch, optimizer=optimizer)


def onnx_runtime(T: ModuleType, job: Job) -> Callable[[], Any]:
    """A PyTorch model's forward pass in ONNX Runtime, on as many threads, once the two outputs agree."""
    import onnxruntime

    model, input, file = job.model.eval(), job.batch[0], io.BytesIO()
    T.onnx.export(model, (input,), file, input_names=["input"], dynamo=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = T.get_num_threads()
    runtime = onnxruntime.InferenceSession(file.getvalue(), settings, providers=["CPUExecutionProvider"])
    feed = {"input": input.numpy()}
    with T.no_grad():
        expected = model(input).numpy()
    np.testing.assert_allclose(runtime.run(None, feed)[0], expected, atol=1e-4 * np.abs(expected).max())
    return lambda: runtime.run(None, feed)
