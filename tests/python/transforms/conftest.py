import numpy as np
import pytest

import ebbtide


@pytest.fixture(params=["interpreter", "auto"])
def backend(request):
    before = ebbtide.get_backend()
    ebbtide.set_backend(request.param)
    yield
    ebbtide.set_backend(before)


@pytest.fixture
def differences():
    """The Jacobian of f at x, of shape f(x).shape + x.shape, by fourth-order differences."""

    def jacobian(f, x, step=1e-3):
        f, x = ebbtide.jit(f), np.asarray(x, float)
        columns = []
        for unit in np.eye(x.size).reshape(-1, *x.shape):
            a, b, c, d = (np.asarray(f(x + k * step * unit)) for k in (-2, -1, 1, 2))
            columns.append((a - 8 * b + 8 * c - d) / (12 * step))
        return np.stack(columns, -1).reshape(columns[0].shape + x.shape)

    return jacobian
