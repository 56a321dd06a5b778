import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp


def assert_same(got, wanted):
    if isinstance(wanted, (tuple, list)):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted):
            assert_same(*pair)
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    assert got.dtype.kind.replace("u", "i") == wanted.dtype.kind.replace("u", "i")
    if wanted.dtype.kind in "fc":
        narrow = np.float32 in (got.dtype, wanted.dtype)
        tolerance = 2e-5 if narrow else 1e-12
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, wanted)


@pytest.fixture(scope="session")
def agrees():
    """Checks `formula(xp, *arrays)` against NumPy, run at once and compiled."""

    def check(formula, *arrays, reference=None, compiled=True):
        with np.errstate(all="ignore"):
            wanted = reference(*arrays) if reference else formula(np, *arrays)
        assert_same(formula(jnp, *map(jnp.asarray, arrays)), wanted)
        if compiled:
            assert_same(ebbtide.jit(lambda *xs: formula(jnp, *xs))(*arrays), wanted)

    return check
