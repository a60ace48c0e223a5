"""Cases for padding, joins, patches and sampling."""

import eagerflow as ef
import eagerflow.nn.functional as F
from tests.fuzz.cases import Poison, case

_MOVED = None, None, ef.uint8, ef.float16, ef.int64, ef.float64


@case("constant", "reflect", "replicate", "circular", poison=Poison.PLACES)
def pad(mode, draw):
    x = draw.tensor(draw.shape(draw.randint(1, 5), draw.pick(300, 40000)), 9, dtype=draw.pick(*_MOVED))
    sizes = x.shape[::-1][: draw.randint(1, 3)]
    amounts = [draw.pick(0, 1, 2, -1, size - 1) if size > 2 else 0 for size in sizes for _ in "ba"]
    return F.pad(x, amounts, mode, draw.pick(None, 3) if mode == "constant" else None)


@case(tolerance=0)
def roll(draw):
    x = draw.tensor(draw.shape(draw.randint(1, 5)), 9, dtype=draw.pick(*_MOVED))
    dims = [draw.dim(x) for _ in range(draw.randint(1, 3))]
    return x.roll([draw.integer(1, -3, 40) for _ in dims], dims)


@case(tolerance=0)
def diagonal_matrices(draw):
    x = draw.tensor(draw.shape(draw.randint(1, 3), 300), 9, dtype=draw.pick(*_MOVED))
    return x.diag_embed(draw.pick(0, 2, -1), *draw.sample(range(x.ndim + 1), 2))


@case(tolerance=0)
def triangle_in_place(draw):
    x = draw.tensor(draw.shape(draw.randint(2, 4)), 9, dtype=draw.pick(*_MOVED)).clone()
    return getattr(x, draw.pick("tril_", "triu_"))(draw.integer(0, 2, -3))


@case("cat", "stack", tolerance=0)
def mixed_join(name, draw):
    shape = draw.shape(draw.randint(1, 4), draw.pick(30, 3000, 60000))
    dtypes = draw.pick(*_MOVED), draw.pick(*_MOVED)
    pieces = [draw.tensor(shape, 9, dtype=draw.choice(dtypes), grad=False) for _ in range(draw.pick(2, 3, 9))]
    if name == "cat":
        pieces.insert(draw.randint(0, 2), ef.empty(0, dtype=pieces[0].dtype))
    return getattr(ef, name)(pieces, draw.randrange(len(shape)))


@case(tolerance=0)
def thin_transpose(draw):
    shape = draw.size(3), draw.pick(256, draw.size(3000)), draw.pick(2, 3, 4, 5, 17)
    x = draw.tensor(shape, 9, dtype=draw.pick(*_MOVED), grad=False).contiguous()
    planes = x.mT.contiguous()
    return [planes, planes.mT.contiguous()]


def _floats(draw):
    return draw.pick(None, None, ef.float64)


@case("max", "avg", "resize", poison=Poison.SPREADS)
def long_rows(kind, draw):
    """Rows of several strips, and windows of many vectors."""
    shape = draw.size(2), draw.size(3), draw.pick(1, 3, 70), draw.size(draw.pick(300, 9000), 20)
    x = draw.tensor(shape, dtype=_floats(draw))
    if kind == "resize":
        size = draw.size(4), draw.size(draw.pick(9, 9000))
        return F.interpolate(x, size, mode=draw.pick("bilinear", "bicubic"), antialias=draw.chance())
    options = {"return_indices": draw.chance()} if kind == "max" else {}
    if draw.chance():
        return getattr(F, f"adaptive_{kind}_pool2d")(x, (draw.size(3), draw.pick(1, 3, 50, 700)), **options)
    kernel, stride = (draw.pick(1, shape[2]), draw.pick(2, 5, 20)), (1, draw.pick(1, 2, 4, 8, 40))
    return getattr(F, f"{kind}_pool2d")(x, kernel, stride, **options)


@case(tolerance=0)
def long_rows_of_bytes(draw):
    x = draw.indices((1, draw.size(3), draw.size(120), draw.size(400)), 256).byte()
    size = draw.size(9), max(int(x.size(3) / draw.pick(0.4, 1, 1.3, 1.9, 2.5, 3.9, 7)), 1)
    mode = draw.pick("nearest", "bilinear", "bicubic")
    return F.interpolate(x, size, mode=mode, antialias=mode != "nearest" and draw.chance())


@case(2, 3, poison=Poison.PLACES)
def fractional_pooling(rank, draw):
    shape = draw.size(3), draw.size(9), *(draw.size(14, 6) for _ in range(rank))
    x = draw.tensor(shape, dtype=_floats(draw))
    samples = ef.tensor(draw.values.random((*shape[:2], rank)), dtype=ef.promote_types(x.dtype, ef.float32))
    pool = getattr(F, f"fractional_max_pool{rank}d")
    return pool(
        x.nan_to_num(), draw.integers(rank, 1, 2, 3), draw.integers(rank, 1, 2, 4), None, True, samples
    )


@case()
def unpooling(draw):
    shape = draw.size(3), draw.size(9), draw.size(20), draw.size(20)
    indices = draw.indices(shape, 4 * shape[2] * shape[3]).long()
    return F.max_unpool2d(draw.tensor(shape, dtype=_floats(draw)), indices, 2)


@case(poison=Poison.PLACES)
def patches(draw):
    x = draw.tensor((draw.size(3), draw.size(5), draw.size(40, 7), draw.size(40, 7)), dtype=_floats(draw))
    settings = [draw.integers(2, *usual) for usual in [(1, 2, 3, 4), (1, 1, 2), (0, 1, 5), (1, 1, 2, 3)]]
    columns = F.unfold(x, *settings)
    return [columns, F.fold(columns, x.shape[2:], *settings)]


@case("nearest", "bilinear", "bicubic", "volumes", tolerance=1e-4)
def grid_sample(mode, draw):
    rank, draw.poisoned, dtype = 2 + (mode == "volumes"), False, _floats(draw)
    batch, sizes = draw.size(3), [draw.size(12) for _ in range(2 * rank)]
    x = draw.tensor((batch, draw.size(draw.pick(3, 40)), *sizes[:rank]), dtype=dtype)
    grid = draw.tensor((batch, *sizes[rank:], rank), draw.pick(0.5, 2), dtype=dtype)
    padding = draw.pick("zeros", "border", "reflection")
    return F.grid_sample(x, grid, "bilinear" if rank == 3 else mode, padding, draw.chance())


@case(2, 3, poison=Poison.PLACES)
def affine_grid(rank, draw):
    size = draw.size(4), 1, *(draw.size(draw.pick(5, 40)) for _ in range(rank))
    return F.affine_grid(draw.tensor((size[0], rank, rank + 1), dtype=_floats(draw)), size, draw.chance())
