"""Long triangular solves with a few columns, which read the matrix by rows."""

import numpy as np
import pytest
import scipy.linalg

import ebbtide


@pytest.mark.parametrize("columns", [1, 3, 10, 16])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_they_agree_with_scipy(columns, lower, dtype, tolerance):
    rng = np.random.default_rng(0)
    a = (rng.normal(size=(421, 421)) / 40 + 2 * np.eye(421)).astype(dtype)
    b = rng.normal(size=(421, columns)).astype(dtype)
    for options in ({}, {"trans": 1}, {"unit_diagonal": True}):
        found = ebbtide.scipy.linalg.solve_triangular(a, b, lower=lower, **options)
        wanted = scipy.linalg.solve_triangular(a, b, lower=lower, **options)
        np.testing.assert_allclose(found, wanted, atol=tolerance)
