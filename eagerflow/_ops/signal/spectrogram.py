"""The short-time Fourier transform and its inverse, composed of framing and one transform a frame."""

from __future__ import annotations

import operator

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_floating, require_tensor
from eagerflow._ops.pointwise.complex import view_as_real
from eagerflow._ops.shape.pad import pad
from eagerflow._ops.signal.fourier import fft, irfft, resized, rfft


@op(InPlace.NONE, Kind.LINEAR, on_complex=OnComplex.AS_WRITTEN)
def _overlap_add(frames: Spec, hop: int, length: int) -> Spec:
    """The transpose of `unfold` along the last dimension, which has this length."""
    return frames.like((*frames.shape[:-2], length))


@_overlap_add.gradient("frames")
def _(grad: Tensor, frames_spec: Spec, hop: int) -> Tensor:
    return grad.unfold(-1, frames_spec.shape[-1], hop)


def _framing(
    name: str, input: Tensor, n_fft: int, hop: int | None, width: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The distance between frames, and the window in the middle of `n_fft` points."""
    require_floating(name, input.dtype.to_real())
    hop = operator.index(n_fft) // 4 if hop is None else operator.index(hop)
    width = n_fft if width is None else operator.index(width)
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {width} and {n_fft}"
        )
    window = input.new_ones(width, dtype=input.dtype.to_real()) if window is None else window
    require_tensor(name, window, "window")
    if window.shape != (width,):
        raise RuntimeError(
            f"{name}: expected a window of win_length={width} points, got {tuple(window.shape)}"
        )
    before = (n_fft - width) // 2
    return hop, widened(window) if width == n_fft else pad(widened(window), (before, n_fft - width - before))


@public()
@autocasting(Cast.FLOAT32)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of (batch, time) or (time,), as (..., frequencies, frames).

    `center` pads both ends, so that frame t is centred on `t * hop_length`. Unless `onesided` is False, a
    real signal gives only the non-negative frequencies. Without `center`, `align_to_window` starts a window
    that is shorter than `n_fft` at `t * hop_length`.
    """
    require_tensor("stft", input)
    input = widened(input)
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.dtype.is_complex or window.dtype.is_complex
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real input needs return_complex; pass return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("stft: onesided needs a real input and a real window")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    if align_to_window and input.ndim:
        input = pad(input, ((n_fft - (win_length or n_fft)) // 2,) * 2)
    if input.ndim not in (1, 2) or input.shape[-1] + n_fft // 2 * 2 * bool(center) < n_fft:
        raise RuntimeError(
            f"stft: expected (batch, time) or (time,) with {n_fft} points or more, got {tuple(input.shape)}"
        )
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode)[0]
    frames, norm = input.unfold(-1, n_fft, hop) * window, "ortho" if normalized else "backward"
    if not is_complex and (onesided is None or onesided):
        spectra = rfft(frames, input.ndim, norm).mT
    else:
        spectra = fft(frames.to(frames.dtype.to_complex()), input.ndim, norm, False).mT
    return spectra if return_complex is None or return_complex else view_as_real(spectra)


@public()
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` with these arguments is nearest to `input`, cut or padded to `length`."""
    require_tensor("istft", input)
    if not input.dtype.is_complex or input.ndim not in (2, 3) or not input.numel():
        raise RuntimeError(
            f"istft: expected complex (..., frequencies, frames), got {input.dtype} {tuple(input.shape)}"
        )
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    (frequencies, count), last = input.shape[-2:], input.ndim - 1
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (expected := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: expected {expected} frequencies for n_fft={n_fft}, got {frequencies}")
    if onesided if return_complex else window.dtype.is_complex:
        raise RuntimeError("istft: a one-sided spectrum gives a real signal, and a complex window does not")
    norm = "ortho" if normalized else "backward"
    if return_complex:
        frames = fft(input.mT, last, norm, True)
    else:
        frames = irfft(input.mT[..., : n_fft // 2 + 1], last, norm, n_fft)
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)
    envelope = _overlap_add((window * window).expand(count, n_fft), hop, total)[kept]
    if holds_anywhere(envelope.abs() < 1e-11):
        raise RuntimeError("istft: the windows leave some points uncovered; use a smaller hop_length")
    signal = _overlap_add(frames * window, hop, total)[..., kept] / envelope
    return signal if length is None else resized(signal, last - 1, length)
