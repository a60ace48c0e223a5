"""Recurrent cells: one step of one layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.nn.rnn_layers import as_hx, checked_state
from eagerflow.nn.modules._recurrent import (
    check_features,
    elman_mode,
    init_by_hidden_size,
)
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "RNNCellBase"]


class RNNCellBase(Module):
    """The parameters of a cell with `num_chunks` gates.

    A cell takes an input (batch, input_size) and a state (batch, hidden_size), which is zero by default,
    and returns the next state. Both may lack the batch dimension.
    """

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        width = num_chunks * hidden_size
        self._ef_create("weight_ih", (width, input_size), device=device, dtype=dtype)
        self._ef_create("weight_hh", (width, hidden_size), device=device, dtype=dtype)
        for name in ("bias_ih", "bias_hh"):
            self._ef_create(name, (width,) if bias else None, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within 1 / sqrt(hidden_size)."""
        init_by_hidden_size(self, self.hidden_size)

    def _ef_step(self, function: Callable[..., Any], input: Tensor, hx: Any, states: int = 1) -> Any:
        name = type(self).__name__
        require_tensor(name, input)
        if input.ndim not in (1, 2):
            raise ValueError(f"{name}: Expected input to be 1D or 2D, got shape {tuple(input.shape)}")
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        check_features(name, input, self.input_size)
        shapes = [(*input.shape[:-1], self.hidden_size)] * states
        state = [input.new_zeros(shapes[0])] * states if hx is None else checked_state(name, hx, shapes)
        if input.ndim == 2:
            return function(input, as_hx(state), *weights)
        hx = function(input.unsqueeze(0), as_hx([each.unsqueeze(0) for each in state]), *weights)
        return hx.squeeze(0) if states == 1 else tuple(each.squeeze(0) for each in hx)

    def extra_repr(self) -> str:
        defaults = {"bias": True, "nonlinearity": "tanh"}
        changed = [name for name, default in defaults.items() if getattr(self, name, default) != default]
        shown = (f"{name}={getattr(self, name)}" for name in changed)
        return ", ".join([str(self.input_size), str(self.hidden_size), *shown])


class RNNCell(RNNCellBase):
    """One step of `RNN`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        elman_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        tanh = elman_mode(self.nonlinearity) == "RNN_TANH"
        return self._ef_step(ef.rnn_tanh_cell if tanh else ef.rnn_relu_cell, input, hx)


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._ef_step(ef.gru_cell, input, hx)


class LSTMCell(RNNCellBase):
    """One step of `LSTM`. The state is a pair (h, c)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return self._ef_step(ef.lstm_cell, input, hx, states=2)
