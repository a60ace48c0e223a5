"""How a sparse tensor prints."""

from __future__ import annotations

from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.printing import PREFIX, history_suffixes, shown_values, with_suffixes
from eagerflow.sparse._pattern import INDEX_NAMES
from eagerflow.sparse._tensor import pattern_of, rule


def _part(name: str, tensor: Tensor) -> str:
    start = f"{name}={PREFIX}"
    size = f", size={tuple(tensor.shape)}" if tensor.is_meta or not tensor.numel() else ""
    return f"{start}{shown_values(tensor, len(PREFIX) + len(start))}{size})"


@rule("__repr__")
def _(input: Tensor) -> str:
    pattern, default = pattern_of(input), dtypes.get_default_dtype()
    parts = [*zip(INDEX_NAMES[pattern.layout], pattern.indices), ("values", input._values())]
    suffixes = [] if input.is_cpu else [f"device='{input.device}'"]
    suffixes += f"size={tuple(input.shape)}", f"nnz={pattern.nnz}"
    if input.dtype not in (default, default.to_complex(), dtypes.int64, dtypes.bool_):
        suffixes.append(f"dtype={input.dtype}")
    suffixes += f"layout={pattern.layout}", *history_suffixes(input)
    text = PREFIX + (",\n" + " " * len(PREFIX)).join(_part(*each) for each in parts)
    return with_suffixes(text, suffixes, on_new_line=input.is_sparse)
