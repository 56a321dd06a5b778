"""Every family against mpmath, in both widths, at parameters from 1e-6 to 1e12.

An error is counted in roundings: what rounding the result and each argument to the float type
could change. `python tests/python/ppl/test_accuracy.py DRAWS [FAMILY...]` prints the worst found.
"""

import collections
import functools
import runpy
import sys
import types
import zlib
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

import ebbtide

SCALARS, MATRICES = (
    runpy.run_path(str(Path(__file__).with_name(name)))["FAMILIES"]
    for name in ("exact_families.py", "exact_matrix_families.py")
)
FAMILIES = SCALARS | MATRICES
LIMITS = {"density": 500, "tail": 50, "quantile": 50, "slope": 50, "moment": 50}
# In 64 bits, series and quadratures stop short of the last digits.
LEAST_RELATIVE = {"density": 1e-9, "tail": 1e-9, "quantile": 1e-8, "slope": 1e-7, "moment": 1e-8}
LOG_LEVELS = [-0.9, -7.0, -40.0, -3000.0]


def draw_parameters(kinds, rng, dtype):
    values = []
    for kind in kinds:
        size = 10 ** (rng.uniform(-6, 12) if rng.random() < 0.7 else rng.uniform(-1, 2))
        small = 10 ** rng.uniform(-6, -0.3)
        if kind == "h":
            values.append(dtype(values[-1] + max(size, 1e-5 * abs(values[-1]))))
            continue
        choices = {
            "r": [0, size, -size, rng.normal()],
            "p": [size],
            "u": [small, 1 - small],
            "c": [np.ceil(size)],
        }
        values.append(dtype(rng.choice(choices[kind])))
    return values


def points_of(family, parameters, rng, dtype):
    """Pairs of a value and, if it is a quantile, whether of the upper tail and at what level."""
    d = family.make(*parameters)
    if d.is_discrete or not family.tails:
        spread, top = np.sqrt(float(d.variance)), 1 - np.finfo(dtype).eps
        if d.is_discrete:
            top = parameters[-1] if family.kinds[-1] == "c" else 1e15
        places = float(d.mean) + spread * np.array(
            [0.3, rng.choice([-3, 3]), rng.choice([-40, 40])]
        )
        places = np.clip(
            np.floor(places) if d.is_discrete else places, 1e-30 * (not d.is_discrete), top
        )
        return [(dtype(x), None) for x in places]
    info, found = np.finfo(dtype), []
    for level in LOG_LEVELS:
        upper = bool(rng.random() < 0.5)
        x = dtype((d.inverse_log_sf if upper else d.inverse_log_cdf)(dtype(level)))
        assert not np.isnan(x), (parameters, upper, level)
        low, high = (
            float(getattr(d.support, end, np.nan)) for end in ("lower_bound", "upper_bound")
        )
        near_an_end = any(abs(float(x) - end) <= 4 * info.eps * abs(end) for end in (low, high))
        if info.tiny**0.6 < abs(x) < info.max**0.4 and not near_an_end:
            found.append((x, (upper, level)))
    return found


class Local:
    """A function near a point: its value, and its derivatives in the arguments' logarithms."""

    def __init__(self, f, arguments, eps):
        h, self.value, self.slopes, self.bend = mp.mpf(10) ** -18, f(*arguments), [], 0
        for i in range(len(arguments)):
            at = lambda step, i=i: f(*(x * (1 + step * (i == j)) for j, x in enumerate(arguments)))
            up, down = at(h), at(-h)
            self.slopes.append((up - down) / (2 * h))
            self.bend += abs(up - 2 * self.value + down) / h**2
        self.size = abs(self.value) + sum(map(abs, self.slopes)) + eps * self.bend


class Errors:
    def __init__(self, dtype):
        self.info, self.worst = np.finfo(dtype), collections.defaultdict(lambda: (0, None))
        self.eps, self.tiny = float(self.info.eps), float(self.info.tiny)

    def note(self, kind, found, exact, size, case):
        if not abs(exact) < float(self.info.max) ** 0.8:
            return  # The type cannot hold it.
        unit = size * max(self.eps, LEAST_RELATIVE[kind] / LIMITS[kind]) + self.tiny
        error = float(abs(mp.mpf(float(found)) - exact) / unit) if np.isfinite(found) else np.inf
        if error > self.worst[kind][0]:
            self.worst[kind] = (error, (*case, float(found), float(exact)))


def check_function(errors, family, method, exact, arguments):
    """Gives the exact function near the point, if that is well enough conditioned."""
    ours = lambda x, *p: getattr(family.make(*p), method)(x)
    near = Local(exact, [mp.mpf(float(x)) for x in arguments], errors.eps)
    kind, case = "density" if method == "log_prob" else "tail", (method, *map(float, arguments))
    size = near.size + (kind == "density")
    if size * errors.eps > 0.01 * (abs(near.value) + (kind == "density")):
        return None  # Rounding the arguments leaves too little of it to judge.
    # Given outright, small counts and shapes take other formulas than when they are traced.
    value, slopes = ebbtide.value_and_grad(lambda a: ours(*a))(arguments)
    for found in (value, ours(*arguments)):
        errors.note(kind, found, near.value, size, case)
    is_count = [family.make(*arguments[1:]).is_discrete, *(k == "c" for k in family.kinds)]
    for i, (x, found, slope) in enumerate(zip(arguments, slopes, near.slopes)):
        if not is_count[i] and x != 0:
            errors.note(
                "slope",
                float(found) * float(x),
                slope,
                size + near.bend + errors.tiny * abs(float(x)) / errors.eps,
                (i, *case),
            )
    return near


def check_point(errors, family, parameters, x, origin):
    arguments = (x, *parameters)
    check_function(errors, family, "log_prob", family.log_prob, arguments)
    d = family.make(*parameters)
    if not family.tails or (family.kinds[-1] == "c" and x == parameters[-1]):
        return
    tails = functools.cache(family.tails)
    for upper, (plain, logged) in enumerate([("cdf", "log_cdf"), ("sf", "log_sf")]):

        def exact(*point, upper=upper):
            own, other = tails(*point)[:: -1 if upper else 1]
            return mp.log(own) if own < other else mp.log1p(-other)

        near, case = (
            check_function(errors, family, logged, exact, arguments),
            (*map(float, arguments),),
        )
        if near is None:
            continue
        p = mp.exp(near.value)
        if near.size * errors.eps < 0.01:
            errors.note("tail", getattr(d, plain)(x), p, p * (1 + near.size), (plain, *case))
        if origin and origin[0] == upper:
            errors.note("quantile", origin[1], near.value, near.size, (logged, *case))


def check_moments(errors, family, parameters):
    d = family.make(*parameters)
    for name in ("mean", "variance", "entropy"):
        if exact := getattr(family, name):
            near = Local(exact, [mp.mpf(float(x)) for x in parameters], errors.eps)
            found = d.entropy() if name == "entropy" else getattr(d, name)
            errors.note("moment", found, near.value, near.size, (name, *map(float, parameters)))


def assembled(parts, scalars, how):
    rest = iter(scalars)
    return [getattr(part, how)([next(rest) for _ in range(part.count)]) for part in parts]


def check_matrix_family(errors, family, rng, dtype):
    value, *parts = family.parts
    parameters = [dtype(x) for part in parts for x in part.scalars(part.draw(rng))]
    d = family.make(*assembled(parts, parameters, "ours"))
    if family.entropy:
        exact = lambda *scalars: family.entropy(*assembled(parts, scalars, "exact"))
        near = Local(exact, [mp.mpf(float(x)) for x in parameters], errors.eps)
        errors.note("moment", d.entropy(), near.value, near.size, ("entropy", *parameters))

    def make(*others):
        def log_prob(first):
            x, *arrays = assembled(family.parts, (first, *others), "ours")
            return family.make(*arrays).log_prob(x)

        return types.SimpleNamespace(log_prob=log_prob, is_discrete=False)

    arguments = (*value.scalars(d.sample(ebbtide.random.key(rng.integers(2**31)))), *parameters)
    exact = lambda *scalars: family.log_prob(*assembled(family.parts, scalars, "exact"))
    of_scalars = types.SimpleNamespace(make=make, kinds="r" * len(arguments))
    check_function(errors, of_scalars, "log_prob", exact, arguments)


def worst_errors(name, dtype, draws):
    family, errors = FAMILIES[name], Errors(dtype)
    rng = np.random.default_rng([zlib.crc32(name.encode()), np.dtype(dtype).itemsize])
    with mp.workdps(70), ebbtide.enable_x64(dtype is np.float64):
        for _ in range(draws):
            if name in MATRICES:
                for _ in range(4):
                    check_matrix_family(errors, family, rng, dtype)
                continue
            parameters = draw_parameters(family.kinds, rng, dtype)
            check_moments(errors, family, parameters)
            for x, origin in points_of(family, parameters, rng, dtype):
                check_point(errors, family, parameters, x, origin)
    return errors.worst


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, dtype):
    worst = worst_errors(name, dtype, 1)
    assert not {kind: found for kind, found in worst.items() if found[0] > LIMITS[kind]}


@pytest.mark.parametrize("name", SCALARS)
def test_draws_follow_the_family(name):
    family, count = SCALARS[name], 40_000
    usual = {"r": 0.7, "p": 2.3, "u": 0.3, "c": 12.0, "h": 9.0}
    parameters = [usual[kind] * (1 + i / 4) for i, kind in enumerate(family.kinds)]
    draws = np.asarray(family.make(*parameters).sample(ebbtide.random.key(0), (count,)), float)
    exact = [mp.mpf(x) for x in parameters]
    if not family.tails:
        error = np.sqrt(draws.var() / count)
        assert draws.mean() == pytest.approx(float(family.mean(*exact)), abs=5 * error)
        return
    for x in np.quantile(draws, [0.1, 0.5, 0.8], method="lower"):
        below = float(family.tails(mp.mpf(x), *exact)[0])
        assert np.mean(draws <= x) == pytest.approx(below, abs=2.5 / np.sqrt(count))


if __name__ == "__main__":
    for name in sys.argv[2:] or FAMILIES:
        for dtype in (np.float32, np.float64):
            worst = worst_errors(name, dtype, int(sys.argv[1]))
            print(
                name,
                dtype.__name__,
                *(f"{kind} {e:.2g}" for kind, (e, _) in worst.items()),
                flush=True,
            )
            for kind, (error, case) in worst.items():
                if error > LIMITS[kind]:
                    print("   ", kind, *case)
