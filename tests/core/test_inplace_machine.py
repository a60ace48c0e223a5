"""Random programs of views, writes, aliases, exports and multi-outs, against NumPy running the same.

NumPy runs on complex numbers, and a complex step gives its exact derivative in any direction. A write
that eagerflow does not differentiate (through `.data` or an export) changes the real part alone.
"""

import contextlib
import random

import numpy as np
import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._core.memory.exchange import peek

STEP = 1e-30
SHAPES = [(3, 4), (4,), (2, 2, 3), (3, 3)]
IMAGE, FILTERS = (1, 32, 16, 17), (32, 32, 3, 3)


def random_index(rng, shape):
    def one(size):
        start = rng.randrange(size)
        return rng.choice(
            [start, slice(None), slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 2]))]
        )

    return (*map(one, shape[: rng.randint(0, len(shape))]), ...)


class Machine:
    """Keeps pairs of a tensor and its twin array. The twin shares memory exactly where the tensor must."""

    tolerance = 1e-10

    def __init__(self, seed, leaves, directions):
        self.rng = random.Random(seed)
        self.pairs = [
            (leaf * 1, leaf.detach().numpy() + 1j * STEP * step) for leaf, step in zip(leaves, directions)
        ]
        self.pairs.append((ef.zeros(3, 4, dtype=leaves[0].dtype), np.zeros((3, 4), complex)))
        self.exports = []

    def pick(self, writable=False):
        return self.rng.choice([pair for pair in self.pairs if pair[1].flags.writeable or not writable])

    def operand_for(self, shape):
        """Something that broadcasts to `shape`, often a view of the very same memory."""
        for _ in range(30):
            tensor, array = self.pick()
            index = random_index(self.rng, array.shape)
            tail = shape[len(shape) - array[index].ndim :]
            if array[index].ndim <= len(shape) and all(a in (1, b) for a, b in zip(array[index].shape, tail)):
                return tensor[index], array[index]
        return 0.5, 0.5

    def view(self):
        tensor, array = self.pick()
        order = self.rng.sample(range(array.ndim), array.ndim)
        index = random_index(self.rng, array.shape)
        choices = [(tensor[index], array[index]), (tensor.permute(order), array.transpose(order))]
        if array.ndim < 3:
            choices.append((tensor.expand(2, *array.shape), np.broadcast_to(array, (2, *array.shape))))
        if array.flags.c_contiguous and tensor.is_contiguous():
            choices.append((tensor.view(-1), array.reshape(-1)))
        self.pairs.append(self.rng.choice(choices))

    def compute(self):
        x, a = self.pick()
        y, b = self.operand_for(a.shape)
        tensor, array = self.rng.choice(
            [
                lambda: ((x * y).tanh(), np.tanh(a * b)),
                lambda: (ef.add(y, x * 2).sin().mul(x), np.sin(b + a * 2) * a),
                lambda: ((x + 1).reshape(-1).sigmoid().view(a.shape), 1 / (1 + np.exp(-a - 1))),
                lambda: (x.cos().exp(), np.exp(np.cos(a))),
            ]
        )()
        self.pairs.append((tensor, np.array(array)))

    def write(self):
        x, a = self.pick(writable=True)
        y, b = self.operand_for(a.shape)
        index = random_index(self.rng, a.shape)
        write, where, value = self.rng.choice(
            [
                (lambda: x.add_(y), ..., a + b),
                (lambda: x.sub_(y, alpha=0.5), ..., a - 0.5 * b),
                (lambda: x.mul_(y).tanh_(), ..., np.tanh(a * b)),
                (lambda: x.sin_(), ..., np.sin(a)),
                (lambda: x.copy_(y), ..., b),
                (lambda: ef.mul(x.cos(), y, out=x), ..., np.cos(a) * b),
                (lambda: x.__setitem__(index, 0.25), index, 0.25),
                (lambda: x.__setitem__(index, x[index].tanh()), index, np.tanh(a[index])),
                (lambda: x.__setitem__(index, x[index].__imul__(-1)), index, -a[index]),
            ]
        )
        write()
        a[where] = np.array(value)

    def write_indexed(self):
        x, a = self.pick(writable=True)
        if not a.ndim:
            return
        dim = self.rng.randrange(a.ndim)
        rows = self.rng.choices(range(a.shape[dim]), k=self.rng.randint(1, 3))
        key = (*[slice(None)] * dim, rows)
        y, b = self.operand_for(a[key].shape)
        if self.rng.random() < 0.5:
            x[key] = y
            a[key] = np.array(b)
        else:
            x.index_add_(dim, ef.tensor(rows), x[key].sin() * y)
            np.add.at(a, key, np.sin(a[key]) * b)

    def write_unrecorded(self):
        x, a = self.pick(writable=True)
        self.rng.choice([x.data, x.detach()]).add_(0.125)
        a.real += 0.125

    def export(self):
        x, a = self.pick(writable=True)
        self.exports.append((x.detach().numpy(), a))

    def write_export(self):
        if self.exports:
            exported, a = self.rng.choice(self.exports)
            exported -= 0.25
            a.real -= 0.25

    def multi_out(self):
        x, a = self.pick()
        self.pairs += [(branch, a.copy()) for branch in ef.multi_out(x, self.rng.randint(1, 3))]

    def forget(self):
        collection = self.rng.choice([self.pairs, self.exports])
        if len(collection) > (6 if collection is self.pairs else 0):
            del collection[self.rng.randrange(collection is self.pairs, len(collection))]

    def run(self, steps, unrecorded=True):
        actions = [self.view, self.compute, self.write] * 3 + [self.multi_out, self.forget, self.export]
        actions.append(self.write_indexed)
        for _ in range(steps):
            self.rng.choice(actions + [self.write_unrecorded, self.write_export] * unrecorded)()
            for tensor, array in self.pairs:  # an export would be a write, and change the layout
                assert tensor.shape == array.shape
                assert np.allclose(peek(tensor), array.real, self.tolerance, self.tolerance)
        weights = [np.random.default_rng(0).standard_normal(array.shape) for _, array in self.pairs]
        loss = sum((tensor * ef.tensor(weight)).sum() for (tensor, _), weight in zip(self.pairs, weights))
        return loss, sum(
            (array * weight).sum() for (_, array), weight in zip(self.pairs, weights)
        ).imag / STEP


def convolve(image, weight):
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.tensordot(windows, weight, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def normalise(array, axes):
    centred = array - array.mean(axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + 1)


class ImageMachine(Machine):
    """Pooled float32 buffers that rest channels-last, on the fast kernels and their cached weights."""

    tolerance = 2e-3

    def shaped(self, shape):
        return self.rng.choice([pair for pair in self.pairs if pair[1].shape == shape])

    def pick(self, writable=False):
        return max(super().pick(writable), super().pick(writable), key=lambda pair: pair[1].size)

    def forget(self):
        if len(self.pairs) > 4:
            del self.pairs[self.rng.randrange(4, len(self.pairs))]
        self.exports.clear()

    def compute(self):
        (x, a), (y, b), (w, v) = map(self.shaped, (IMAGE, IMAGE, FILTERS))
        with ef.no_grad():  # a weight's derived forms are kept from its second use on
            for _ in range(2):
                assert np.allclose(peek(F.conv2d(x, w, padding=1)), convolve(a.real, v.real), 0.01, 0.05)
        tensor, array = self.rng.choice(
            [
                lambda: (F.conv2d(x, w, padding=1).mul(0.05), convolve(a, v) * 0.05),
                lambda: (ef.add(y, F.conv2d(x, w / 20, padding=1)).tanh(), np.tanh(b + convolve(a, v / 20))),
                lambda: (F.batch_norm(x * 2, None, None, training=True, eps=1), normalise(a * 2, (0, 2, 3))),
                lambda: (F.layer_norm(x + y, IMAGE[2:], eps=1), normalise(a + b, (2, 3))),
                lambda: (F.silu(x - y, inplace=True), (a - b) / (1 + np.exp(b - a))),
                lambda: (x.sin().softmax(1), (e := np.exp(np.sin(a))) / e.sum(1, keepdims=True)),
                lambda: (ef.cat([x[:, 4:], y[:, :4]], 1), np.concatenate([a[:, 4:], b[:, :4]], 1)),
            ]
        )()
        self.pairs.append((tensor, np.array(array, order="C")))


def start(seed, shift=0.0, shapes=SHAPES, dtype=ef.float64):
    rng = np.random.default_rng(seed)
    values, directions = ([rng.standard_normal(shape) for shape in shapes] for _ in range(2))
    leaves = [
        ef.tensor(value + shift * step, dtype=dtype, requires_grad=True)
        for value, step in zip(values, directions)
    ]
    return leaves, directions


def along(grads, directions):
    return sum((grad * ef.tensor(step)).sum() for grad, step in zip(grads, directions) if grad is not None)


@pytest.mark.parametrize("reuse", [True, False])
@pytest.mark.parametrize("seed", range(150))
def test_values_and_gradients_are_numpys(seed, reuse):
    leaves, directions = start(seed)
    # The profiler sends every op down the general path.
    with ef.inplace_mode(reuse=reuse), ef.profiler.profile() if seed % 5 == 0 else contextlib.nullcontext():
        machine = Machine(seed, leaves, directions)
        loss, slope = machine.run(40)
        with ef.no_grad():
            for tensor, array in machine.pairs:
                if array.flags.writeable:
                    tensor.fill_(float("nan"))
        loss.backward()
    assert float(along([leaf.grad for leaf in leaves], directions)) == pytest.approx(
        slope, rel=1e-9, abs=1e-9
    )


@pytest.mark.parametrize("seed", range(8))
def test_images_on_fast_kernels(seed):
    leaves, directions = start(seed, shapes=[IMAGE, IMAGE, FILTERS], dtype=ef.float32)
    machine = ImageMachine(seed, leaves, directions)
    loss, slope = machine.run(30)
    with ef.no_grad():
        for tensor, array in machine.pairs:
            if array.flags.writeable:
                tensor.fill_(float("nan"))
    loss.backward()
    assert float(along([leaf.grad for leaf in leaves], directions)) == pytest.approx(
        slope, rel=1e-3, abs=0.05
    )


@pytest.mark.parametrize("seed", range(60))
def test_second_order_gradients(seed):
    def run(shift):
        leaves, directions = start(seed, shift)
        return leaves, directions, *Machine(seed, leaves, directions).run(25, unrecorded=False)

    leaves, directions, loss, _ = run(0.0)
    slope = along(ef.autograd.grad(loss, leaves, create_graph=True, allow_unused=True), directions)
    second = ef.autograd.grad(slope, leaves, allow_unused=True) if slope.requires_grad else []
    expected = (run(1e-6)[3] - run(-1e-6)[3]) / 2e-6
    assert float(along(second, directions)) == pytest.approx(expected, rel=1e-5, abs=1e-6)
