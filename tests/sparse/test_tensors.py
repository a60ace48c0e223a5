"""What a sparse tensor holds, what shares its memory, and what is refused."""

import gc

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.sparse.forms import LAYOUTS, matrix, noise, parts

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
FORMS = [each for each in LAYOUTS if each != "unsorted"]


def holes(T, *shape):
    return noise(T, *shape) * (noise(T, *shape[-2:], seed=1) > 0)


MADE = {
    "least size": lambda T: T.sparse_coo_tensor([[0, 2], [1, 1]], [[3, 4], [5, 6]]),
    "no entries": lambda T: T.sparse_coo_tensor(size=(2, 3), dtype=T.int8),
    "int32": lambda T: T.sparse_csr_tensor(T.tensor([0, 1, 2]).int(), T.tensor([0, 3]).int(), [1.0, 2.0]),
    "zeros": lambda T: T.zeros(2, 3, layout=T.sparse_csr),
    "legacy": lambda T: T.sparse.FloatTensor(T.tensor([[1, 0]]), T.ones(2), T.Size([3])),
    "diagonals": lambda T: T.sparse.spdiags(noise(T, 2, 4), T.tensor([1, -2]), (4, 5)),
    "coalesced": lambda T: matrix(T, "uncoalesced").coalesce(),
    "from dense": lambda T: holes(T, 4, 6).to_sparse(),
    "rows": lambda T: holes(T, 4, 6).to_sparse(1),
    "batch": lambda T: holes(T, 2, 4, 6).to_sparse_csc(),
    "blocks": lambda T: holes(T, 4, 6).to_sparse_bsr((2, 3)),
    "compressed": lambda T: matrix(T, "uncoalesced").to_sparse_csr(),
    "expanded": lambda T: matrix(T, "csr").to_sparse(),
    "transposed": lambda T: matrix(T, "csr").t(),
    "masked": lambda T: noise(T, 4, 6).sparse_mask(matrix(T, "coo")),
}


@pytest.mark.filterwarnings("ignore:torch.sparse.SparseTensor")
@pytest.mark.parametrize("name", MADE)
def test_indices_and_values_are_pytorchs(name):
    assert parts(MADE[name](ef)) == parts(MADE[name](torch))


@pytest.mark.parametrize("form", FORMS)
def test_it_prints_as_in_pytorch(form):
    ours, theirs = (matrix(T, form).float() for T in (ef, torch))
    assert f"{ours}".replace("eagerflow", "torch").split() == repr(theirs).split()


@pytest.mark.parametrize("form", ["coo", "uncoalesced", "csr"])
@pytest.mark.parametrize(
    "method", ["clone", "t", "detach", "double", "neg", "to_dense", "to_sparse_csc", "coalesce"]
)
def test_a_write_to_a_result_reaches_its_source_only_where_pytorchs_does(method, form):
    def source_afterwards(T):
        source = matrix(T, form)
        result = getattr(source, method)()
        (result._values() if result.is_sparse else result.values() if result.sparse_dim() else result).mul_(2)
        return source.to_dense().numpy()

    if (method, form) != ("coalesce", "csr"):
        ef.testing.assert_close(source_afterwards(ef), source_afterwards(torch))


def test_written_indices_are_checked_and_obeyed():
    places, x = ef.tensor([[0, 1], [1, 0]]), ef.tensor([[1.0], [10.0]])
    first = ef.sparse_coo_tensor(places, [2.0, 3.0], (2, 2))
    assert (first @ x).tolist() == [[20], [3]]
    places[1] = 0
    assert (ef.sparse_coo_tensor(places, [2.0, 3.0], (2, 2)) @ x).tolist() == [[2], [3]]
    first._indices()[1] = 1
    assert (first @ x).tolist() == [[20], [30]]
    first._indices()[0, 0] = 2**40
    with pytest.raises(RuntimeError, match="out of range"):
        first @ x


def test_indices_that_numpy_writes():
    array = np.array([[0, 1], [1, 0]])
    places = ef.from_numpy(array)
    first = ef.sparse_coo_tensor(places, [2, 3], (2, 2))
    array[1] = 0
    assert ef.sparse_coo_tensor(places, [2, 3], (2, 2)).to_dense().tolist() == [[2, 0], [3, 0]]
    array[1] = 9
    with pytest.raises(RuntimeError, match="out of range"):
        ef.sparse_coo_tensor(places, [2, 3], (2, 2))
    assert first.to_dense().tolist() == [[0, 2], [3, 0]]


def test_all_that_a_matrix_kept_is_freed_with_it_and_its_indices():
    gc.collect()
    before = ef.memory_stats()["allocated_bytes"]
    gc.disable()
    try:
        made = ef.sparse_coo_tensor(ef.randint(9000, (2, 50_000)), ef.ones(50_000, requires_grad=True))
        for each in (made, made.t(), made.coalesce(), made.to_sparse_csr()):
            ef.sparse.mm(each, ef.ones(each.shape[1], 2, requires_grad=True)).sum().backward()
        del made, each
        assert ef.memory_stats()["allocated_bytes"] == before
    finally:
        gc.enable()


def test_the_same_two_vectors_in_either_role():
    one, other = ef.tensor([0, 1, 3]), ef.tensor([0, 2, 3])
    made = [ef.sparse_csr_tensor(*pair, [1, 2, 3], (2, 4)) for pair in ((one, other), (other, one))]
    assert [each.to_dense().tolist() for each in made] == [
        [[1, 0, 0, 0], [0, 0, 2, 3]],
        [[1, 2, 0, 0], [0, 0, 0, 3]],
    ]


@pytest.mark.parametrize("convert", [ef.tensor, ef.from_numpy])
def test_new_values_on_old_indices_sort_nothing(convert):
    places = convert(np.array([[2, 0, 1], [1, 0, 1]]))
    for expected in (2, 0):
        matrix = ef.sparse_coo_tensor(places, ef.ones(3))
        with ef.profiler.profile() as profile:
            (matrix @ ef.ones(2, 4, requires_grad=True)).sum().backward()
        assert sum(event.name == "group_entries" for event in profile.events()) == expected


def test_a_saved_matrix_that_is_written_gives_the_old_gradient():
    a, x = matrix(ef, "csr"), noise(ef, 6, 2).requires_grad_()
    expected, product = a.to_dense().T @ ef.ones(4, 2).double(), a @ x
    a.mul_(5).zero_()
    product.sum().backward()
    ef.testing.assert_close(x.grad, expected)


def test_a_function_takes_and_gives_sparse_tensors():
    class Square(ef.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.save_for_backward(a)
            return a * a

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    a = matrix(ef, "uncoalesced").requires_grad_()
    a.register_hook(lambda grad: grad * 3)
    ef.sparse.sum(Square.apply(a)).backward()
    ef.testing.assert_close(a.grad, 6 * a.detach())


def test_a_subclass_of_dense_tensors_meets_a_sparse_one():
    image = ef.vision.tv_tensors.Image(noise(ef, 1, 6, 2))
    expected = matrix(ef, "coo").to_dense() @ noise(ef, 1, 6, 2)
    for result in (ef.matmul(matrix(ef, "coo"), image), (image.mT @ matrix(ef, "coo").t()).mT):
        ef.testing.assert_close(result, expected)


def test_assert_close_compares_the_elements():
    a = matrix(ef, "uncoalesced")
    ef.testing.assert_close(a, a.coalesce())
    ef.testing.assert_close(a, a.to_dense(), check_layout=False)
    with pytest.raises(AssertionError, match="5 of 5 elements"):
        ef.testing.assert_close(a, a * 2)


def test_dropout_drops_whole_elements():
    twice = ef.sparse_coo_tensor(ef.arange(2000).unsqueeze(0) // 2, ef.ones(2000))
    dropped = ef.nn.Dropout(0.5)(twice).to_dense()
    assert dropped.unique().tolist() == [0, 4] and 0.4 < (dropped == 0).float().mean() < 0.6


def test_few_singular_values_and_eigenvalues():
    a = matrix(ef, "coo")
    dense = a.to_dense()
    ef.testing.assert_close(ef.svd_lowrank(a, 4)[1], ef.linalg.svdvals(dense))
    ef.testing.assert_close(ef.pca_lowrank(a, 4)[1], ef.linalg.svdvals(dense - dense.mean(0)))
    ef.testing.assert_close(ef.lobpcg(a.t() @ a, tol=1e-9)[0], ef.linalg.svdvals(dense)[:1] ** 2)


def test_a_long_row_keeps_its_precision():
    count = 1 << 21
    row = ef.sparse_coo_tensor(ef.zeros(2, count).long(), ef.full((count,), 0.1), (1, 1))
    for width in (1, 5):
        ef.testing.assert_close(row @ ef.ones(1, width), ef.full((1, width), 0.1 * count))
    ef.testing.assert_close(row.coalesce().values(), ef.tensor([0.1 * count]))


ROUNDED = {
    "spmm": lambda a, x: ef.spmm(a, x),
    "smm": lambda a, x: ef.smm(a, x),
    "sspaddmm": lambda a, x: ef.sspaddmm(a[:, :5], a, x, beta=0.3, alpha=0.7),
    "addmm": lambda a, x: ef.sparse.addmm(x, a, x, beta=0.3, alpha=0.7),
    "mean": lambda a, x: ef.sparse.mm(a, x, "mean"),
    "sparse product": lambda a, x: a @ a,
    "sampled": lambda a, x: ef.sparse.sampled_addmm(a, x, x.T, beta=0.3, alpha=0.7),
    "native_norm": lambda a, x: ef.native_norm(a),
    "sum": lambda a, x: ef.sparse.sum(a, 0),
    "softmax": lambda a, x: ef.sparse.softmax(a, 1),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_half_precision_is_rounded_once(name):
    a, x = holes(ef, 40, 40).bfloat16().to_sparse(), noise(ef, 40, 5).bfloat16()
    expected = ROUNDED[name](a.float(), x.float()).to_dense().bfloat16()
    assert ROUNDED[name](a, x).to_dense().equal(expected)


def csr(starts, columns, size=(2, 3), **options):
    return ef.sparse_csr_tensor(ef.tensor(starts), ef.tensor(columns), ef.ones(len(columns)), size, **options)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ef.sparse_coo_tensor([[0, 3]], [1, 2], (3,)), "index 3 is out of range"),
        (lambda: ef.sparse_coo_tensor([[0, -1]], [1, 2]), "index -1 is out of range"),
        (lambda: ef.sparse_coo_tensor([[0, 0.5]], [1, 2]), "whole numbers"),
        (lambda: ef.sparse_coo_tensor([0, 1], [1, 2]), "indices of shape"),
        (lambda: ef.sparse_coo_tensor([[0, 1]], [1, 2, 3]), "n values"),
        (lambda: ef.sparse_coo_tensor([[0, 1]], [1, 2], (2, 2)), "a size of 1 sparse"),
        (lambda: ef.sparse_coo_tensor([[0], [0]], [1], (2**40, 2**40)), "fewer than 2"),
        (
            lambda: ef.sparse_coo_tensor([[1, 0]], [1, 2], is_coalesced=True, check_invariants=True),
            "unsorted",
        ),
        (lambda: csr([1, 1, 2], [0, 1]), "start at 0"),
        (lambda: csr([0, 5, 2], [0, 1]), "never fall"),
        (lambda: csr([0, 1, 3], [0, 1]), "end at"),
        (lambda: csr([0, 2], [0, 1]), "expected crow_indices of shape"),
        (lambda: csr([0, 1, 2], [0, 3]), "must lie in"),
        (lambda: csr([0, 1, 2], [-1, 0]), "must lie in"),
        (lambda: csr([0, 2, 2], [1, 0], check_invariants=True), "ascend"),
        (lambda: ef.ones(3, 3).to_sparse_bsr((2, 2)), "do not tile"),
        (lambda: ef.ones(3).to_sparse_csr(), "2 or more sparse"),
        (lambda: matrix(ef, "uncoalesced").values(), "call coalesce"),
        (lambda: matrix(ef, "coo").crow_indices(), "call to_sparse_csr"),
        (lambda: ef.ones(2).coalesce(), "call to_sparse"),
        (lambda: matrix(ef, "coo") @ noise(ef, 4, 2), "cannot be multiplied"),
        (lambda: matrix(ef, "coo") @ ef.ones(6, 2), "one dtype"),
        (lambda: matrix(ef, "coo")[4], "out of range"),
        (lambda: matrix(ef, "coo").index_select(0, ef.tensor([4])), "out of range"),
        (lambda: matrix(ef, "coo") + 1, "would fill them"),
        (lambda: matrix(ef, "coo").exp(), "call to_dense"),
        (lambda: matrix(ef, "coo").numpy(), "call to_dense"),
        (lambda: matrix(ef, "coo").requires_grad_().mul_(2), "leaf"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((RuntimeError, IndexError, ValueError), match=cause):
        call()
