"""What the docstrings of `zeros`, `randn` and their like share."""

_GENERATOR = "\n    generator: A `Generator` to draw from, in place of the default one."


def sized_help(name: str, contents: str, draws: bool = False) -> str:
    return f"""A tensor of {contents}.

Args:
    size: The shape, as separate numbers or as a tuple.{_GENERATOR * draws}
    dtype, device: By default float32, on the CPU.
    requires_grad: Whether `backward` should find its gradient.

>>> x = torch.{name}(2, 3)
>>> x.shape, x.dtype
(torch.Size([2, 3]), torch.float32)
"""


def like_help(name: str, contents: str, draws: bool = False) -> str:
    return f"""A tensor of {contents}, with the shape, dtype and layout of `input`.

Args:
    input: Only its description is used, not its values.{_GENERATOR * draws}
    dtype, device: By default those of `input`.
    requires_grad: Whether `backward` should find its gradient, whatever holds for `input`.

>>> x = torch.{name}(torch.ones(2, 3, dtype=torch.float64))
>>> x.shape, x.dtype
(torch.Size([2, 3]), torch.float64)
"""
