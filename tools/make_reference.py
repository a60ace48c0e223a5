"""Write docs/api.md, the reference of the names that PyTorch lacks, from their signatures and docstrings.

`--check` fails if it is stale.
"""

import enum
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from eagerflow._core.homes import is_built_in

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
HEADER = """\
# eagerflow's own names

<!-- Written by tools/make_reference.py, from the docstrings. -->
<!-- fmt: off -->

These names of the `eagerflow` package are not in PyTorch. Every other public name means what it does in
PyTorch or torchvision, apart from [some differences](pytorch.md).
"""
# Each topic's guide, and its names. A module stands for all that it exports.
TOPICS = {
    "Writing in place": ("in-place.md", "InPlace inplace_mode op_info multi_out nn.MultiOut"),
    "Memory": ("in-place.md#the-pool", "memory_stats reset_peak_memory_stats empty_cache"),
    "Parameters and layers": (
        "layers.md",
        "coalesce nn.ParameterScope nn.Fill nn.Reshape nn.Add nn.Sub nn.Mul nn.Div nn.SimpleRNN",
    ),
    "Debugging": ("notebooks.md", "summary graph autograd.GradcheckError"),
    "Quantization": (
        "quantization.md",
        """quantization.quantize_weights quantization.dequantize_weights quantization.load_quantized
        quantization.quantize_static quantization.GroupedLinear quantization.GroupedEmbedding
        quantization.QuantizedLinear quantization.QuantizedConv""",
    ),
    "Backends": ("threads.md#backends", "backends.onednn backends.winograd"),
    "Standing in for PyTorch": ("launcher.md", "compat"),
    "Files": ("checkpoints.md", "serialization.CheckpointError vision.datasets.idx"),
}


def entries(names: str) -> Iterator[tuple[str, object]]:
    for name in names.split():
        value = pkgutil.resolve_name(f"eagerflow.{name}")
        if inspect.ismodule(value):
            yield from ((f"{name}.{each}", getattr(value, each)) for each in value.__all__)
        else:
            yield name, value


def usage(name: str, value: object) -> str:
    if isinstance(value, enum.EnumMeta):
        return "\n".join(f"{name}.{each.name}  # {each.value}" for each in value)
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"class {name.rpartition('.')[2]}({', '.join(base.__name__ for base in value.__bases__)})"
    parameters = [
        each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()
    ]
    # A default that is an object would show its address, or its module.
    return re.sub(r"<[^>]*>", "...", f"{name}{inspect.Signature(parameters)}")


def description(value: object) -> str:
    """Its docstring, and those of a class's own constructor and `forward`."""
    methods = (getattr(value, name, None) for name in ("__init__", "forward"))
    own = [each for each in methods if inspect.isfunction(each) and is_built_in(each)]
    own = [each for each in own if not each.__qualname__.startswith("Module.")]
    return "\n\n".join(inspect.cleandoc(each.__doc__) for each in (value, *own) if each.__doc__)


def page() -> str:
    parts = [HEADER]
    for topic, (guide, names) in TOPICS.items():
        title = (PAGE.parent / guide.partition("#")[0]).read_text(encoding="utf-8").partition("\n")[0]
        parts.append(f"## {topic}\n\nSee [{title.lstrip('# ')}]({guide}).\n")
        for name, value in entries(names):
            parts.append(f"### `{name}`\n\n```py\n{usage(name, value)}\n```\n\n{description(value)}\n")
    return "\n".join(parts)


def main() -> None:
    if "--check" not in sys.argv:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit(f"{PAGE} is stale: run python tools/make_reference.py")


if __name__ == "__main__":
    main()
