"""Running the op table's rows on "cuda"."""

import functools

import eagerflow as ef
from tests import op_table

FACTORIES = "tensor zeros ones empty full arange linspace logspace eye rand randn randint randperm"


class OnCuda:
    """eagerflow, with new tensors on the device."""

    def __getattr__(self, name):
        found = getattr(ef, name)
        return functools.partial(found, device="cuda") if name in FACTORIES.split() else found


def calls_of(row):
    """The arguments and keywords that follow the row in each call of the table's `run`."""
    variants = [(dtype, {}) for dtype in row.dtypes] + [(row.dtypes[0], {"strided": True})]
    if row.special and "float32" in row.dtypes:
        variants.append(("float32", {"special": True}))
    for dtype, variant in variants:
        order = min(row.order, row.special_gradients if "special" in variant else 1)
        for sample in row.samples:
            yield (sample, dtype, order if dtype in op_table.FLOATS else 0), variant
