"""Subclasses that hold another tensor and answer through `__torch_dispatch__`, beside PyTorch."""

from tests.compat.test_launcher import launch, python

PROGRAM = """
import copy, pickle, torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
KEEP = {
    aten.add.Tensor, aten.add_.Tensor, aten.cat.default, aten.clone.default, aten._to_copy.default,
    aten.flip.default, aten.index.Tensor, aten.index_select.default, aten.mm.default, aten.select.int,
    aten.slice.Tensor, aten.sort.default, aten.sort.stable, aten.squeeze.dim, aten.unbind.int,
    aten.unsqueeze.default,
}

class Held(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        made = torch.Tensor._make_wrapper_subclass(cls, held.shape, held.stride(), dtype=held.dtype)
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda each: each.held, (args, kwargs or {}))
        result = func(*args, **kwargs)
        return tree_map_only(torch.Tensor, cls, result) if func in KEEP else result

plain = torch.arange(12).view(3, 4)
x, picks = Held(plain.clone()), torch.tensor([2, 0])
same = x
x += 1
x *= 2
results = [
    x, x + x, torch.cat([x, plain], dim=1), x.clone(), x.int(), x.to("cpu"), x.flip(0, 1), x[1], x[-1, 1::2],
    x[..., picks], x[None, [1, 1], :3], x[plain > 8], x[picks, 1], x[:, None].squeeze(1), x.narrow(1, -3, 2),
    x.index_select(0, picks), x @ plain.T, x.sort(descending=True).values, *x, x * 2, x.sum(0),
    plain[Held(picks)], pickle.loads(pickle.dumps(x)), copy.deepcopy(x), x.contiguous(),
]
for each in results:
    print(type(each).__name__, each.dtype, getattr(each, "held", each).tolist())
text = "Held(" + torch._tensor_str._tensor_str(plain, 5)
print(x is same, torch._tensor_str._add_suffixes(text, ["a"], 5, True))

rows = torch.tensor([0, 0, 2], dtype=torch.int32)
starts = torch._convert_indices_from_coo_to_csr(rows, 4, out_int32=True)
print(starts, torch._convert_indices_from_csr_to_coo(starts, rows, transpose=True))
print(torch._segment_reduce(torch.arange(3.0), "amax", offsets=starts))
shared = plain.new(plain.untyped_storage()._new_shared(48)).resize_(2, 3)
print(torch.cat([plain[:1, :3]] * 2, out=shared), shared.is_shared(), bool(torch.__config__.show()))
"""


def test_a_wrapper_sees_what_it_sees_on_pytorch(tmp_path):
    status, theirs, errors = python("-c", PROGRAM, cwd=tmp_path)
    assert status == 0, errors
    assert launch(tmp_path, PROGRAM).replace("eagerflow.", "torch.").splitlines() == theirs.splitlines()
