"""What ops on (batch, channel, ...) tensors share."""

from __future__ import annotations

from eagerflow._core.values.spec import Ints, Spec


def image_like(input: Spec, shape: Ints) -> Spec:
    """A result that shows itself channels-last if the input does, and rests so if the input does."""
    result, channels_last = input.like(shape), input.channels_last()
    if input.ndim > 3 and not input.plain.contiguous and input.plain.laid_out_as(channels_last):
        return result.window(shape, result.channels_last().strides)
    return result.channels_last() if input.laid_out_as(channels_last) and not input.contiguous else result
