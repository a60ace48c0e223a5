"""Run by test_subclass.py in its own process, as a subclass changes the library while it exists."""

import copy
import io
import pickle
import sys

import pytest

import eagerflow as torch
from eagerflow import cat, nn
from eagerflow.nn import functional as F

bare_add, bare_method = torch.add, torch.Tensor.add
HANDLED = {torch.mean: lambda *args, **kwargs: "handled"}


class Weight(nn.Parameter):
    pass


assert torch.add is bare_add and torch.Tensor.add is bare_method
assert type(Weight(torch.ones(2)) * 2) is torch.Tensor


class My(torch.Tensor):
    pass


class Child(My):
    pass


class Other(torch.Tensor):
    pass


class Tagged(torch.Tensor):
    def __new__(cls, data, tag):
        return super().__new__(cls, data)

    def __init__(self, data, tag):
        self.tag = tag

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        calls.append(func.__name__)
        if func in HANDLED:
            return HANDLED[func](*args, **kwargs)
        return NotImplemented if func is torch.tanh else super().__torch_function__(func, types, args, kwargs)


x, plain = My([[1.0, -2.0], [3.0, 4.0]]), torch.ones(2, 2)
results = [x + 1, 1 - x, plain @ x, x[0], x.T, x.data, x.sum(), x.double(), x.max(0).values, *x.split(1), *x]
results += [torch.exp(x), torch.add(plain, other=x), cat([plain, x]), F.relu(x), torch.linalg.inv(x)]
results += [nn.Linear(2, 3)(x), nn.LayerNorm(2)(x), nn.ReLU()(x), nn.Conv1d(2, 1, 1)(x), x * Weight(plain)]
results += [copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
assert [type(each) for each in results] == [My] * len(results), [type(each) for each in results]
assert type(x + Child([1.0])) is Child and type(plain + 1) is type(Weight(plain) + 1) is torch.Tensor
assert x.add_(0) is x and x.tolist() == [[1, -2], [3, 4]] and "-2." in repr(x)
with pytest.raises(TypeError):
    x + Other([1.0])

leaf = torch.ones(2, requires_grad=True)
(leaf.as_subclass(My) * 3).sum().backward()
assert leaf.grad.tolist() == [3, 3]
made = torch.Tensor._make_subclass(My, plain, True)
assert type(made) is My and made.is_leaf and made.data_ptr() == plain.data_ptr()
made.square().sum().backward()
torch.optim.SGD([made], lr=1).step()
assert plain.tolist() == [[-1, -1], [-1, -1]]

calls = []
tagged = Tagged([1.0, 2.0], "tag")
assert tagged.tag == "tag" and torch.mean(tagged) == "handled" and type(F.softmax(tagged, 0)) is Tagged
assert tagged.mean().item() == 1.5 and calls == ["mean", "softmax", "mean", "item"], calls
with pytest.raises(TypeError, match="no implementation found"):
    torch.tanh(tagged)
for function in (F.relu, F.softsign, F.interpolate, torch.fft.fft):
    assert pickle.loads(pickle.dumps(function)).__name__ == function.__name__
file = io.BytesIO()
torch.save(My([1.0]), file)
with torch.serialization.safe_globals([My]):
    assert type(torch.load(io.BytesIO(file.getvalue()))) is My
sys.stdout.write("done")
