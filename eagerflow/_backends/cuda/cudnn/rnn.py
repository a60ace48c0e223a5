"""Stacks of recurrent layers, which read their weights in place if those lie as cuDNN wants them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from itertools import accumulate
from typing import Any

from eagerflow._backends.cuda import vendor
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.switches import switches
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import CACHE_SIZE, Spec, contiguous_spec
from eagerflow._geometry.recurrent import Stack

from .api import Constant
from .library import (
    ALIGNMENT,
    computing_dtype,
    data_type,
    ints,
    library,
    math_type,
    planner,
    readable,
    tensor,
    zeros,
)  # fmt: skip


class _Network:
    """The layers' descriptor, and where in its weight space cuDNN wants each of the op's weights."""

    def __init__(self, stack: Stack, dtype: dtypes.dtype, device: Any, tf32: bool) -> None:
        kind, cudnn = data_type(dtype), library()
        self.dropout, self.descriptor = cudnn.create("DropoutDescriptor"), cudnn.create("RNNDescriptor")
        cudnn.SetDropoutDescriptor(self.dropout, cudnn.handle(), 0.0, None, 0, 0)
        cudnn.SetRNNDescriptor_v8(
            self.descriptor, Constant.RNN_ALGO_STANDARD, Constant[stack.cell.upper()],
            Constant.RNN_DOUBLE_BIAS if stack.bias else Constant.RNN_NO_BIAS,
            Constant.BIDIRECTIONAL if stack.directions == 2 else Constant.UNIDIRECTIONAL,
            Constant.LINEAR_INPUT, kind, data_type(computing_dtype(dtype)), math_type(dtype, tf32),
            *ints((stack.features, stack.hidden, stack.hidden, stack.layers)),
            self.dropout, Constant.RNN_PADDED_IO_DISABLED,
        )  # fmt: skip
        nbytes = c_size_t()
        cudnn.GetRNNWeightSpaceSize(cudnn.handle(), self.descriptor, byref(nbytes))
        self.space = contiguous_spec((-(-nbytes.value // dtype.itemsize),), dtype, device)
        self.nbytes, self.shapes = nbytes.value, stack.weight_shapes
        starts = self._starts(stack)
        self.places = [slice(start, start + math.prod(shape)) for start, shape in zip(starts, self.shapes)]
        *self.packed_starts, end = accumulate(map(math.prod, self.shapes), initial=0)
        self.packed = starts == self.packed_starts and end == self.space.numel

    def _starts(self, stack: Stack) -> list[int]:
        """cuDNN is asked for each gate's rows, which must follow one another as they do in a weight."""
        cudnn, itemsize, space = library(), self.space.dtype.itemsize, workspace(self.nbytes)
        unread = cudnn.create("TensorDescriptor"), cudnn.create("TensorDescriptor")
        matrices, biases = [], []
        for layer in range(stack.layers * stack.directions):
            for gate in range(2 * stack.gates):  # those of the input, then those of the state
                matrix, bias = c_void_p(), c_void_p()
                cudnn.GetRNNWeightParams(
                    cudnn.handle(), self.descriptor, layer, self.nbytes, pointer(space), gate,
                    unread[0], byref(matrix), unread[1], byref(bias),
                )  # fmt: skip
                matrices.append(matrix.value or 0)
                biases.append(bias.value or 0)
        found, starts = [(address - pointer(space)) // itemsize for address in matrices + biases], []
        for at, shape in enumerate(self.shapes):
            gates, size = found[at * stack.gates : (at + 1) * stack.gates], math.prod(shape)
            if gates[0] < 0 or gates != list(range(gates[0], gates[0] + size, size // stack.gates)):
                raise vendor.Unsupported
            starts.append(gates[0])
        return starts

    def weight_space(self, weights: Sequence[Any], contiguous: bool) -> Any:
        """An array that starts the weight space: the first weight if the block is intact, or else a copy."""
        first, itemsize = pointer(weights[0]), self.space.dtype.itemsize
        if self.packed and contiguous and first % ALIGNMENT == 0:
            found = zip(weights, self.packed_starts)
            if all(pointer(weight) == first + start * itemsize for weight, start in found):
                return weights[0]
        space = zeros(self.space)
        for weight, place in zip(weights, self.places):
            space[place].reshape(weight.shape)[...] = weight
        return space


_network = functools.lru_cache(CACHE_SIZE)(_Network)


class _Run:
    """The layers over one batch. Sequences of one length are packed ones too."""

    def __init__(self, stack: Stack, input: Spec, weights: Sequence[Spec], training: bool) -> None:
        self.network = _network(
            stack._replace(batch_sizes=()), input.dtype, input.device, switches.cudnn_tf32
        )
        self.contiguous = all(each.contiguous for each in weights)
        self.mode = Constant.FWD_MODE_TRAINING if training else Constant.FWD_MODE_INFERENCE
        output_size = sum(stack.batch_sizes) * stack.directions * stack.hidden
        if max(input.numel, output_size, math.prod(stack.state_shape)) > vendor.INT_MAX:
            raise vendor.Unsupported
        cudnn, sizes = library(), stack.batch_sizes
        lengths: list[int] = []
        for steps in range(len(sizes), 0, -1):
            lengths += [steps] * (sizes[steps - 1] - len(lengths))
        self.inputs, self.outputs = cudnn.create("RNNDataDescriptor"), cudnn.create("RNNDataDescriptor")
        for data, width in ((self.inputs, stack.features), (self.outputs, stack.directions * stack.hidden)):
            cudnn.SetRNNDataDescriptor(
                data, data_type(input.dtype), Constant.RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                len(sizes), sizes[0], width, ints(lengths), None,
            )  # fmt: skip
        self.state = tensor(stack.state_shape, input.dtype)
        work, reserve = c_size_t(), c_size_t()
        cudnn.GetRNNTempSpaceSizes(
            cudnn.handle(), self.network.descriptor, self.mode, self.inputs, byref(work), byref(reserve)
        )
        self.work, self.reserve = work.value, reserve.value


@planner("rnn_stack")
def _forward(input: Spec, h0: Spec, c0: Spec | None, stack: Stack, training: bool, *rest: Any) -> Kernel:
    plan, cudnn = _Run(stack, input, rest[:-4], training), library()

    def run(input: Any, h0: Any, c0: Any, stack: Stack, training: bool, *rest: Any) -> None:
        *weights, output, h, c, reserve = rest
        input, h0, c0 = map(readable, (input, h0, c0))
        space, scratch = plan.network.weight_space(weights, plan.contiguous), workspace(plan.work)
        cudnn.RNNForward(
            cudnn.handle(), plan.network.descriptor, plan.mode, None, plan.inputs, pointer(input),
            plan.outputs, pointer(output), plan.state, pointer(h0), pointer(h), plan.state, pointer(c0),
            pointer(c), plan.network.nbytes, pointer(space),
            plan.work, pointer(scratch), plan.reserve, pointer(reserve),
        )  # fmt: skip

    reserve = input.like((max(plan.reserve, 1),), dtypes.uint8) if training else None
    return Kernel(run, row_major(input=input, h0=h0, c0=c0), [*rest[-4:-1], reserve])


@planner("rnn_stack_backward")
def _backward(doutput: Spec, dh: Spec, dc: Spec | None, output: Spec, *rest: Any) -> Kernel | None:
    reserve, input, h0, c0, stack, _, *weights = rest[:-4]
    plan, cudnn = _Run(stack, input, weights, training=True), library()
    network = plan.network
    if reserve.numel != max(plan.reserve, 1):  # a switch has changed since the forward pass
        return None

    def run(doutput: Any, dh: Any, dc: Any, output: Any, reserve: Any, *rest: Any) -> None:
        input, h0, c0, _, _, *weights, dinput, dh0, dc0, dweights = rest
        doutput, dh, dc, output, input, h0, c0 = map(readable, (doutput, dh, dc, output, input, h0, c0))
        space, scratch = network.weight_space(weights, plan.contiguous), workspace(plan.work)
        reserve = reserve.copy()  # cuDNN overwrites it, and the graph may be used again
        temporaries = plan.work, pointer(scratch), plan.reserve, pointer(reserve)
        cudnn.RNNBackwardData_v8(
            cudnn.handle(), network.descriptor, None, plan.outputs, pointer(output), pointer(doutput),
            plan.inputs, pointer(dinput), plan.state, pointer(h0), pointer(dh), pointer(dh0),
            plan.state, pointer(c0), pointer(dc), pointer(dc0), network.nbytes, pointer(space),
            *temporaries,
        )  # fmt: skip
        if dweights is None:
            return
        dweights[...] = 0
        dspace = dweights if network.packed else zeros(network.space)
        cudnn.RNNBackwardWeights_v8(
            cudnn.handle(), network.descriptor, Constant.WGRAD_MODE_ADD, None, plan.inputs, pointer(input),
            plan.state, pointer(h0), plan.outputs, pointer(output), network.nbytes, pointer(dspace),
            *temporaries,
        )  # fmt: skip
        if not network.packed:
            for start, place in zip(network.packed_starts, network.places):
                dweights[start : start + place.stop - place.start] = dspace[place]

    return Kernel(run, row_major(doutput=doutput, dh=dh, dc=dc, output=output, input=input, h0=h0, c0=c0))
