"""`op_db`'s samples in each sparse layout that an op takes: `python -m tests.conformance.sparse`."""

import functools
import itertools

import torch

from tests.conformance import ops

LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc
NAMES = [name for name in ops.NAMES if any(map(ops.ENTRIES[name].supports_sparse_layout, LAYOUTS))]


def _samples(entry, dtypes, _, most):
    for layout in filter(entry.supports_sparse_layout, LAYOUTS):
        for dtype in entry.supported_dtypes("cpu").intersection(dtypes):
            torch.manual_seed(0)
            generate = getattr(entry, f"sample_inputs_{str(layout).rpartition('.')[2]}_func")
            try:
                samples = list(itertools.islice(generate(entry, "cpu", dtype, False), most and 5 * most))
            except NotImplementedError:  # it has none of its own
                samples = [each for each in entry.sample_inputs("cpu", dtype) if _convert(each, layout)]
            if most:
                samples = [each for each in samples if each.input.numel() < 10_000]
                samples = samples[:: 1 + len(samples) // (most + 1)]
            for sample in samples:
                sample.input = sample.input.detach().requires_grad_(dtype.is_floating_point)
                yield dtype, sample


def _convert(sample, layout):
    """Whether its input could be given that layout."""
    blocksize = (1, 1) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
    sample.input = ops._or_none(lambda: sample.input.to_sparse(layout=layout, blocksize=blocksize))
    return sample.input is not None


def check(name, most=None):
    """With no more than `most` small samples of each layout and dtype."""
    return ops.check(name, (torch.float32, torch.int64), samples=functools.partial(_samples, most=most))


if __name__ == "__main__":
    raise SystemExit(ops.report(map(check, NAMES)))
