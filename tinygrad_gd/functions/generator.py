"""PyTorch's CPU random stream, reproduced from NumPy's Mersenne Twister."""

import ctypes
import math
import secrets
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..common.extras import Deferred
from ..core import dtypes
from ..core.modes import unreplayable
from ..core.tensor import Tensor, values, wrap
from ..ops import Array

__all__ = [
    "Generator", "default_generator", "manual_seed", "initial_seed", "seed", "get_rng_state",
    "set_rng_state",
]  # fmt: skip

# A generator's state, laid out as in PyTorch, so that either can continue the other's stream.
STATE = np.dtype(
    {
        "names": ["seed", "left", "seeded", "next", "words", "spare", "has_spare"],
        "formats": ["<u8", "<i4", "<i4", "<u8", "(624,)<u8", "<f8", "<i4"],
        "offsets": [0, 8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)
_NUMPYS_STATE = ctypes.c_uint32 * 625  # Its `mt19937_state`: 624 words, and how many are used.
_LEAST_NATIVE_DRAWS = 2**11
_native = Deferred(".functions.twister", 3e-9)


class Generator:
    """A stream of random numbers. The same seed gives the same numbers as in PyTorch."""

    device = dtypes.device("cpu")

    def __init__(self, device: dtypes.Device = "cpu") -> None:
        dtypes.check_device(device)
        self.twister = np.random.MT19937(0)
        self._seeder = np.random.RandomState(self.twister)  # It seeds as PyTorch does.
        self.manual_seed(67280421310721)

    def manual_seed(self, seed: int) -> Self:
        unreplayable("seeds a random generator")
        self._seed = int(seed) % 2**64
        self._seeder.seed(self._seed % 2**32)
        self.spare_normal: float | None = None
        return self

    def initial_seed(self) -> int:
        return self._seed

    def seed(self) -> int:
        """Start afresh from an unpredictable seed, and return it."""
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def get_state(self) -> Tensor:
        unreplayable("reads a random generator's state")
        words, used = self.twister.state["state"]["key"], self.twister.state["state"]["pos"]
        state, spare = np.zeros(1, STATE), self.spare_normal
        state[0] = self._seed, 625 - used, 1, used, words, spare or 0, spare is not None
        return wrap(state.view(np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        raw = values(new_state).copy() if isinstance(new_state, Tensor) else np.empty(0)
        fits = raw.dtype == np.uint8 and raw.shape == (STATE.itemsize,)
        if not fits or not 1 <= (state := raw.view(STATE)[0])["left"] <= 625:
            raise RuntimeError(
                f"A random state is the {STATE.itemsize} bytes that get_state() or get_rng_state() "
                f"returned, but got {new_state!r}."
            )
        self._seed = int(state["seed"])
        self._seeder.set_state(("MT19937", state["words"], 625 - int(state["left"])))  # type: ignore[arg-type]
        self.spare_normal = float(state["spare"]) if state["has_spare"] else None
        return self

    def memory(self) -> NDArray[np.uint32]:
        """Return the twister's state where it lies. `twister.state` copies it, far more slowly."""
        return np.frombuffer(_NUMPYS_STATE.from_address(self.twister.ctypes.state_address), "u4")

    def _from_machine_code(self, count: int, dtype: DTypeLike, chance: float = 0) -> Array:
        if count < _LEAST_NATIVE_DRAWS or not (native := _native.for_items(count)):
            return None
        with self.twister.lock:
            return native.draw(self.memory(), count, np.dtype(dtype), chance)

    def words(self, count: int) -> Array:
        """Return the next 32-bit draws, as uint64."""
        drawn = self._from_machine_code(count, np.uint64)
        return self.twister.random_raw(count) if drawn is None else drawn

    def long_words(self, count: int) -> Array:
        words = self.words(2 * count)
        return words[0::2] << 32 | words[1::2]

    def uniform(self, count: int, dtype: DTypeLike) -> Array:
        """Return numbers in [0, 1), from as many random bits as the dtype has digits."""
        kind = np.float32 if dtype == np.float32 else np.float64
        if (drawn := self._from_machine_code(count, kind)) is not None:
            return drawn
        if dtype == np.float32:
            return (self.words(count) & (2**24 - 1)).astype(np.float32) * 2.0**-24
        return (self.long_words(count) & (2**53 - 1)) * 2.0**-53

    def coins(self, count: int, chance: float) -> Array:
        """Say which of so many uniform float64s are below `chance`."""
        drawn = self._from_machine_code(count, bool, chance)
        return self.uniform(count, np.float64) < chance if drawn is None else drawn

    def normal(self, count: int, dtype: DTypeLike) -> Array:
        """Return standard normals by Box and Muller's method, which makes two from two uniforms."""
        if count < 16:
            return self.normal_singly(count, dtype)
        result = self.uniform(count, dtype)
        whole = count - count % 16
        _box_muller(result[:whole])
        if whole < count:  # The last 16 are drawn again, overlapping the last whole block.
            result[-16:] = self.uniform(16, dtype)
            _box_muller(result[-16:])
        return result

    def normal_singly(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        """Make them pair by pair in float64, and keep one that is left over for the next call."""
        spare = [] if self.spare_normal is None else [self.spare_normal]
        uniforms = self.uniform((count - len(spare) + 1) // 2 * 2, np.float64)
        radius, angle = np.sqrt(-2 * np.log1p(-uniforms[1::2])), 2 * math.pi * uniforms[::2]
        uniforms[::2], uniforms[1::2] = radius * np.cos(angle), radius * np.sin(angle)
        normals = np.concatenate([spare, uniforms])
        self.spare_normal = float(normals[-1]) if len(normals) > count else None
        return normals[:count].astype(dtype)

    def integers(self, count: int, low: int, high: int, itemsize: int = 0) -> Array:
        """Return numbers in [low, high). Wide ranges, and 8-byte types, take two words each."""
        wide = itemsize == 8 if itemsize else high - low >= 2**28
        draws = self.long_words(count) if wide else self.words(count)
        return (draws % np.uint64(high - low)).astype(np.int64) + low

    def permutation(self, count: int) -> NDArray[np.int64]:
        return fisher_yates(self.words(count - 1)) if count else np.arange(0)


def remember_streams(generators: Iterable[Generator]) -> Callable[[], None]:
    """Return a function that takes some generators back to where they are now."""
    states = [(g, g.memory().copy(), g.spare_normal, g._seed) for g in generators]

    def rewind() -> None:
        for g, words, spare, seed in states:
            g.memory()[:], g.spare_normal, g._seed = words, spare, seed

    return rewind


def _box_muller(uniforms: NDArray[Any]) -> None:
    """Make them normals. In each block of 16, the first 8 give radii and the last 8 angles."""
    # NumPy is slow on rows of 8, so each is moved as one item, to where all radii are adjacent.
    eights = np.dtype((np.void, 8 * uniforms.itemsize))
    blocks = uniforms.view(eights).reshape(-1, 2)
    first, second = (blocks[:, half].copy().view(uniforms.dtype) for half in (0, 1))
    radius, angle = np.sqrt(-2 * np.log(1 - first)), 2 * math.pi * second
    blocks[:, 0], blocks[:, 1] = ((radius * wave(angle)).view(eights) for wave in (np.cos, np.sin))


def fisher_yates(words: NDArray[Any]) -> NDArray[np.int64]:
    """Shuffle 0..n−1 by n − 1 swaps: place i with place i + words[i] mod (n − i).

    While many places are left, few swaps touch the same one. So take a window of swaps, do at once
    all those that no earlier one in it disturbs, and carry the rest over to the next window.
    """
    n = len(words) + 1
    order, earliest = np.arange(n), np.full(n, n, np.uint32)

    def swaps(start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        places = np.arange(start, stop)
        return places, places + words[start:stop].astype(np.uint32) % (n - places).astype(np.uint32)

    start, tail = 0, max(0, n - 1500)
    places, targets = swaps(0, 0)
    while start < tail or places.size:
        stop = min(tail, start + min(8192, (n - start) // 8))
        places, targets = map(np.concatenate, zip((places, targets), swaps(start, stop)))
        earliest[targets[::-1]] = places[::-1]  # Of repeated indices, the last one stays.
        free = (earliest.take(targets) == places) & (earliest.take(places) >= places)
        earliest[targets] = n
        here, there = places[free], targets[free]
        order[here], order[there] = order.take(there), order.take(here)
        places, targets, start = places[~free], targets[~free], stop

    rest = order[tail:].tolist()
    for here, there in enumerate((swaps(tail, n - 1)[1] - tail).tolist()):
        rest[here], rest[there] = rest[there], rest[here]
    order[tail:] = rest
    return order


default_generator = Generator().manual_seed(secrets.randbits(63))


def manual_seed(seed: int) -> Generator:
    """Seed the generator that is used wherever no other is given."""
    return default_generator.manual_seed(seed)


def initial_seed() -> int:
    return default_generator.initial_seed()


def seed() -> int:
    return default_generator.seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)
