"""Stand-ins for cuDNN and cuBLAS, which compute with NumPy from the descriptors and pointers alone.

Arguments pass through ctypes as they would to the real libraries. Where the real cuDNN is installed, it
is given every descriptor too, and must accept it and agree on the output's shape.
"""

import contextlib
import ctypes
import functools
import inspect
import math
from collections import Counter
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p
from itertools import count
from types import SimpleNamespace
from unittest import mock

import numpy as np

import eagerflow as ef
from eagerflow._backends.cuda import cublas as blas
from eagerflow._backends.cuda import runtime, vendor
from eagerflow._backends.cuda.cudnn import conv, library, rnn
from eagerflow._backends.cuda.cudnn.api import Constant as C
from eagerflow._backends.cuda.cudnn.api import Performance
from eagerflow._core.dispatch.backends import forget_plans

from . import recurrent
from .memory import Violation, view

_open_real = vendor.open_library
BFLOAT16 = ef.bfloat16._numpy
CUDNN_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 9: BFLOAT16}
CUBLAS_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: BFLOAT16}
# Best first: the algorithm, whether it repeats, and its workspace. The first two must be passed over.
ALGORITHMS = [(4, 1, None), (5, 1, 2**40), (0, 0, 512), (1, 1, 256)]
_COMPUTING = ("Gemm", "Convolution", "Pooling", "BatchNormalization", "Softmax", "RNN")


@functools.cache
def real_cudnn():
    try:
        return _open_real("libcudnn.so.9", "")
    except RuntimeError:
        return None


def require(condition, what):
    if not condition:
        raise Violation(what)


def ints(address, length):
    return tuple((c_int * length).from_address(address))


def factor(address, dtype):
    return (c_double if dtype == np.float64 else c_float).from_address(address).value


def blend(target, values, alpha, beta):
    alpha, beta = factor(alpha, target.dtype), factor(beta, target.dtype)
    require(target.shape == values.shape, f"an output of shape {target.shape}, not {values.shape}")
    target[...] = alpha * values + (beta * target.astype(float) if beta else 0)


class Function:
    """What `CDLL.name` is."""

    def __init__(self, library, name, implementation):
        self.library, self.name, self.implementation, self.argtypes = library, name, implementation, None

    def __call__(self, *arguments):
        if self.argtypes is None:
            return self.implementation(*arguments)
        require(len(arguments) == len(self.argtypes), f"{self.name} got {len(arguments)} arguments")
        received = []
        ctypes.CFUNCTYPE(None, *self.argtypes)(lambda *values: received.extend(values))(*arguments)
        self.library.calls[self.name] += 1
        if self.name in self.library.refused:
            return self.library.status
        if self.library.instead and self.name.startswith(_COMPUTING):
            self.library.instead()
        else:
            self.library.dispatch(self, received)
        return 0


class StandIn:
    status = C.STATUS_NOT_SUPPORTED  # of the functions that are `refused`
    instead = None  # what is called in place of computing

    def __init__(self):
        self.objects, self.addresses, self.calls, self.refused = {}, count(64, 64), Counter(), set()

    def __getattr__(self, name):
        if not name.startswith(self.prefix):
            raise AttributeError(name)
        short = name.removeprefix(self.prefix)
        setattr(self, name, Function(self, short, self.find(short)))
        return getattr(self, name)

    def find(self, name):
        if name.startswith("Create"):
            return functools.partial(self.create, name.removeprefix("Create").removesuffix("_v2"))
        if name.startswith("Destroy"):
            return lambda address: self.objects.pop(address) and None
        return getattr(self, name.removesuffix("_v2"))

    def create(self, kind, result):
        address = c_void_p.from_address(result).value = next(self.addresses)
        self.objects[address] = SimpleNamespace(
            kind=kind, device=runtime.current_device(), stream=0, real=None
        )

    def dispatch(self, function, values):
        """Descriptors and handles arrive as their objects."""
        if not function.name.startswith(("Create", "Destroy")):
            kinds = function.argtypes
            values = [self.objects.get(v, v) if kind is c_void_p else v for v, kind in zip(values, kinds)]
            if next(iter(inspect.signature(function.implementation).parameters)) == "handle":
                found = values[0].kind, values[0].device, values[0].stream
                require(found == ("", runtime.current_device(), runtime.current_stream()), "a wrong handle")
            self.check(function, values)
        function.implementation(*values)

    def check(self, function, values):
        pass

    def SetStream(self, target, stream):
        target.stream = stream or 0


class Cublas(StandIn):
    prefix = "cublas"

    def SetMathMode(self, handle, mode):
        self.mode = mode

    def GemmEx(self, handle, *rest):
        self.GemmStridedBatchedEx(handle, *rest[:9], 0, *rest[9:12], 0, *rest[12:16], 0, 1, *rest[16:])

    def GemmStridedBatchedEx(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        beta, (batch, self.compute, _) = rest[8], rest[13:]

        def matrices(rows, columns, turned, address, kind, leading, step):
            require(leading >= (columns if turned else rows), "a leading dimension that is too small")
            strides = (step, leading, 1) if turned else (step, 1, leading)
            return view(address, (batch, rows, columns), CUBLAS_TYPES[kind], strides)

        a, b, c = (
            matrices(m, k, turn_a, *rest[:4]),
            matrices(k, n, turn_b, *rest[4:8]),
            matrices(m, n, 0, *rest[9:13]),
        )
        allowed = {np.dtype("f8"): (70,), np.dtype("f4"): (68, 77)}.get(c.dtype, (68,))
        widens = a.dtype.itemsize == 2 and c.dtype == np.float32 and self.compute == 68
        require(
            a.dtype == b.dtype and (widens or (a.dtype == c.dtype and self.compute in allowed)), "mixed types"
        )
        require(not np.may_share_memory(a, c) and not np.may_share_memory(b, c), "an output that is an input")
        blend(c, a.astype(float) @ b.astype(float), alpha, beta)


def array(descriptor, address):
    require(address and address % 16 == 0, "a null or misaligned pointer")
    return view(address, descriptor.shape, descriptor.dtype, descriptor.strides)


def values(descriptor, address):
    return array(descriptor, address).astype(float)


def pooled_shape(window, shape):
    extents = [(kernel - 1) * gap + 1 for kernel, gap in zip(window.kernel, window.dilation)]
    sizes = zip(shape[2:], window.padding, extents, window.stride, strict=True)
    return tuple((size + 2 * pad - extent) // step + 1 for size, pad, extent, step in sizes)


def taps(window, shape):
    """A padded image of zeros, its inside, and for each place in the kernel the positions that it reads."""
    frame = np.zeros((*shape[:2], *(size + 2 * pad for size, pad in zip(shape[2:], window.padding))))
    inside = frame[(..., *(slice(pad, pad + size) for size, pad in zip(shape[2:], window.padding)))]
    axes = list(zip(window.dilation, window.stride, pooled_shape(window, shape)))
    return inside, {
        tap: frame[
            (..., *(slice(at * gap, at * gap + n * step, step) for at, (gap, step, n) in zip(tap, axes)))
        ]
        for tap in np.ndindex(*window.kernel)
    }


class Cudnn(StandIn, recurrent.Recurrent):
    prefix, version = "cudnn", 90100

    def find(self, name):
        for direction in ("Forward", "BackwardData", "BackwardFilter"):
            if f"Convolution{direction}" in name:
                return functools.partial(getattr(self, name.replace(direction, "")), direction)
        return super().find(name)

    def check(self, function, values):
        if (real := real_cudnn()) and function.name.startswith("Set") and function.name != "SetStream":
            if values[0].real is None:
                values[0].real = c_void_p()
                require(
                    not getattr(real, f"cudnnCreate{values[0].kind}")(byref(values[0].real)), "no descriptor"
                )
            if function.name == "SetDropoutDescriptor":  # which needs a handle, and so a GPU
                return
            given = [each.real if isinstance(each, SimpleNamespace) else each for each in values]
            status = ctypes.CFUNCTYPE(c_int, *function.argtypes)((f"cudnn{function.name}", real))(*given)
            require(not status, f"the real cuDNN refuses {function.name} with status {status}")

    def check_shape(self, kind, output, *descriptors):
        if real := real_cudnn():
            found = (c_int * len(output.shape))()
            query = getattr(real, f"cudnnGet{kind}NdForwardOutputDim")
            status = query(*(each.real for each in descriptors), len(found), found)
            require(not status and tuple(found) == output.shape, f"the real cuDNN gives {tuple(found)}")

    def GetVersion(self):
        return self.version

    def GetErrorString(self, status):
        return f"status {status}".encode()

    def GetLastErrorString(self, message, size):
        pass

    def SetTensorNdDescriptor(self, target, kind, rank, shape, strides):
        target.dtype, target.shape, target.strides = CUDNN_TYPES[kind], ints(shape, rank), ints(strides, rank)

    def SetFilterNdDescriptor(self, target, kind, format, rank, shape):
        target.dtype, target.shape = CUDNN_TYPES[kind], ints(shape, rank)
        order = [0, *range(2, rank), 1] if format == C.TENSOR_NHWC else list(range(rank))
        target.strides = [
            math.prod(target.shape[d] for d in order[order.index(dim) + 1 :]) for dim in range(rank)
        ]

    def SetConvolutionNdDescriptor(self, target, rank, padding, stride, dilation, mode, kind):
        require(mode == C.CROSS_CORRELATION and rank > 1, "another kind of convolution")
        target.padding, target.stride, target.dilation = (
            ints(each, rank) for each in (padding, stride, dilation)
        )
        target.dtype, target.groups, target.math = CUDNN_TYPES[kind], 1, C.DEFAULT_MATH

    def SetConvolutionGroupCount(self, target, groups):
        target.groups = groups

    def SetConvolutionMathType(self, target, math):
        target.math = math

    def _roles(self, direction, first, second, window, result):
        x, w, y = {
            "Forward": (first, second, result),
            "BackwardData": (result, first, second),
            "BackwardFilter": (first, result, second),
        }[direction]
        require(
            [each.kind for each in (x, w, y)] == ["TensorDescriptor", "FilterDescriptor", "TensorDescriptor"],
            "order",
        )
        require(window.dtype == (np.float64 if x.dtype == np.float64 else np.float32), "the computing type")
        window.kernel = w.shape[2:]
        require(x.dtype == w.dtype == y.dtype and x.shape[1] == w.shape[1] * window.groups, "the channels")
        require(y.shape == (x.shape[0], w.shape[0], *pooled_shape(window, x.shape)), "the output's shape")
        self.check_shape("Convolution", y, window, x, w)
        return x, w, y

    def GetConvolutionAlgorithm_v7(
        self, direction, handle, first, second, window, result, room, length, found
    ):
        self._roles(direction, first, second, window, result)
        c_int.from_address(length).value = len(ALGORITHMS)
        for entry, (algorithm, repeats, nbytes) in zip((Performance * room).from_address(found), ALGORITHMS):
            entry.algo, entry.determinism, entry.memory = algorithm, repeats, nbytes or 0
            entry.status, entry.mathType = 0 if nbytes else C.STATUS_NOT_SUPPORTED, C.DEFAULT_MATH

    def FindConvolutionAlgorithmEx(self, direction, handle, first, a, second, b, window, result, c, *rest):
        room, length, found, scratch, nbytes = rest
        array(first, a), array(second, b), array(result, c), view(scratch, (nbytes,), np.uint8)
        self.GetConvolutionAlgorithm_v7(direction, handle, first, second, window, result, room, length, found)
        entries = (Performance * len(ALGORITHMS)).from_address(found)
        entries[0] = entries[-1]  # measuring disagrees with the ranking

    def GetConvolutionWorkspaceSize(self, direction, handle, first, second, window, result, algorithm, size):
        self._roles(direction, first, second, window, result)
        c_size_t.from_address(size).value = next(each[2] for each in ALGORITHMS if each[0] == algorithm)

    def Convolution(self, direction, handle, alpha, first, a, second, b, window, algorithm, *rest):
        scratch, nbytes, beta, result, c = rest
        x, w, y = self._roles(direction, first, second, window, result)
        require(nbytes >= next(each[2] for each in ALGORITHMS if each[0] == algorithm), "the workspace")
        view(scratch, (nbytes,), np.uint8)[...] = 0xFF
        self.algorithm, self.math = algorithm, window.math
        a, b, groups = values(first, a), values(second, b), window.groups
        (inside, reads), total = taps(window, x.shape), np.zeros(result.shape)

        def images(each):
            return each.reshape(len(each), groups, each.shape[1] // groups, -1)

        def matrices(each):
            return np.ascontiguousarray(each).reshape(groups, -1, w.shape[1])

        if direction != "BackwardData":
            inside[...] = a
        for tap, read in reads.items():
            if direction == "Forward":
                total += (matrices(b[(..., *tap)]) @ images(read)).reshape(y.shape)
            elif direction == "BackwardData":
                read += (matrices(a[(..., *tap)]).mT @ images(b)).reshape(read.shape)
            else:
                total[(..., *tap)] = (images(b) @ images(read).mT).sum(0).reshape(w.shape[:2])
        blend(array(result, c), inside if direction == "BackwardData" else total, alpha, beta)

    def SetPoolingNdDescriptor(self, target, mode, nan, rank, kernel, padding, stride):
        target.kernel, target.padding, target.stride = (
            ints(each, rank) for each in (kernel, padding, stride)
        )
        target.dilation, target.mode = (1,) * rank, mode

    def _divisors(self, window, x, y):
        self.check_shape("Pooling", y, window, x)
        require(y.shape == (*x.shape[:2], *pooled_shape(window, x.shape)), "the output's shape")
        inside, reads = taps(window, x.shape)
        inside[...] = 1
        return sum(reads.values()) if window.mode == C.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING else len(reads)

    def PoolingForward(self, handle, window, alpha, x, input, beta, y, output):
        inside, reads = taps(window, x.shape)
        inside[...] = values(x, input)
        blend(array(y, output), sum(reads.values()) / self._divisors(window, x, y), alpha, beta)

    def PoolingBackward(self, handle, window, alpha, y, output, dy, grad, x, input, beta, dx, result):
        array(y, output), array(x, input)
        inside, reads = taps(window, dx.shape)
        for read in reads.values():
            read += values(dy, grad) / self._divisors(window, dx, dy)
        blend(array(dx, result), inside, alpha, beta)

    def _vectors(self, mode, x, vector, *addresses):
        shape = (1, x.shape[1], 1, 1) if mode == C.BATCHNORM_SPATIAL else (1, *x.shape[1:])
        wanted = np.float64 if x.dtype == np.float64 else np.float32
        require(vector.shape == shape and vector.dtype == wanted, "the vectors' descriptor")
        return [array(vector, each) for each in addresses]

    def BatchNormalizationForwardInference(
        self, handle, mode, alpha, beta, x, input, y, output, vector, *rest
    ):
        require(input != output, "batch norm in place")
        scale, bias, mean, variance = self._vectors(mode, x, vector, *rest[:4])
        blend(
            array(y, output),
            (values(x, input) - mean) / np.sqrt(variance + rest[4]) * scale + bias,
            alpha,
            beta,
        )

    def BatchNormalizationForwardTraining(
        self, handle, mode, alpha, beta, x, input, y, output, vector, *rest
    ):
        scale, bias, share, running_mean, running_variance, eps, *saved = rest
        require(input != output, "batch norm in place")
        scale, bias, *running = self._vectors(mode, x, vector, scale, bias, running_mean, running_variance)
        input, over = values(x, input), {"axis": (0, 2, 3), "keepdims": True}
        mean = input.mean(**over)
        blend(array(y, output), (input - mean) / np.sqrt(input.var(**over) + eps) * scale + bias, alpha, beta)
        for target, new in zip(running, (mean, input.var(ddof=1, **over))):
            target[...] = (1 - share) * target + share * new
        for target, new in zip(
            self._vectors(mode, x, vector, *saved), (mean, (input.var(**over) + eps) ** -0.5)
        ):
            target[...] = new

    def BatchNormalizationBackward(self, handle, mode, alpha, beta, vector_alpha, vector_beta, *rest):
        x, input, dy, grad, dx, result, vector, scale, dscale, dbias, _, mean, invstd = rest
        scale, dscale, dbias, mean, invstd = self._vectors(
            mode, x, vector, scale, dscale, dbias, mean, invstd
        )
        grad, normal, over = (
            values(dy, grad),
            (values(x, input) - mean) * invstd,
            {"axis": (0, 2, 3), "keepdims": True},
        )
        centred = grad - grad.mean(**over) - normal * (grad * normal).mean(**over)
        blend(array(dx, result), centred * scale * invstd, alpha, beta)
        blend(dscale, (grad * normal).sum(**over), vector_alpha, vector_beta)
        blend(dbias, grad.sum(**over), vector_alpha, vector_beta)

    def SoftmaxForward(self, handle, algorithm, mode, alpha, x, input, beta, y, output):
        require(input != output, "softmax in place")
        input, over = values(x, input), {"axis": 1 if mode else (1, 2, 3), "keepdims": True}
        input -= input.max(**over)
        input -= np.log(np.exp(input).sum(**over))
        blend(array(y, output), input if algorithm == C.SOFTMAX_LOG else np.exp(input), alpha, beta)

    def SoftmaxBackward(self, handle, algorithm, mode, alpha, y, output, dy, grad, beta, dx, result):
        output, grad, over = (
            values(y, output),
            values(dy, grad),
            {"axis": 1 if mode else (1, 2, 3), "keepdims": True},
        )
        if algorithm == C.SOFTMAX_LOG:
            blend(array(dx, result), grad - np.exp(output) * grad.sum(**over), alpha, beta)
        else:
            blend(array(dx, result), output * (grad - (grad * output).sum(**over)), alpha, beta)

    def SetDropoutDescriptor(self, target, handle, probability, states, nbytes, seed):
        require(probability == 0, "dropout with no states")

    def SetRNNDescriptor_v8(self, target, algorithm, cell, bias, both, skip, kind, precision, math, *rest):
        target.features, target.hidden, projection, target.layers, _, flags = rest
        require(projection == target.hidden and not (algorithm or skip or flags), "another kind of layer")
        require(precision == (kind if kind == C.DATA_DOUBLE else C.DATA_FLOAT), "the computing type")
        target.cell, target.bias, target.directions = cell, bias == C.RNN_DOUBLE_BIAS, 1 + both
        target.dtype, target.math = np.dtype(CUDNN_TYPES[kind]), math

    def SetRNNDataDescriptor(self, target, kind, layout, steps, batch, width, lengths, fill):
        lengths = ints(lengths, batch)
        require(layout == C.RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, "another layout")
        require(lengths == tuple(sorted(lengths, reverse=True)) and lengths[0] == steps, "the lengths")
        target.sizes = [sum(length > step for length in lengths) for step in range(steps)]
        target.dtype, target.shape, target.strides = CUDNN_TYPES[kind], (sum(lengths), width), None


cudnn, cublas = Cudnn(), Cublas()


def forget():
    for cached in (conv._call, rnn._network, library.tensor, library.library, blas.library):
        cached.cache_clear()
    forget_plans()


@contextlib.contextmanager
def installed(instead=None):
    """Make the stand-ins the libraries for a block."""

    def open_library(soname, remedy):
        return cudnn if "cudnn" in soname else cublas

    with mock.patch.multiple(vendor, open_library=open_library, cuda_major=lambda: 12):
        forget()
        cudnn.instead = cublas.instead = instead
        try:
            yield
        finally:
            cudnn.refused, cudnn.status, cudnn.gap = set(), StandIn.status, 0
            forget()
