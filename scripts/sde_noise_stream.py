"""Write the SDE solver's noise to standard output as uniform 32-bit words, for a test battery.

    python scripts/sde_noise_stream.py within | dieharder -g 200 -a

Each word is the normal distribution function of one Wiener increment, so the test covers seeding,
generator and transform together. `within` follows each path for 2^18 steps of three increments;
`across` goes through 2^16 neighbouring paths at each of their first steps.
"""

import argparse
import contextlib
import itertools
import os
import sys

import numpy as np

import ebbtide
from ebbtide import numpy as jnp
from ebbtide.scipy.special import ndtr
from ebbtide.sde import SDEProblem, SDESolver


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("order", choices=["within", "across"])
    within = parser.parse_args().order == "within"
    paths, steps = (8, 2**18) if within else (2**16, 16)
    # With steps of 1, this drift leaves the latest increment as the state.
    problem = SDEProblem(lambda x: -x, lambda x: jnp.eye(3), np.zeros(3), steps)
    as_words = ebbtide.jit(lambda z: (ndtr(z) * 2**32).astype(np.uint32))
    with contextlib.suppress(BrokenPipeError):
        for first in itertools.count(0, paths):
            seed, path = divmod(first, 2**32)
            drawn = SDESolver(dt=1).solve_many(
                problem, paths, seed=seed, first_path=path, progress_bar=False
            )
            words = np.asarray(as_words(drawn["solution_values"]))
            sys.stdout.buffer.write((words if within else words.transpose(1, 2, 0)).tobytes())
    os._exit(0)  # Flushing the closed pipe would only fail again.


if __name__ == "__main__":
    main()
