"""Recurrent layers over whole sequences."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.nn.rnn import RECURRENCES, checked_batch_sizes
from eagerflow._ops.nn.rnn_layers import as_hx, checked_state
from eagerflow.nn.modules._packing import is_newcomer, pack
from eagerflow.nn.modules._recurrent import (
    check_features,
    elman_mode,
    init_by_hidden_size,
)
from eagerflow.nn.modules.module import Module
from eagerflow.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "RNNBase", "SimpleRNN"]

_Layer = TypeVar("_Layer", bound="RNNBase")
_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_DEFAULTS = {
    "proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False,
}  # fmt: skip


class RNNBase(Module):
    """What `RNN`, `GRU` and `LSTM` share. `mode` is "RNN_TANH", "RNN_RELU", "GRU" or "LSTM".

    The input is (steps, batch, input_size), with `batch_first` (batch, steps, input_size), unbatched
    (steps, input_size), or a `PackedSequence`. A state is (num_layers * directions, batch, size) in
    either layout, and zero by default. A call returns the last layer's output, and the last state.

    The parameters lie in one block, in cuDNN's order: the weights of each layer and direction, then
    their biases.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = (
            mode,
            input_size,
            hidden_size,
            num_layers,
        )
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._ef_check_settings()
        self.dropout = float(dropout)
        width, output_size = RECURRENCES[mode].cell.gates * hidden_size, proj_size or hidden_size
        suffixes = ("", "_reverse") if bidirectional else ("",)
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            features = output_size * len(suffixes) if layer else input_size
            biases = [(width,) if bias else None] * 2
            shapes = (
                (width, features),
                (width, output_size),
                *biases,
                (proj_size, hidden_size) if proj_size else None,
            )
            for suffix in suffixes:
                named = {f"{kind}_l{layer}{suffix}": shape for kind, shape in zip(_KINDS, shapes) if shape}
                self._all_weights.append(list(named))
                for name, shape in named.items():
                    self._ef_create(name, shape, device=device, dtype=dtype)
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()
        self._ef_pack()

    def _ef_check_settings(self) -> None:
        name, dropout = type(self).__name__, self.dropout
        if self.mode not in RECURRENCES:
            raise ValueError(f"{name}: mode must be one of {', '.join(RECURRENCES)}, got {self.mode!r}")
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) <= 1:
            raise ValueError(f"{name}: dropout must be a probability, from 0 to 1, got {dropout!r}")
        for flag in ("bias", "batch_first"):
            if not isinstance(getattr(self, flag), bool):
                raise TypeError(f"{name}: {flag} must be a bool, got {getattr(self, flag)!r}")
        for size in ("input_size", "hidden_size", "num_layers"):
            if not isinstance(value := getattr(self, size), numbers.Integral):
                raise TypeError(f"{name}: {size} must be an int, got {value!r}")
            if value < 1:
                raise ValueError(f"{name}: {size} must be greater than zero, got {value}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{name}: only LSTM takes a proj_size")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{name}: proj_size must be from 0 to {self.hidden_size - 1}, below hidden_size, "
                f"got {self.proj_size}"
            )
        if dropout and self.num_layers == 1:
            warnings.warn(
                f"{name}: dropout acts between layers, so dropout={dropout} does nothing with num_layers=1",
                stacklevel=3,
            )

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within 1 / sqrt(hidden_size)."""
        init_by_hidden_size(self, self.hidden_size)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights and biases of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Put the parameters into one block. The layer does this by itself, so it is never needed."""
        self._ef_pack()

    def _ef_pack(self) -> None:
        names = sorted(self._flat_weights_names, key=lambda name: name.startswith("bias"))
        pack(self, [self._parameters.get(name) for name in names])

    _ef_after_load = _ef_pack

    def _apply(self: _Layer, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Layer:
        super()._apply(fn, recurse)
        self._ef_pack()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._ef_pack()

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        name = type(self).__name__
        if isinstance(input, PackedSequence):
            return self._ef_forward_packed(input, hx)
        require_tensor(name, input)
        state: Sequence[Tensor]
        batch_dim = 0 if self.batch_first else 1
        if input.ndim == 2:
            state = [each.unsqueeze(1) for each in self._ef_first_state(hx, input)]
            output, state = self._ef_run(input.unsqueeze(batch_dim), state)
            return output.squeeze(batch_dim), as_hx([each.squeeze(1) for each in state])
        if input.ndim != 3:
            raise ValueError(f"{name}: Expected input to be 2D or 3D, got shape {tuple(input.shape)}")
        output, state = self._ef_run(input, self._ef_first_state(hx, input, input.shape[batch_dim]))
        return output, as_hx(state)

    def _ef_forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        name, (data, batch_sizes, order, original_order) = type(self).__name__, input
        if data.ndim != 2:
            raise RuntimeError(f"{name}: expected packed data of 2 dimensions, got shape {tuple(data.shape)}")
        batch = checked_batch_sizes(name, batch_sizes, len(data))[0]
        for each in (order, original_order):
            if each is not None and each.shape != (batch,):
                raise RuntimeError(
                    f"{name}: expected a PackedSequence's indices to name its {batch} sequences"
                )
        state = self._ef_first_state(hx, data, batch)
        if hx is not None and order is not None:
            state = [each.index_select(1, order) for each in state]
        data, state = self._ef_run(data, state, batch_sizes)
        if original_order is not None:
            state = [each.index_select(1, original_order) for each in state]
        return PackedSequence(data, batch_sizes, order, original_order), as_hx(state)

    def _ef_first_state(self, hx: Any, input: Tensor, *batch: int) -> Sequence[Tensor]:
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: RECURRENCES[self.mode].cell.states]
        shapes = [(len(self._all_weights), *batch, size) for size in sizes]
        if hx is None:
            h = input.new_zeros(shapes[0])  # it is never written, so it can be c as well
            return [h, input.new_zeros(shapes[1])] if self.proj_size else [h] * len(shapes)
        return checked_state(type(self).__name__, hx, shapes)

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of the state that goes with a batched input, or with packed data."""
        batch = input.shape[0 if self.batch_first else 1] if batch_sizes is None else int(batch_sizes[0])
        return len(self._all_weights), batch, self.proj_size or self.hidden_size

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """For a subclass's `forward`: raise unless it is a batched input, or packed data, of this layer."""
        if input.ndim != (ndim := 3 if batch_sizes is None else 2):
            raise RuntimeError(f"{type(self).__name__}: expected {ndim} dimensions, got {tuple(input.shape)}")
        self._ef_check_input(input, getattr(self, self._flat_weights_names[0]).dtype)

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """`check_input`, and that the state fits."""
        self.check_input(input, batch_sizes)
        self._ef_first_state(hidden, input, self.get_expected_hidden_size(input, batch_sizes)[1])

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """The state with its sequences in another order."""
        if permutation is None:
            return hx
        return as_hx([each.index_select(1, permutation) for each in ([hx] if isinstance(hx, Tensor) else hx)])

    def _ef_check_input(self, input: Tensor, dtype: Any) -> None:
        name = type(self).__name__
        if input.dtype is not dtype and not ef.is_autocast_enabled(input.device.type):
            raise ValueError(
                f"{name}: the input is {input.dtype} but the weights are {dtype}; "
                f"convert one of them, as with input.to({dtype})"
            )
        check_features(name, input, self.input_size)

    def _ef_run(
        self, input: Tensor, state: Sequence[Tensor], batch_sizes: Tensor | None = None
    ) -> tuple[Tensor, Sequence[Tensor]]:
        weights = [getattr(self, name) for name in self._flat_weights_names]
        self._ef_check_input(input, weights[0].dtype)
        if any(map(is_newcomer, weights)):
            self._ef_pack()
        function = getattr(ef, RECURRENCES[self.mode].cell.name)
        settings = weights, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        if batch_sizes is None:
            results = function(input, as_hx(state), *settings, self.batch_first)
        else:
            results = function(input, batch_sizes, as_hx(state), *settings)
        return results[0], results[1:]

    def extra_repr(self) -> str:
        changed = [name for name, default in _DEFAULTS.items() if getattr(self, name) != default]
        return ", ".join([str(self.input_size), str(self.hidden_size), *map(self._ef_settings, changed)])


class RNN(RNNBase):
    """Elman's network: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or with "relu". See `RNNBase`."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        bias: bool = True, batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False,
        device: Any = None, dtype: Any = None, *, proj_size: int = 0,
    ) -> None:  # fmt: skip
        self.nonlinearity = nonlinearity
        settings = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(elman_mode(nonlinearity), input_size, hidden_size, *settings, device, dtype)


SimpleRNN = RNN


class GRU(RNNBase):
    """Gated recurrent units; the gates' rows are in the order reset, update, new.

    A call takes (L, N, input_size), and perhaps a state of (D * num_layers, N, hidden_size), where D is the
    number of directions. It gives (L, N, D * hidden_size) and the last state. The arguments are those of
    `LSTM`, but `proj_size` must be 0.

    >>> output, h = nn.GRU(10, 32, batch_first=True, bidirectional=True)(torch.randn(8, 50, 10))
    >>> output.shape, h.shape
    (torch.Size([8, 50, 64]), torch.Size([2, 8, 32]))
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False,
        device: Any = None, dtype: Any = None, *, proj_size: int = 0,
    ) -> None:  # fmt: skip
        settings = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("GRU", input_size, hidden_size, *settings, device, dtype)


class LSTM(RNNBase):
    """Long short-term memory; the gates' rows are in the order input, forget, cell, output.

    A call takes (L, N, input_size), (L, input_size) or a `PackedSequence`, and perhaps a state (h, c),
    which is zero by default. It gives the last layer's output, (L, N, D * hidden_size), and the last state.
    h and c are (D * num_layers, N, hidden_size), where D is the number of directions.

    Args:
        input_size, hidden_size: The features of each step, and of the state.
        num_layers: How many are stacked.
        bias: Whether the gates have biases.
        batch_first: The input and the output begin (N, L). The state's shape stays.
        dropout: Its probability, between the layers.
        bidirectional: Also runs backwards, so that D is 2.
        proj_size: If not 0, h and so the output are projected to this size.

    >>> lstm = nn.LSTM(10, 32, num_layers=2, batch_first=True)
    >>> output, (h, c) = lstm(torch.randn(8, 50, 10))
    >>> output.shape, h.shape
    (torch.Size([8, 50, 32]), torch.Size([2, 8, 32]))
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        settings = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", input_size, hidden_size, *settings, device, dtype)
