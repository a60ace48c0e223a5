"""Random sizes, arguments and tensors. One seed gives the same ones on every backend."""

import math
import random

import numpy as np

import eagerflow as ef
import eagerflow.nn.functional as F
from tests.fuzz.cases import CASES

EDGES = [edge + step for edge in (4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024) for step in (-1, 0, 1)]
WILD_INTS = [0, -1, -7, 2**15, 2**16 + 1, 2**29, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1, 2**63]
WILD_INTS += [2**64 + 1, -(2**31) - 1, -(2**63)]
WILD_FLOATS = [0.0, -0.0, -1.0, 1e-30, 1e-60, 1e30, -1e30, 1e60, math.inf, -math.inf, math.nan]
_LAYOUTS = ["plain"] * 3 + [
    "permuted",
    "sliced",
    "offset",
    "expanded",
    "last",
    "resting",
    "foreign",
    "unfolded",
]
_POOLS = {3: F.max_pool1d, 4: F.max_pool2d, 5: F.max_pool3d}


def is_tame(seed):
    """Every other round has only ordinary float32 with gradients, which is what most kernels take."""
    return seed // len(CASES) % 2 == 0


class Draw(random.Random):
    """`wild` trials have extreme arguments and empty sizes; `poisoned` ones have NaN and infinities.

    `jitter` moves every value by about one rounding error, to show how much of a difference means nothing.
    """

    def __init__(self, seed, jitter=False):
        super().__init__(seed)
        self.values, self.noise = np.random.default_rng(seed), np.random.default_rng(0) if jitter else None
        mood = self.random()
        self.wild, self.poisoned, self.dtype, self.records = False, False, ef.float32, True
        if not is_tame(seed):
            self.wild, self.poisoned, self.records = mood < 0.4, mood > 0.7, self.chance(0.7)
            self.dtype = self.choice([ef.float32] * 8 + [ef.bfloat16] * 3 + [ef.float16, ef.float64])
        self.leaves, self.story, self.poisons = [], [], [np.nan, np.inf, -np.inf]

    def chance(self, probability=0.5):
        return self.random() < probability

    def note(self, value):
        self.story.append(value)
        return value

    def pick(self, *options):
        return self.note(self.choice(options))

    def size(self, most, least=1):
        if self.wild and self.chance(0.04):
            return 0
        edges = [each for each in (1, 2, 3, *EDGES) if least <= each <= most]
        return self.choice(edges) if edges and self.chance(0.6) else self.randint(least, max(most, least))

    def shape(self, rank=None, elements=None):
        rank = self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 7, 13]) if rank is None else rank
        room, sizes = elements or self.choice([40, 2000, 40000, 150000]), []
        for left in range(rank, 0, -1):
            most = max(min(int(room ** (1.6 / left)), room), 1)
            sizes.append(self.size(most, most // 2 + 1 if left == 1 and self.chance(0.8) else 1))
            room //= sizes[-1] or 1
        self.shuffle(sizes)
        return tuple(sizes)

    def integer(self, *usual):
        return self.pick(*(WILD_INTS if self.wild and self.chance(0.2) else usual))

    def integers(self, count, *usual):
        return (
            (self.integer(*usual),) * count
            if self.chance()
            else tuple(self.integer(*usual) for _ in range(count))
        )

    def number(self, *usual, cancels=False):
        """One that `cancels` in a formula is never huge, since only rounding errors would be left."""
        wild = [each for each in WILD_FLOATS if not (cancels and abs(each) > 1)]
        return self.pick(*(wild if self.wild and self.chance(0.4) else usual))

    def dim(self, tensor):
        return self.integer(*range(-max(tensor.ndim, 1), max(tensor.ndim, 1)))

    def indices(self, shape, count):
        values = self.values.integers(0, count or 1, shape)
        if self.wild and values.size and self.chance():
            values.flat[self.randrange(values.size)] = self.pick(count, -1, 2**31, 2**32, 2**63 - 1, -(2**63))
        return self._arranged(np.asarray(values), self.pick(ef.int64, ef.int64, ef.int64, ef.int32), False)

    def array(self, shape, scale=1.0, positive=False):
        values = np.asarray(self.values.standard_normal(shape, np.float32) * np.float32(scale))
        if positive:
            values = np.asarray(abs(values) + np.float32(0.1))
        if self.noise is not None:
            error = max(ef.finfo(self.dtype).eps, 3e-7)
            values *= 1 + error * self.noise.standard_normal(shape, np.float32)
        if self.poisoned and values.size and self.chance(0.4):
            for _ in range(self.randint(1, 3)):
                values.flat[self.randrange(values.size)] = self.pick(*self.poisons)
        return values

    def tensor(self, shape, scale=1.0, positive=False, dtype=None, grad=True):
        dtype = dtype or self.dtype
        if self.wild and self.chance(0.02):
            dtype = self.choice([ef.float64, ef.int64, ef.bool, ef.float32, ef.bfloat16])
        if self.wild and self.chance(0.03):
            shape = self.choice(
                [(), shape[1:], (*shape, 2), (*shape[:-1], 1), tuple(n + 1 for n in shape[:3])]
            )
        wanted = grad and self.records and dtype.is_floating_point and self.chance(0.9)
        return self._arranged(self.array(shape, scale, positive), dtype, wanted)

    def maybe(self, shape, **options):
        return self.tensor(shape, **options) if self.chance(0.7) else None

    def _arranged(self, values, dtype, wanted):
        layout = self.choice(_LAYOUTS) if values.ndim and values.size else "plain"
        self.note(f"{layout} {dtype}{list(values.shape)}")
        tensor = self._laid_out(ef.tensor(values).to(dtype), layout)
        if wanted:
            self.leaves.append(tensor.requires_grad_())
        if layout == "resting" and tensor.ndim in _POOLS and dtype is ef.float32:
            if self.poisoned or tensor.numel() > 20000 or self.chance(0.7):
                return _POOLS[tensor.ndim](tensor, 1)
            channels, ones = tensor.shape[1], (1,) * (tensor.ndim - 2)
            convolve = getattr(F, f"conv_transpose{len(ones)}d")
            return convolve(tensor, ef.ones(channels, 1, *ones), groups=channels)
        return tensor

    def _laid_out(self, plain, layout):
        rank, dim = plain.ndim, self.randrange(plain.ndim or 1)
        if layout == "permuted" or (layout == "last" and rank > 2):
            order = self.sample(range(rank), rank) if layout == "permuted" else [0, *range(2, rank), 1]
            return plain.permute(order).contiguous().permute(*map(order.index, range(rank)))
        if layout in ("sliced", "offset"):
            step, start = self.choice([2, 3]) if layout == "sliced" else 1, self.randint(1, 3)
            sizes = list(plain.shape)
            sizes[dim] = start + (sizes[dim] - 1) * step + 1
            whole = ef.full(sizes, math.nan if plain.is_floating_point() else 1, dtype=plain.dtype)
            return whole[(slice(None),) * dim + (slice(start, None, step),)].copy_(plain)
        if layout == "expanded":
            return plain.narrow(dim, 0, 1).clone().expand(plain.shape)
        if layout == "unfolded" and rank > 1:
            strides = list(plain.stride())
            strides[dim] = (strides[dim] + 1) // 2
            return plain.as_strided(plain.shape, strides)
        if layout == "foreign" and plain.dtype is not ef.bfloat16:
            return self._foreign(plain.numpy())
        return plain

    def _foreign(self, array):
        """NumPy memory that is read-only, reversed or unaligned. What cannot be shared is copied."""
        kind = self.pick("read-only", "read-only", "reversed", "unaligned")
        if kind == "reversed":
            array = array[::-1]
        elif kind == "unaligned":
            array = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
        array.flags.writeable = False
        try:
            return ef.from_numpy(array)
        except ValueError:
            return ef.tensor(array)
