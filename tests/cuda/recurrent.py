"""The cuDNN stand-in's recurrent layers. Its weight order is the one that the backend expects."""

from ctypes import c_size_t, c_void_p
from itertools import accumulate, pairwise

import numpy as np

from eagerflow._backends.cuda.cudnn.api import Constant as C

from .memory import Violation, view

_WORK = 384


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _step(cell, terms, recurrent, h, c):
    """The new h and c, and what takes their gradients to those of both terms and, directly, the old state."""
    if cell == C.LSTM:
        i, f, g, o = np.split(terms + recurrent, 4, 1)
        i, f, g, o = _sigmoid(i), _sigmoid(f), np.tanh(g), _sigmoid(o)
        t = np.tanh(f * c + i * g)

        def back(dh, dc):
            dc = dc + dh * o * (1 - t * t)
            d = np.hstack(
                [dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g), dh * t * o * (1 - o)]
            )
            return d, d, 0, dc * f

        return o * t, f * c + i * g, back
    if cell == C.GRU:
        (xr, xz, xn), (hr, hz, hn) = np.split(terms, 3, 1), np.split(recurrent, 3, 1)
        r, z = _sigmoid(xr + hr), _sigmoid(xz + hz)
        n = np.tanh(xn + r * hn)

        def back(dh, dc):
            dn = dh * (1 - z) * (1 - n * n)
            gates = [dn * hn * r * (1 - r), dh * (h - n) * z * (1 - z)]
            return np.hstack([*gates, dn]), np.hstack([*gates, dn * r]), dh * z, dc

        return (1 - z) * n + z * h, c, back
    new = np.tanh(terms + recurrent) if cell == C.RNN_TANH else np.maximum(terms + recurrent, 0)
    slope = 1 - new * new if cell == C.RNN_TANH else new > 0
    return new, c, lambda dh, dc: (dh * slope, dh * slope, 0, dc)


def _array(descriptor, address):
    if not address or address % 16:
        raise Violation("a null or misaligned pointer")
    return view(address, descriptor.shape, descriptor.dtype, descriptor.strides)


class Recurrent:
    gap = 0  # elements after each weight: another cuDNN might lay them out otherwise

    def _layout(self, rnn):
        """The start and shape of each direction's two matrices and two biases; and the size."""
        width = {C.LSTM: 4, C.GRU: 3}.get(rnn.cell, 1) * rnn.hidden
        places, end = [[] for _ in range(rnn.layers * rnn.directions)], 0
        for matrices in (True, False)[: 1 + rnn.bias]:
            for at, group in enumerate(places):
                for columns in (
                    rnn.features if at < rnn.directions else rnn.hidden * rnn.directions,
                    rnn.hidden,
                ):
                    group.append((end, (width, columns) if matrices else (width,)))
                    end += int(np.prod(group[-1][1])) + self.gap
        return places, end * rnn.dtype.itemsize

    def _weights(self, rnn, nbytes, address):
        places, size = self._layout(rnn)
        if nbytes != size or address % 16:
            raise Violation("the weight space's size or alignment")
        view(address, (size,), np.uint8)
        return [
            [view(address + at * rnn.dtype.itemsize, shape, rnn.dtype) for at, shape in each]
            for each in places
        ]

    def GetRNNWeightSpaceSize(self, handle, rnn, size):
        c_size_t.from_address(size).value = self._layout(rnn)[1]

    def GetRNNWeightParams(self, handle, rnn, layer, nbytes, address, gate, _, matrix, __, bias):
        if not self.instead:  # on the stub, no memory is behind the address
            self._weights(rnn, nbytes, address)
        group = self._layout(rnn)[0][layer]
        side, gate = divmod(gate, group[0][1][0] // rnn.hidden)
        for result, (start, shape) in zip((matrix, bias), group[side::2]):
            start += gate * rnn.hidden * int(np.prod(shape[1:]))
            c_void_p.from_address(result).value = address + start * rnn.dtype.itemsize

    def GetRNNTempSpaceSizes(self, handle, rnn, mode, x, work, reserve):
        c_size_t.from_address(work).value = _WORK
        c_size_t.from_address(reserve).value = self._reserve_size(rnn, x) if mode else 0

    def _reserve_size(self, rnn, x):
        """Room for a mark, the input and the weights' gradients, in float64."""
        return 8 * (1 + x.shape[0] * x.shape[1] + self._layout(rnn)[1] // rnn.dtype.itemsize + rnn.math)

    def _reserve(self, rnn, x, work, scratch, nbytes, address):
        if work < _WORK or nbytes < self._reserve_size(rnn, x):
            raise Violation("the workspace or the reserve is too small")
        view(scratch, (work,), np.uint8)[...] = 0xFF
        reserve = view(address, (nbytes // 8,), np.float64)
        return np.split(reserve, [1, 1 + x.shape[0] * x.shape[1]])

    def _unroll(self, rnn, x, rows, weights, state, hx, cx):
        """The output, the last state, and for each layer the record of its steps."""
        if state.shape != (len(weights), x.sizes[0], rnn.hidden) or x.shape[1] != rnn.features:
            raise Violation("the state's or the input's shape")
        h = _array(state, hx).astype(float)
        c = _array(state, cx).astype(float) if rnn.cell == C.LSTM else np.zeros_like(h)
        steps, tape = list(pairwise(accumulate(x.sizes, initial=0))), []
        for layer in range(rnn.layers):
            output = np.zeros((len(rows), rnn.directions, rnn.hidden))
            tape.append((rows, []))
            for way in range(rnn.directions):
                at = layer * rnn.directions + way
                w, r, bw, br = [*(each.astype(float) for each in weights[at]), 0, 0][:4]
                for start, stop in steps[:: -1 if way else 1]:
                    live = at, slice(stop - start)
                    old = h[live].copy()
                    terms = rows[start:stop] @ w.T + bw, old @ r.T + br
                    h[live], c[live], back = _step(rnn.cell, *terms, old, c[live].copy())
                    output[start:stop, way] = h[live]
                    tape[-1][1].append((way, live, slice(start, stop), old, w, r, back))
            rows = output.reshape(len(rows), -1)
        return rows, h, c, tape

    def RNNForward(self, handle, rnn, mode, lengths, x, input, y, output, state, hx, hy, _, cx, cy, *rest):
        rows, self.weight_space = _array(x, input).astype(float), rest[1]
        _array(y, output)[...], h, c, _ = self._unroll(
            rnn, x, rows, self._weights(rnn, *rest[:2]), state, hx, cx
        )
        _array(state, hy)[...] = h
        if rnn.cell == C.LSTM:
            _array(state, cy)[...] = c
        if mode == C.FWD_MODE_TRAINING:
            mark, kept, _ = self._reserve(rnn, x, *rest[2:])
            mark[...], kept[...] = 1, rows.ravel()

    def RNNBackwardData_v8(self, handle, rnn, lengths, y, output, dy, x, dx, state, hx, dhy, dhx, _, *rest):
        cx, dcy, dcx, nbytes, space, *temporaries = rest
        mark, kept, for_weights = self._reserve(rnn, x, *temporaries)
        if mark[0] != 1:
            raise Violation("the reserve is not as the forward pass left it")
        weights = self._weights(rnn, nbytes, space)
        tape = self._unroll(rnn, x, kept.reshape(x.shape), weights, state, hx, cx)[-1]
        _array(y, output)
        grad, dh = _array(y, dy).astype(float), _array(state, dhy).astype(float)
        dc = _array(state, dcy).astype(float) if rnn.cell == C.LSTM else np.zeros_like(dh)
        dweights = [[np.zeros(each.shape) for each in group] for group in weights]
        for rows, steps in reversed(tape):
            doutput, grad = grad.reshape(len(rows), rnn.directions, -1), np.zeros_like(rows)
            for way, live, span, old, w, r, back in reversed(steps):
                dterms, drecurrent, direct, dc[live] = back(dh[live] + doutput[span, way], dc[live])
                dh[live] = drecurrent @ r + direct
                grad[span] += dterms @ w
                shares = dterms.T @ rows[span], drecurrent.T @ old, dterms.sum(0), drecurrent.sum(0)
                for total, share in zip(dweights[live[0]], shares):
                    total += share
        _array(x, dx)[...], _array(state, dhx)[...] = grad, dh
        if rnn.cell == C.LSTM:
            _array(state, dcx)[...] = dc
        flat = np.concatenate([each.ravel() for group in dweights for each in group])
        mark[...], for_weights[: len(flat)] = 2, flat

    def RNNBackwardWeights_v8(self, handle, rnn, add, lengths, x, input, state, hx, y, output, *rest):
        mark, _, flat = self._reserve(rnn, x, *rest[2:])
        if mark[0] != 2 or add != C.WGRAD_MODE_ADD:
            raise Violation("the data's gradient must come first")
        _array(x, input), _array(state, hx), _array(y, output)
        for group in self._weights(rnn, *rest[:2]):
            for each in group:
                each[...], flat = (
                    each.astype(float) + flat[: each.size].reshape(each.shape),
                    flat[each.size :],
                )
