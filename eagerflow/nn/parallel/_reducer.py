"""Averaging one model's gradients over the ranks while backward goes on.

Every rank sends every bucket, in one order, whichever parameters it used. A reducer has a channel of its
own, so that order is independent of other models' and of the program's own collectives.
"""

from __future__ import annotations

import math
import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._channel import Channel
from eagerflow.distributed._group import Group, ProcessGroup, refuse_child, required
from eagerflow.distributed._hooks import GradBucket
from eagerflow.distributed._job import DistError
from eagerflow.distributed._staging import describe
from eagerflow.futures import Future
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parallel._backward import Survey, follow_backward
from eagerflow.nn.parallel._buckets import NAME, Bucket, batches, broadcast_together, copy_from

_FIRST_BUCKET = 1 << 20  # bytes: a small one starts the exchange early
_BROADCAST_BATCH = 1 << 26
_FORWARDS_KEPT = 1024


class Reducer:
    def __init__(
        self, module: Module, group: Group, bucket_bytes: float, buffers: bool, unused: bool, views: bool
    ) -> None:
        self._module, self._given_group, self._bucket_bytes = module, group, bucket_bytes
        self._broadcasts_buffers, self._skips_unused, self._as_views = buffers, unused, views
        self._ignored = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self._forwards: deque[tuple[int, int]] = deque(maxlen=_FORWARDS_KEPT)  # ranges of node orders
        self._expects_backward = False
        self._buckets: list[Bucket] = []
        self._layout: list[Any] = []
        self._started: list[Any] | None = None  # during backward, the work of each bucket that has left
        self._joining: tuple[bool, bool] | None = None
        self.hook: Callable[[GradBucket], Any] | None = None
        follow_backward(self)

    @cached_property
    def _group(self) -> ProcessGroup:
        """Made on first use, so that one rank alone can copy the model."""
        parent = required(NAME, self._given_group)
        channel: Any = parent._channel.derive(f"{NAME}()", range(parent.size()), parent._channel.timeout)
        group = ProcessGroup(channel, parent._backend, parent.bound_device_id)
        weakref.finalize(self, channel.job.orphans.append, group).atexit = False
        while channel.job.orphans:  # not closed by the collector, which may run on their own threads
            channel.job.orphans.pop()._close()
        return group

    @property
    def _channel(self) -> Channel:
        return self._group._channel

    def _parameters(self) -> dict[str, Tensor]:
        return {name: each for name, each in self._module.named_parameters() if name not in self._ignored}

    def _buffers(self) -> dict[str, Tensor]:
        named = self._module.named_buffers() if self._broadcasts_buffers else ()
        return {name: each for name, each in named if name not in self._ignored}

    def check_models_match(self) -> None:
        own = [
            f"{name} ({describe(each)}{', trained' * each.requires_grad})"
            for name, each in (self._parameters() | self._buffers()).items()
        ]
        first, *others = self._channel.gathered(f"{NAME}()", [*own, "nothing more"])
        members = self._channel.members
        for rank, other in zip(members[1:], others):
            for expected, found in zip(first, other):
                if expected != found:
                    raise DistError(
                        f"{NAME}: the model differs between ranks: where rank {members[0]} has {expected}, "
                        f"rank {rank} has {found}; build the same model on every rank"
                    )

    def copy_state_from(self, root: int) -> None:
        copy_from(root, self._group, list((self._parameters() | self._buffers()).values()), _BROADCAST_BATCH)

    def note_forward(self, before: int, after: int, synchronise: bool) -> None:
        """The nodes with orders between these two are those of a forward pass."""
        self._expects_backward = synchronise
        if synchronise:
            self._forwards.appendleft((after, before))

    def prepare_for_backward(self, outputs: Any) -> None:
        """As PyTorch's, for a backward that is called inside forward: the next one is synchronised."""
        self._expects_backward = True

    def _rebuild_buckets(self) -> bool:
        return self._arrange()

    def _delay_all_reduce(self) -> None:
        """PyTorch holds back a static graph's first gradients until this call. Here they have been sent."""

    def _concerns(self, survey: Survey) -> bool:
        orders = survey.orders
        if any(bisect_left(orders, low) < bisect_left(orders, high) for low, high in self._forwards):
            return True
        # A forward pass that only returns a parameter makes no node.
        parameters = self._parameters().values() if self._expects_backward else ()
        return any(each._ef_node in survey.last_use for each in parameters)

    def _arrange(self) -> bool:
        """Whether anything is trained. Parameters may have been frozen, thawed or converted since."""
        trained = {name: each for name, each in self._parameters().items() if each.requires_grad}
        layout = [(id(each), each._ef_memory.spec) for each in trained.values()]
        if trained and layout != self._layout:
            names = {id(each): name for name, each in trained.items()}
            first = min(_FIRST_BUCKET, self._bucket_bytes)
            parts = list(batches(list(reversed(trained.values())), first, self._bucket_bytes))
            self._buckets = [
                Bucket(
                    self._group, part, [names[id(each)] for each in part], f"bucket {index} of {len(parts)}"
                )
                for index, part in enumerate(parts, 1)
            ]
            self._layout = layout
        return bool(trained)

    @contextmanager
    def follow(self, survey: Survey) -> Iterator[None]:
        if self._started is not None:
            self._check_nested(survey, len(self._started))
        if self._started is not None or not (self._concerns(survey) and self._arrange()):
            yield
            return
        if survey.run.create:
            raise NotImplementedError(
                f"{NAME}: backward(create_graph=True) is not supported; use autograd.grad(create_graph=True)"
            )
        refuse_child(NAME)
        self._expects_backward = False
        training = self._roll_call(True) if self._joining else list(range(self._group.size()))
        share = 1 / (len(training) if self._joining and not self._joining[0] else self._group.size())
        with self._ef_step(share, training[0]):
            if survey.run.needed is None:
                self._schedule(survey, share)
            yield

    def _check_nested(self, survey: Survey, sent: int) -> None:
        if any(
            each._ef_node in survey.last_use for bucket in self._buckets[:sent] for each in bucket.parameters
        ):
            raise RuntimeError(
                f"{NAME}: a backward() inside backward reached a parameter whose gradient was already sent; "
                "use eagerflow.utils.checkpoint, or find_unused_parameters=False"
            )

    def _schedule(self, survey: Survey, share: float) -> None:
        """Have each bucket leave as soon as it, and those before it, are whole."""
        if_unused = -math.inf if self._skips_unused else math.inf
        order: float = survey.orders[0]
        for bucket in self._buckets:
            uses = (survey.last_use.get(each._ef_node, if_unused) for each in bucket.parameters)  # type: ignore[arg-type]
            if (order := max(order, *uses)) == math.inf:
                break
            survey.pause_after(order, partial(self._send, survey, bucket, share))

    def _start(self, bucket: Bucket, share: float | None) -> Any:
        if (hook := self.hook) is None:
            return bucket.start(share)

        def hooked(*parts: Any) -> Any:
            future = hook(GradBucket(self._buckets.index(bucket), len(self._buckets), *parts))
            if not isinstance(future, Future):
                raise TypeError(
                    f"{NAME}: a communication hook must give a Future, got {type(future).__name__}"
                )
            return future

        return bucket.start(share, hooked)

    def _send(self, survey: Survey, bucket: Bucket, share: float) -> None:
        survey.accumulate_now([each._ef_node for each in bucket.parameters])
        assert self._started is not None
        self._started.append(self._start(bucket, share))

    @contextmanager
    def _ef_step(self, share: float | None, buffers_root: int) -> Iterator[None]:
        """One exchange. Buckets that have not left by the end of the block leave then."""
        started = self._started = []
        try:
            yield
            with switched(grad_enabled=False):
                started += [self._start(bucket, share) for bucket in self._buckets[len(started) :]]
                for batch in batches(list(self._buffers().values()), _BROADCAST_BATCH, _BROADCAST_BATCH):
                    broadcast_together(self._group, batch, "the buffers", buffers_root)
                for bucket, work in zip(self._buckets, started):
                    if work.wait() and share is not None:
                        bucket.hand_out(work._value, self._as_views)
                self._channel.settle()
        except BaseException:
            self._layout = []  # the thread may still be writing these buckets
            self._channel.discard()
            raise
        finally:
            self._started = None

    def _roll_call(self, training: bool) -> list[int]:
        """The ranks that still have batches."""
        answers = self._channel.gathered(f"{NAME}.join()", training)
        if self._joining and self._joining[1] and any(answers) and not all(answers):
            raise RuntimeError(f"{NAME}.join: rank {answers.index(False)} has exhausted its inputs")
        return [rank for rank, answer in enumerate(answers) if answer]

    @contextmanager
    def join(self, divide_by_all: bool, throw: bool) -> Iterator[None]:
        self._joining = divide_by_all, throw
        try:
            yield
            last = None
            while training := self._roll_call(False):
                last = training[0]
                self._arrange()
                with self._ef_step(None, last):
                    pass
            # A rank that never stood in has trained to the end.
            known = self._channel.gathered(f"the end of {NAME}.join()", last)
            if any(each is not None for each in known):
                self.copy_state_from(known.index(None))
        finally:
            self._joining = None
