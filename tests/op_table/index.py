import numpy as np

from tests.op_table import ALL, FLOATS, NUMBERS, Row, indices, mask

SHAPE = (4, 5, 3)
CUBE = [(SHAPE,)]
AT = np.s_
BASIC_KEYS = {
    "int": AT[1], "negative": AT[-1, -2], "element": AT[3, 0, 2], "slices": AT[1:3, ::2, -2:],
    "empty": AT[3:1],
    "beyond": AT[2:99, -99:2], "none": AT[None, 1, None, :, None], "ellipsis": AT[..., 1], "nothing": (),
    "inner_ellipsis": AT[0, ..., None, 1:], "numpy_ints": AT[np.int64(1), np.int32(1) :],
}  # fmt: skip
# No element is named twice: PyTorch gives a gradient to values that a write then overwrites.
ADVANCED_KEYS = {
    "list": [2, 0, -1], "empty_list": [], "array": np.array([[0, 1], [3, 2]]), "range": AT[:, range(2)],
    "adjacent": AT[:, [0, 4], [1, 2]], "apart": AT[[0, 3], :, [1, 2]], "broadcast": AT[[[0], [2]], [1, 3, 4]],
    "int_between": AT[[0, 1], 2, [1, 2]], "int_first": AT[1, :, [0, 2]],
    "none_between": AT[[0, 1], None, [1, 2]],
    "mixed": AT[1:, ..., [2, 0], None], "true": True, "false": False, "bool_inside": AT[:, True, 1],
    "bool_list": [True, False, True, True], "mask": mask(4, 5), "whole_mask": mask(*SHAPE),
    "last_mask": AT[..., np.array([True, False, True])],
    "mask_and_list": AT[np.array([True, False, False, True]), [1, 2]],
}  # fmt: skip


def written(key):
    def write(T, x, values):
        results = [x.clone() for _ in range(4)]
        shape = x[key].shape
        value = values[: shape.numel()].reshape(shape)
        results[0][key] = value
        results[1][key] = 1
        results[2][key] = values[0]
        results[3][key] += value
        return results

    return write


def assigned(key, value):
    def write(T, x, *rest):
        x = x.clone()
        x[key(*rest)] = value(x, *rest)
        return x

    return write


def rows_in_turn(T, x):
    buffer = T.zeros(4, 5, 3, dtype=x.dtype)
    for step, row in enumerate(x):
        buffer[step] = (buffer[step - 1] * 0.5 + row).tanh()
    return buffer


SCATTERED = np.array([[3, 0], [1, 2], [0, 1]])
ROWS = [
    *(Row(f"get_{name}", lambda T, x, key=key: x[key], CUBE) for name, key in BASIC_KEYS.items()),
    *(Row(f"get_{name}", lambda T, x, key=key: x[key], CUBE, ALL) for name, key in ADVANCED_KEYS.items()),
    *(
        Row(f"set_{name}", written(key), [(SHAPE, (60,))], (*FLOATS, "int8"))
        for name, key in (BASIC_KEYS | ADVANCED_KEYS).items()
    ),
    Row(
        "get_repeated",
        lambda T, x, at: (x[at], x[:, at], x[at, at], x[at.int(), ..., at]),
        [((4, 5, 4), indices(4, 3, 7, low=-4)), ((4, 4), indices(4, 9)), ((4, 4, 0, 4), indices(4, 2))],
        ALL,
    ),
    Row(
        "get_vector",
        lambda T, x, at: x[at],
        [((5,), indices(5, 30)), ((5,), indices(5)), ((0,), indices(1, 0))],
    ),
    Row("get_by_last_masks", lambda T, x, at: (x[..., at], x[1:, at]), [(SHAPE, mask(5, 3))]),
    Row("get_of_scalar", lambda T, x: (x[None], x[...], x[()], x[True], x[x > 9]), [((),)]),
    Row("get_slice_by_tensor", lambda T, x, at: x[at : at + 1], [(SHAPE, indices(3))]),
    Row("set_leading_ones", assigned(lambda v: 1, lambda x, v: v), [(SHAPE, (1, 1, 5, 1))]),
    Row("set_list_leading_ones", assigned(lambda v: [1, 0], lambda x, v: v), [(SHAPE, (1, 1, 1, 5, 3))]),
    Row("set_by_mask", assigned(lambda at: at, lambda x, at: 1), [(SHAPE, mask(*SHAPE)), ((), mask())], ALL),
    Row("set_by_row_mask", assigned(lambda at: at, lambda x, at: x[0, 0].clone()), [(SHAPE, mask(4))], ALL),
    Row("rows_in_turn", rows_in_turn, CUBE),
    Row("iterate", lambda T, x: [*x, reversed(x)], [(SHAPE,), ((1,),)], ALL),
    Row("select", lambda T, x: (x.select(-1, -2), T.select(x, 0, 3)), CUBE),
    Row("narrow", lambda T, x: (x.narrow(1, -3, 2), x.narrow(0, 4, 0)), CUBE),
    Row("unbind", lambda T, x: x.unbind(1), [(SHAPE,), ((0, 2),)]),
    Row("split", lambda T, x: (*x.split(3), *T.split(x, [1, 0, 4], dim=1)), [(SHAPE,), ((0, 5),)]),
    Row("chunk", lambda T, x: (*x.chunk(3), *x.chunk(2, -1)), [(SHAPE,), ((0, 1),)]),
    Row("diagonal", lambda T, x: [x.diagonal(k, 1, 0) for k in (0, 2, -1, 9)], [(SHAPE,), ((1, 0),)]),
    Row(
        "unfold", lambda T, x: (x.unfold(1, 3, 1), x.unfold(0, 1, 3), x.unfold(0, 2, 1).unfold(1, 3, 2)), CUBE
    ),
    Row("movedim", lambda T, x: (x.movedim(0, -1), x.movedim((2, 0), (1, 2))), CUBE),
    Row(
        "index_select",
        lambda T, x, at: (x.index_select(0, at), T.index_select(x, -1, at)),
        [(SHAPE, indices(3, 7)), (SHAPE, indices(3)), (SHAPE, indices(3, 0)), ((), indices(1, 1))],
        ALL,
    ),
    Row(
        "index_add",
        lambda T, x, at, source: x.index_add(-1, at, source, alpha=2),
        [((4, 3), indices(3, 7), (4, 7)), ((3,), indices(3, 7), (7,)), ((2, 3), indices(3, 0), (2, 0))],
        NUMBERS,
    ),
    Row(
        "index_put_accumulate",
        lambda T, x, at, values: x.index_put((at, at), values, accumulate=True),
        [(SHAPE, indices(4, 9), (9, 3)), ((4, 4), indices(4, 2, 9), (9,)), (SHAPE, indices(4), (3,))],
        ALL,
    ),
    Row(
        "gather",
        lambda T, x, at: (x.gather(0, at), T.gather(x, -1, at)),
        [(SHAPE, indices(3, 4, 2, 3)), ((3,), indices(3, 8)), ((), indices(1)), ((2, 3), indices(2, 0, 2))],
        ALL,
    ),
    Row(
        "scatter",
        lambda T, x, at, src: (
            x.scatter(1, at, src),
            x.scatter(0, at, 1),
            x.clone().scatter_(1, at, value=0),
        ),
        [((4, 5), SCATTERED, (3, 2)), ((4, 5), indices(1, 0), (0,))],
        ALL,
    ),
    Row(
        "scatter_add",
        lambda T, x, at, src: (x.scatter_add(0, at, src), x.clone().scatter_add_(-1, at, src)),
        [(SHAPE, indices(3, 4, 5, 2), (4, 5, 2)), ((3,), indices(3, 9), (9,))],
        ALL,
    ),
    Row(
        "scatter_larger_source",
        lambda T, x, at, src: x.scatter(1, at, src),
        [((4, 5), SCATTERED, (6, 6))],
        order=0,
    ),
    Row("masked_select", lambda T, x, at: x.masked_select(at), [(SHAPE, mask(5, 1)), ((), mask(4))], ALL),
    Row(
        "nonzero",
        lambda T, x: (x.nonzero(), *T.nonzero(x > 0, as_tuple=True), *T.where(x < 1)),
        [(SHAPE,), ((),), ((0, 2),)],
        ALL,
    ),
]


def put_in_a_checkpoint(T, x, at, values):
    """There the write is one op on the whole target."""
    return T.utils.checkpoint.checkpoint(
        lambda x, values: x.index_put((at,), values).sin(), x, values, use_reentrant=False
    )


ROWS += [Row("index_put_checkpointed", put_in_a_checkpoint, [(SHAPE, np.array([2, 0]), (2, 5, 3))])]
