"""Sources of random numbers that keep a state, under one interface."""

import importlib
import random
import sys
from typing import Any, Protocol

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
NUMPY, PYTHON, TENSORS, TORCH = "numpy.random", "random", "torch", "PyTorch"
_WORD = 0xFFFFFFFF


class Stream(Protocol):
    def draw(self) -> bytes:
        """Advances the stream."""

    def seed(self, entropy: bytes) -> None: ...

    def state(self) -> Any: ...

    def restore(self, state: Any) -> None: ...

    def is_seeded(self) -> bool:
        """Whether the user is known to have chosen its seed."""


class _Bits:
    def __init__(self, bits: Any) -> None:
        self._bits = bits

    def draw(self) -> bytes:
        return bytes(self._bits.random_raw(4).tobytes())

    def seed(self, entropy: bytes) -> None:
        # Setting the state would leave the seed sequence, from which `spawn` makes children.
        self._bits.__init__(np.random.SeedSequence(int.from_bytes(entropy)))

    def state(self) -> Any:
        return self._bits.state, self._bits._seed_seq

    def restore(self, state: Any) -> None:
        self._restore_sequence(state[1])
        self._bits.state = state[0]

    def _restore_sequence(self, sequence: Any) -> None:
        if sequence is not None and sequence is not self._bits._seed_seq:
            self._bits.__init__(sequence)

    def is_seeded(self) -> bool:
        """NumPy takes 128 bits from the system where it is given no seed."""
        entropy = getattr(self._bits._seed_seq, "entropy", None)
        return not (isinstance(entropy, int) and 96 < entropy.bit_length() <= 128)


class _RandomState(_Bits):
    def __init__(self, generator: Any) -> None:
        super().__init__(generator._bit_generator)
        self._generator = generator

    def seed(self, entropy: bytes) -> None:
        if isinstance(self._bits, np.random.MT19937):
            self._generator.seed(np.frombuffer(entropy, "<u4"))
        else:
            super().seed(entropy)
            self._generator.set_state(self._bits.state)  # Forgets a spare normal draw.

    def state(self) -> Any:
        return self._generator.get_state(legacy=False), self._bits._seed_seq

    def restore(self, state: Any) -> None:
        self._restore_sequence(state[1])
        self._generator.set_state(state[0])


class _Python:
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def draw(self) -> bytes:
        return bytes(self._generator.randbytes(16))

    def seed(self, entropy: bytes) -> None:
        self._generator.seed(int.from_bytes(entropy))

    def state(self) -> Any:
        return self._generator.getstate()

    def restore(self, state: Any) -> None:
        self._generator.setstate(state)

    def is_seeded(self) -> bool:
        """Python keeps no seed, but until the first draw one of 32 bits can be worked out, by
        undoing the two passes of the Mersenne Twister's `init_by_array` at one word."""
        words = random.Random.getstate(self._generator)[1]

        def mixed(word: int, factor: int) -> int:
            return (word ^ word >> 30) * factor

        before, at = (((words[i] + i) ^ mixed(words[i - 1], 1566083941)) & _WORD for i in (9, 10))
        start: Any = np.random.RandomState(19650218).get_state()
        seed = (at - (int(start[1][10]) ^ mixed(before, 1664525))) & _WORD
        return random.Random(seed).getstate()[1] == words


class _Tensors:
    """The stream of `ebbtide.gp`, which stands in for torch."""

    def __init__(self) -> None:
        # An import statement would put all of gp in a cycle with the package, for the type checker.
        self._modes = importlib.import_module("ebbtide._tensors.modes")

    def draw(self) -> bytes:
        seed, count = self.state()
        self.restore((seed, count + 1))
        return b"%d %d" % (seed, count)

    def seed(self, entropy: bytes) -> None:
        self._modes.manual_seed(int.from_bytes(entropy[:8]))

    def state(self) -> Any:
        return self._modes.get_rng_state()

    def restore(self, state: Any) -> None:
        self._modes.set_rng_state(state)

    def is_seeded(self) -> bool:
        return bool(self.state()[0] != self._modes.FIRST_SEED)


class _Torch:
    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        self._generator = self._torch.default_generator

    def draw(self) -> bytes:
        return b"%d" % self._torch.randint(2**62, ()).item()

    def seed(self, entropy: bytes) -> None:
        self._generator.manual_seed(int.from_bytes(entropy[:8]))

    def state(self) -> Any:
        return self._generator.get_state().numpy()

    def restore(self, state: Any) -> None:
        self._generator.set_state(self._torch.from_numpy(state))

    def is_seeded(self) -> bool:
        return bool(self._generator.initial_seed() <= _WORD)


def of(generator: Any) -> Stream | None:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else _Python(generator)
    if isinstance(generator, np.random.RandomState):
        return _RandomState(generator)
    return _Bits(getattr(generator, "bit_generator", generator))


def _owner(method: Any) -> Any:
    return method.__self__


def is_global(generator: Any) -> bool:
    return generator is _owner(np.random.normal) or generator is _owner(random.random)


def global_names() -> list[str]:
    """Of the streams that this process has loaded."""
    loaded = {TENSORS: "ebbtide._tensors" in sys.modules, TORCH: "torch._C._nn" in sys.modules}
    return [NUMPY, PYTHON, *(name for name in loaded if loaded[name])]


def named(name: str) -> Stream | None:
    """The global stream of this name, if there is one."""
    if name in (NUMPY, PYTHON):
        return of(_owner(np.random.normal if name == NUMPY else random.random))
    return _Tensors() if name == TENSORS else _Torch() if name == TORCH else None


def same(one: Any, other: Any) -> bool:
    """Whether two states of a stream are equal."""
    if isinstance(one, np.ndarray):
        return one.tobytes() == other.tobytes()
    if isinstance(one, dict):
        return all(same(one[key], other[key]) for key in one)
    if isinstance(one, tuple) and isinstance(one[0], dict):
        return same(one[0], other[0])
    return bool(one == other)
