"""Generators. Every draw reserves its own stretch of the stream that kernels/common/philox.h defines."""

from __future__ import annotations

import copy
import operator
import os
import struct

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import function_op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.memory.exchange import copy_of_array, peek
from eagerflow._core.mode import current_mode, local, switched
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import META, as_device
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.tensor import Tensor

BLOCK_WORDS = 64
_SEEDS = 2**64
_STATE = struct.Struct("<2Q")
_PYTORCHS_STATE = 5056  # bytes, which trainers' checkpoints hold


class Generator:
    """A source of random numbers that threads may share. Its state is a seed and an offset.

    A seed gives the same numbers whatever the thread count, but not the numbers that PyTorch gives.
    """

    __module__ = "eagerflow"

    def __init__(self, device: str | Device = "cpu") -> None:
        self.device = as_device(device)
        self._state = 0, 0

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that `seed` names."""
        if isinstance(seed, bool) or not hasattr(seed, "__index__"):
            raise RuntimeError(f"manual_seed: expected an int, got {type(seed).__name__}")
        if not -_SEEDS // 2 <= operator.index(seed) < _SEEDS:
            raise ValueError(f"manual_seed: the seed must fit in 64 bits, got {seed}")
        return self._restart(operator.index(seed) % _SEEDS, 0)

    def _restart(self, seed: int, offset: int) -> Generator:
        self._acting()._state = seed, offset
        return self

    def _acting(self) -> Generator:
        """The generator whose state this thread uses for this one's."""
        forks = current_mode().forks
        return self if forks is None else forks(self)

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed of the current stream."""
        return self._acting()._state[0]

    def get_state(self) -> Tensor:
        """The state, as a tensor of bytes."""
        return copy_of_array(np.frombuffer(_STATE.pack(*self._acting()._state), np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a state from `get_state`. One of PyTorch's names a stream of ours, as a seed does."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            got = new_state.dtype if isinstance(new_state, Tensor) else type(new_state).__name__
            raise TypeError(f"set_state: expected the uint8 tensor that get_state() gave, got {got}")
        if new_state.nbytes == _PYTORCHS_STATE:
            import hashlib

            return self._restart(
                int.from_bytes(hashlib.sha256(peek(new_state).tobytes()).digest()[:8], "little"), 0
            )
        if new_state.nbytes != _STATE.size:
            raise RuntimeError(
                f"set_state: expected the {_STATE.size} bytes that get_state() gave, got {new_state.nbytes}"
            )
        return self._restart(*_STATE.unpack(peek(new_state).tobytes()))

    def clone_state(self) -> Generator:
        """An independent generator in the same state."""
        return Generator(self.device).set_state(self.get_state())


default_generator = Generator()
default_generator.seed()


def forked(every_generator: bool = False) -> switched:
    """A block in which this thread draws from and seeds a copy of the default generator, or of each.

    Putting a state back afterwards would hand other threads the numbers that they have had already.
    """
    outer = local.mode.forks or (lambda generator: generator)
    copies = {default_generator: copy.copy(outer(default_generator))}

    def acting(generator: Generator) -> Generator:
        if every_generator and generator not in copies:
            copies[generator] = copy.copy(outer(generator))
        return copies.get(generator) or outer(generator)

    return switched(forks=acting)


def _after_fork() -> None:
    """A child has one thread, whose stream is now that of all its later ones."""
    default_generator._state = default_generator._acting()._state
    local.mode.forks = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def reserve(generator: Generator | None, words: int, device: Device) -> tuple[int, int]:
    """The seed and offset at which this many 32-bit words are the caller's alone. Meta tensors need none."""
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be an eagerflow.Generator or None, not {type(generator).__name__}")
    if device is META:
        return 0, 0
    return _draw(generator, words)


@function_op(Kind.RANDOM, repeats=True)
def _draw(generator: Generator, words: int) -> tuple[int, int]:
    generator = generator._acting()
    while True:
        state = generator._state
        after = state[0], (state[1] - -words // BLOCK_WORDS) % _SEEDS
        if generator._state is state:  # no call between the test and the store, so no other thread either
            generator._state = after
            return state


@public(method=False, seen=False)
def manual_seed(seed: int) -> Generator:
    """Seed the default generator, and return it.

    One `seed` gives the same draws on any number of threads, but not PyTorch's. It does not seed NumPy
    or Python's `random`.

    >>> _ = torch.manual_seed(0)
    >>> first = torch.rand(3)
    >>> _ = torch.manual_seed(0)
    >>> torch.equal(first, torch.rand(3))
    True
    """
    return default_generator.manual_seed(int(seed))


@public(method=False, seen=False)
def seed() -> int:
    """Seed the default generator from the operating system, and return the seed."""
    return default_generator.seed()


@public(method=False, seen=False)
def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


@public(method=False, seen=False)
def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


@public(method=False, seen=False)
def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back in a state from `get_rng_state`."""
    default_generator.set_state(new_state)
