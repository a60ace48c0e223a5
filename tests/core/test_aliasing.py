"""Whatever shares memory in PyTorch shares it here: no write is lost on the way."""

import copy
import io
import mmap
import pickle
import random
import threading

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.core.midway import before_the_kernel


def grown(T):
    x = T.zeros(4)
    others = x[:2], x.detach(), x.view(2, 2).t(), T.nn.Parameter(x)
    x.resize_(100).fill_(1)
    others[0].add_(1)
    tail = x[50:]
    x.resize_(3, 100)[0] += 5
    return x[0], tail, *others


def grown_through_a_view(T):
    x = T.arange(6.0)
    v = x[4:]
    v.resize_(10)[2:] = 7
    v += 1
    return x, v, x.as_strided((14,), (1,)), T.tensor(x.untyped_storage().nbytes())


def shrunk_and_grown(T):
    x = T.arange(6.0)
    v = x[3:]
    x.resize_(2).resize_as_(T.empty(9))[6:] = 0
    return x.mul_(2), v


def out_into_an_empty_view(T):
    buffer = T.zeros(8)
    T.add(T.ones(3), 1, out=buffer[2:2])
    return (buffer,)


def out_of_another_shape(T):
    smaller, larger = T.zeros(6), T.zeros(2)
    views = smaller[:4], larger[:]
    with pytest.warns(UserWarning, match="resized"):
        T.cat([T.ones(1), T.ones(2)], out=smaller)
        T.mul(T.ones(5), 3, out=larger)
    return smaller, larger, *views


def copies_of_a_grown_storage(T):
    x = T.ones(2)
    alias = x.detach()
    x.resize_(5).fill_(2)
    file = io.BytesIO()
    T.save((x, alias), file)
    file.seek(0)
    pairs = copy.deepcopy((x, alias)), T.load(file)
    for whole, _ in pairs:
        whole.add_(1)
    return x, *pairs[0], *pairs[1]


def unaligned_bytes(T):
    data = bytearray(4 * 40 + 1)
    x = T.frombuffer(data, dtype=T.float32, offset=1)
    x += T.arange(40.0)
    y = T.as_tensor(np.frombuffer(data, np.float32, offset=1))
    y *= 2
    return x, y.sum(), T.tensor(np.frombuffer(bytes(data[1:]), np.float32))


def results_that_are_no_views(T):
    x, edges = T.ones(1, 3), T.arange(3.0)
    T.einsum("ij->j", x).zero_()
    T.histogram(x, edges).bin_edges.zero_()
    return x, edges


def conjugates(T):
    z = T.complex(T.arange(6.0), T.ones(6)).view(2, 3)
    c, h = z.conj(), z.mH
    z *= 1j
    c[0] += 2j
    h[1, 1] = 3 + 4j
    c.imag.add_(1)
    c.real.mul_(2)
    c.conj()[0, 2] = 5j
    c[T.tensor([1]), T.tensor([0])] = 1 - 7j
    c.as_strided((2,), (1,), 4).sub_(1j)
    file = io.BytesIO()
    T.save(c, file)
    file.seek(0)
    copies = copy.deepcopy(c), pickle.loads(pickle.dumps(c)), T.load(file), c.resolve_conj(), c.clone()
    z += 1
    return z, c, h, c.imag, c.expand(2, 2, 3), *copies, T.tensor([c.is_conj(), c.imag.is_neg(), z.is_conj()])


def saved_conjugates(T):
    z = T.complex(T.arange(6.0), T.ones(6)).view(2, 3)
    loaded = []
    for legacy in (False, True):
        file = io.BytesIO()
        T.save((z, z.mH, z.conj()[0].expand(2, 3)), file, _use_new_zipfile_serialization=not legacy)
        for reader in (T, torch):
            loaded += reader.load(io.BytesIO(file.getvalue()))
            loaded[-3].mul_(1j)
            loaded[-2].add_(2j)
    file = io.BytesIO()
    T.save(z.conj().imag, file)
    return *loaded, *(reader.load(io.BytesIO(file.getvalue())) for reader in (T, torch))


def conjugate_parameter(T):
    z = T.complex(T.arange(6.0), T.ones(6)).view(2, 3)
    weight = T.nn.Parameter(z.mH)
    weight.grad = T.full((3, 2), 1 + 2j).conj()
    optimizer = T.optim.SGD([weight], lr=0.5, momentum=0.5)
    optimizer.step()
    optimizer.step()
    return z, weight


@pytest.mark.parametrize(
    "program",
    [
        grown, grown_through_a_view, shrunk_and_grown, out_into_an_empty_view, out_of_another_shape,
        copies_of_a_grown_storage, unaligned_bytes, results_that_are_no_views, conjugates, saved_conjugates,
        conjugate_parameter,
    ],
)  # fmt: skip
def test_as_in_pytorch(program):
    assert [each.tolist() for each in program(ef)] == [each.tolist() for each in program(torch)]


def test_what_cannot_view_a_conjugate_refuses_writes():
    z = ef.tensor([1 + 2j], requires_grad=True)
    conjugate = z.detach().conj()
    for copy_of_it in (ef.view_as_real(conjugate)[0], conjugate.view(ef.float32)):
        assert (copy_of_it * 2).tolist() == [2, -4]
        with pytest.raises(RuntimeError, match="read-only"):
            copy_of_it.zero_()
    assert conjugate.numpy().tolist() == [1 - 2j] and not conjugate.numpy().flags.writeable
    assert conjugate.numpy(force=True).flags.writeable
    ef.view_as_real(z.conj()).square().sum().backward()
    parts = ef.ones(1, 2, requires_grad=True)
    for _ in range(2):
        (ef.view_as_complex(parts) + 0).backward(conjugate)
    assert (z.grad.tolist(), parts.grad.tolist()) == ([2 + 4j], [[2, -4]])


def test_an_in_place_op_never_grows_its_input():
    with pytest.raises(RuntimeError, match="shape"):
        ef.ones(1, 2).heaviside_(ef.ones(3, 2))


def test_growth_keeps_saved_values_and_leaves_other_branches():
    weight, x = ef.ones(2, requires_grad=True), ef.tensor([2.0, 3.0])
    branch, other = ef.multi_out(x, 2)
    loss = (weight * branch).sum()
    branch.resize_(50).fill_(9)
    loss.backward()
    assert weight.grad.tolist() == other.tolist() == x.tolist() == [2, 3]


def test_memory_that_numpy_shares_cannot_grow():
    x = ef.ones(3)
    array = x.numpy()
    for tensor in (x, ef.from_numpy(array)):
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.resize_(4)
        with pytest.raises(RuntimeError, match="not resizable"), pytest.warns(UserWarning, match="resized"):
            ef.neg(ef.ones(4), out=tensor)
        assert tensor.tolist() == [1, 1, 1]


def test_a_read_only_buffer_is_shared_and_never_written(tmp_path):
    path = tmp_path / "bytes"
    path.write_bytes(bytes(4))
    with path.open("r+b", buffering=0) as file:
        tensor = ef.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype=ef.uint8)
        file.write(b"\7")
    assert tensor.tolist() == [7, 0, 0, 0]
    with pytest.raises(RuntimeError, match="read-only"):
        tensor.zero_()
    assert ef.frombuffer(b"\1", dtype=ef.uint8).add_(1).item() == 2


@pytest.mark.parametrize("seed", range(30))
def test_gradients_through_conjugate_views(seed):
    def run(T):
        rng = random.Random(seed)
        values = np.random.default_rng(seed).standard_normal((2, 3, 3, 2)).view(np.complex128)[..., 0]
        a, b = (T.tensor(each, requires_grad=True) for each in values)
        views, loss = [a.clone()], 0
        for _ in range(10):
            view, action = rng.choice(views), rng.randrange(5)
            part = b[: view.shape[0], : view.shape[1]]
            if action < 2:
                views.append(rng.choice([view.conj, view.adjoint, lambda view=view: view[:2]])())
            elif action == 2:
                view.add_(part * 2j)
            elif action == 3:
                view[rng.choice([0, [0]])] = part[0].conj() * 3j
            else:
                loss = loss + (view.clone() * part).real.sum() + view.imag.clone().square().sum()
        loss = loss + sum((each * (1 + 2j)).real.sum() for each in views) + b.real.sum()
        return [loss.item(), *(each.resolve_conj().numpy() for each in T.autograd.grad(loss, (a, b)))]

    for ours, theirs in zip(run(ef), run(torch)):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("move", [lambda y: y[0], lambda y: y.share_memory_(), lambda y: ef.coalesce([y])])
def test_a_write_that_is_under_way_follows_a_move_by_another_thread(move):
    y = ef.nn.functional.conv2d(ef.ones(2, 8, 6, 6), ef.ones(8, 8, 1, 1))

    def overtake():
        thread = threading.Thread(target=move, args=(y,))
        thread.start()
        thread.join()

    with before_the_kernel("add", overtake):
        assert y.add_(1).unique().tolist() == [9]
