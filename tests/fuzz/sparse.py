"""Cases for products of sparse matrices."""

import eagerflow as ef
from tests.fuzz.cases import Poison, case


def _matrix(draw, rows, columns):
    count = draw.size(3000)
    places = ef.stack([draw.indices((count,), each).long() for each in (rows, columns)])
    made = ef.sparse_coo_tensor(places, draw.tensor((count,)), (rows, columns))
    return made.to_sparse(layout=draw.pick(ef.sparse_coo, ef.sparse_csr, ef.sparse_csc))


@case("sum", "mean", "amax", "amin", poison=Poison.PLACES)
def sparse_product(reduce, draw):
    rows, columns = draw.size(draw.pick(3, 500)), draw.size(300)
    return ef.sparse.mm(_matrix(draw, rows, columns), draw.tensor((columns, draw.size(300))), reduce)


@case(poison=Poison.PLACES)
def sampled_product(draw):
    rows, columns, width = draw.size(300), draw.size(300), draw.size(draw.pick(40, 3000))
    factors = draw.tensor((rows, width)), draw.tensor((width, columns))
    return ef.sparse.sampled_addmm(_matrix(draw, rows, columns), *factors).to_dense()
