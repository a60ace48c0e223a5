import pytest

import eagerflow as ef
from eagerflow.nn import functional as F


def ends(*values):
    return ef.tensor(values, dtype=ef.int32)


@pytest.mark.parametrize("shapes", [((8, 4), (2, 4, 8)), ((2, 4, 4), (4, 8)), ((4, 8), (8, 4))])
def test_as_in_pytorch_whatever_offs_was_before(shapes):
    torch = pytest.importorskip("torch")
    a, b = (ef.randn(shape) for shape in shapes)
    for offs in [ends(4, 8)] * 4 + [ends(0, 8)]:
        *given, cuts = (torch.tensor(each.numpy()) for each in (a, b, offs))
        expected = torch.nn.functional.grouped_mm(*given, offs=cuts)
        ef.testing.assert_close(F.grouped_mm(a, b, offs=offs), ef.tensor(expected.numpy()))


def test_bias_and_a_wider_result():
    a, b = ef.full((3, 257), 1.0).bfloat16(), ef.ones(2, 257, 2).bfloat16()
    result = F.grouped_mm(a, b, offs=ends(1, 2), bias=ef.tensor([0.0, 0.5]), out_dtype=ef.float32)
    assert result.tolist() == [[257, 257.5], [257, 257.5], [0, 0]]
    assert F.grouped_mm(a.to("meta"), b.to("meta"), offs=ends(1, 2).to("meta")).shape == (3, 2)


@pytest.mark.parametrize("offs", [None, ends(1), ends(2, 1), ends(1, 4), ends(-1, 2), ef.ones(2)])
def test_bad_ends_are_refused(offs):
    with pytest.raises(RuntimeError, match=r"grouped_mm: .*offs"):
        F.grouped_mm(ef.ones(3, 2), ef.ones(2, 2, 2), offs=offs)
