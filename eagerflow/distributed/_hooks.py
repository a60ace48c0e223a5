"""What a communication hook of DistributedDataParallel gets, and the usual hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.dtype import bfloat16, dtype, float16
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._group import Group, get_world_size
from eagerflow.distributed._reductions import all_reduce
from eagerflow.futures import Future


class GradBucket:
    """This rank's own gradients of some parameters, in one flat tensor."""

    __module__ = "eagerflow.distributed"

    def __init__(
        self, index: int, count: int, buffer: Tensor, gradients: list[Tensor], parameters: list[Tensor]
    ) -> None:
        self._index, self._count, self._buffer = index, count, buffer
        self._gradients, self._parameters = gradients, parameters

    def index(self) -> int:
        """Its place in the order in which the buckets leave."""
        return self._index

    def is_last(self) -> bool:
        return self._index == self._count - 1

    def buffer(self) -> Tensor:
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        """A view of the buffer for each of `parameters()`."""
        return self._gradients.copy()

    def parameters(self) -> list[Tensor]:
        return self._parameters.copy()


Hook = Callable[[Any, GradBucket], Future[Tensor]]


def allreduce_hook(process_group: Group, bucket: GradBucket) -> Future[Tensor]:
    """The mean over the ranks."""
    buffer = bucket.buffer().div_(get_world_size(process_group))
    work: Any = all_reduce(buffer, group=process_group, async_op=True)
    future: Future[Tensor] = work.get_future().then(lambda _: buffer)
    return future


def _compressing(narrow: dtype, hook: Hook) -> Hook:
    def compressed(state: Any, bucket: GradBucket) -> Future[Tensor]:
        wide = bucket.buffer()
        bucket.set_buffer(wide.to(narrow))
        return hook(state, bucket).then(lambda done: wide.copy_(done.value()))

    return compressed


fp16_compress_wrapper = functools.partial(_compressing, float16)
bf16_compress_wrapper = functools.partial(_compressing, bfloat16)
fp16_compress_hook, bf16_compress_hook = (
    fp16_compress_wrapper(allreduce_hook),
    bf16_compress_wrapper(allreduce_hook),
)
