"""The leak checker, debug.print and the NaN-checking mode."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import grad, jit, lax, vmap
from ebbtide.errors import UnexpectedTracerError


class Model:
    def __init__(self):
        self.history = {"states": []}

    def step(self, x):
        self.history["states"].append(x * 2)
        return jnp.sum(x)


def line_of(function, offset):
    return inspect.getsourcelines(function)[1] + offset


@pytest.mark.parametrize("transform", [jit, grad, vmap, ebbtide.jacfwd])
def test_a_leak_names_the_function_the_line_and_the_holders(transform):
    model = Model()
    with pytest.raises(UnexpectedTracerError) as caught:
        transform(model.step)(np.ones(3))
    message = str(caught.value)
    assert "leaked from step" in message
    assert f"test_debugging.py:{line_of(Model.step, 1)}" in message
    links = ["item 0 of a list", "entry 'states'", "`history` of a Model", "variable `model`"]
    places = [message.index(link) for link in links]
    assert places == sorted(places)


def test_an_escaped_value_is_an_error_without_the_checker():
    model = Model()
    with ebbtide.checking_leaks(False):
        grad(model.step)(np.ones(3))
    with pytest.raises(UnexpectedTracerError, match=f":{line_of(Model.step, 1)}"):
        model.history["states"][0] + 1


def test_the_environment_turns_the_checker_on():
    script = "import ebbtide\nkept = []\nebbtide.jit(kept.append)(1.0)"
    environment = {**os.environ, "JAX_CHECK_TRACER_LEAKS": "1"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"the global variable `kept` of __main__" in run.stderr


def test_print(capsys):
    @jit
    def f(x):
        def body(i, y):
            ebbtide.debug.print("{} {name}: {y:.1f}", i, name="step", y=y)
            return y * x

        return lax.fori_loop(0, 2, body, x)

    assert grad(f)(2.0) == 12
    ebbtide.debug.print("{} {{}}", jnp.arange(2))
    vmap(lambda x: ebbtide.debug.print("{}", x))(np.arange(2))
    assert capsys.readouterr().out == "0 step: 2.0\n1 step: 4.0\n[0 1] {}\n0\n1\n"


def drifting(x):
    def body(_, y):
        return jnp.log(y) * 2

    return lax.fori_loop(0, 9, body, x + 1).sum()


@pytest.mark.parametrize("transform", [lambda f: f, jit, grad, vmap])
def test_the_first_nan_is_named(transform):
    place = rf"log made a NaN at .*test_debugging\.py:{line_of(drifting, 2)}"
    with ebbtide.debug_nans(True), pytest.raises(FloatingPointError, match=place):
        transform(drifting)(np.ones(3))
    assert np.isnan(drifting(np.ones(3)))


def test_a_nan_that_was_passed_in_is_not_reported():
    with ebbtide.debug_nans(True):
        assert np.isnan(jit(drifting)(np.nan))
        with pytest.raises(FloatingPointError, match="sqrt"):
            jnp.sqrt(np.array([np.nan, -1.0]))


@pytest.mark.parametrize("transform", [lambda f: f, jit, vmap])
@pytest.mark.parametrize(
    ("function", "culprit"),
    [
        (lambda x: jnp.exp(1000 * x) + 1, "exp"),
        (lambda x: x + jnp.log(0.0), "log"),
        (lambda x: (x * jnp.float64(1e300)).astype("float32"), "convert"),
        (lambda x: lax.fori_loop(0, 20, lambda _, y: y * y, x + 1), "mul"),
    ],
)
def test_the_first_infinity_is_named(transform, function, culprit):
    function, x = transform(function), jnp.ones(3)
    with ebbtide.debug_nans():
        assert np.isinf(function(x)).all()
    with ebbtide.debug_infs(), pytest.raises(FloatingPointError, match=f"{culprit} made an inf"):
        function(x)


def test_infinities_and_nans_are_checked_apart():
    with ebbtide.debug_infs():
        assert np.isnan(jnp.sqrt(-1.0))
        assert jit(lambda x: jnp.where(x > 0, jnp.log(x), 1))(0.0) == 1
        with ebbtide.debug_nans(), pytest.raises(FloatingPointError, match="sub made a NaN"):
            jit(lambda x: x - x)(np.inf)


def test_a_nan_that_is_discarded_is_not_reported():
    with ebbtide.debug_nans(True):
        assert grad(lambda x: jnp.where(x < 1, x, jnp.sqrt(x)))(-1.0) == 1


def test_a_program_with_effects_stops_at_its_first_nan(capsys):
    @jit
    def f(x):
        ebbtide.debug.print("before")
        ebbtide.debug.print("after {}", jnp.log(x))

    with ebbtide.debug_nans(True), pytest.raises(FloatingPointError, match="log"):
        f(-1.0)
    assert capsys.readouterr().out == "before\n"
