from tests.op_table import FLOATS, Row

SAMPLES = [((7, 3, 5),), ((1, 2),), ((),), ((0, 2),), ((2, 0),)]
WITH_INTEGERS = (*FLOATS, "int64", "uint8")


def both_ends(name):
    return lambda T, x: (getattr(x, name)(0), getattr(x, name)(-1))


def searched(T, sequence, values):
    sequence = sequence.nan_to_num().sort().values
    return [T.searchsorted(sequence.contiguous(), values.contiguous(), right=side) for side in (False, True)]


ROWS = [
    Row("cumprod", both_ends("cumprod"), SAMPLES, WITH_INTEGERS),
    Row("cumprod_with_zeros", lambda T, x: (x - x.detach() * (x < -0.5)).cumprod(0), SAMPLES[:1]),
    Row("logcumsumexp", both_ends("logcumsumexp"), SAMPLES),
    Row("cummax_cummin", lambda T, x: (*x.cummax(0), *x.cummin(-1)), SAMPLES, (*WITH_INTEGERS, "bool")),
    Row(
        "searchsorted",
        searched,
        [((9,), (3, 4)), ((2, 9), (2, 4)), ((3,), ()), ((0,), (2,)), ((3,), (0,))],
        WITH_INTEGERS,
        order=0,
    ),
    # op_db has no NaN among its samples for these.
    Row(
        "median", lambda T, x: (x.median(), x.nanmedian(), *x.median(0), *x.nanmedian(-1, True)), SAMPLES[:3]
    ),
    Row("quantile", lambda T, x: (x.quantile(0.3, 0), x.nanquantile(0.3, 0)), SAMPLES[:1]),
    Row("nansum_nanmean", lambda T, x: (x.nansum(0), x.nanmean(0)), SAMPLES),
    Row("unique", lambda T, x: x.round().unique(return_counts=True)[1].sort().values, SAMPLES, order=0),
    Row("fmax_fmin", lambda T, x, y: (x.fmax(y), x.fmin(y)), [((4, 1), (5,))], special_gradients=True),
]
