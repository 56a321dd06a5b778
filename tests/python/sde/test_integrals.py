import itertools

import numpy as np
import pytest
from scipy import stats

from ebbtide import random
from ebbtide.sde.vectorized_I_generation import (
    fill_diagonal,
    get_wiener_integrals,
    make_C_mat,
    make_D_mat,
)
from ebbtide.sde.wiener_integral_moments import E2, E


def draw(steps, m, p=10, scheme="wagner_platen"):
    integrals = get_wiener_integrals(random.key(0), steps, m, scheme, p)
    return {name: np.asarray(values) for name, values in integrals.items()}


def test_moments_in_closed_form():
    assert E([0, 0])(2) == 2
    assert E([1, 0])(2) == 0
    assert E2([1, 2])(3) == 4.5
    assert E2([1, 2], [2, 1])(3) == 0
    assert E2([1, 0])(3) == pytest.approx(9)
    assert E2([1, 0], [0, 1])(1) == pytest.approx(1 / 6)
    assert E2([1, 2, 3])(1) == pytest.approx(1 / 6)


@pytest.mark.parametrize("m", [1, 2, 3])
def test_identities(m):
    drawn = draw(50, m)
    w, ww, www = drawn["d_w"], drawn["d_ww"], drawn["d_www"]
    wt, tw = drawn["d_wt"][:, :, 0], drawn["d_tw"][:, 0, :]
    np.testing.assert_allclose(wt + tw, w, atol=1e-14)
    for i, j, k in itertools.product(range(m), repeat=3):
        np.testing.assert_allclose(
            ww[:, i, j] + ww[:, j, i] + (i == j), w[:, i] * w[:, j], atol=1e-14
        )
        shuffles = www[:, k, i, j] + www[:, i, k, j] + www[:, i, j, k]
        brackets = (k == i) * tw[:, j] + (k == j) * wt[:, i]
        np.testing.assert_allclose(shuffles + brackets, ww[:, i, j] * w[:, k], atol=1e-13)


@pytest.mark.parametrize(("m", "p"), [(1, 10), (2, 1), (3, 2), (3, 10), (2, 40)])
def test_every_second_moment(m, p):
    count = 60_000 if p < 10 else 20_000
    drawn, columns = draw(count, m, p), {(): np.ones(count)}
    for name, values in drawn.items():
        for index in np.ndindex(values.shape[1:]):
            alpha = tuple(i + 1 if kind == "w" else 0 for i, kind in zip(index, name[2:]))
            columns[alpha] = values[:, *index]
    table = np.stack(list(columns.values()))
    means = table @ table.T / count
    errors = np.sqrt((table**2 @ table.T**2 / count - means**2) / count)
    wanted = np.array([[E2(alpha, beta).coef.sum() for beta in columns] for alpha in columns])
    assert (abs(means - wanted) <= 5 * errors).all()


def test_the_levy_area_has_its_law():
    ww = draw(400_000, 2, scheme="milstein")["d_ww"]
    area = (ww[:, 0, 1] - ww[:, 1, 0]) / 2
    assert area.var() == pytest.approx(0.25, rel=0.012)
    assert stats.kstest(area, stats.hypsecant(scale=1 / np.pi).cdf).pvalue > 1e-4


def test_increments_are_independent_normals():
    w = draw(100_000, 5, scheme="euler")["d_w"]
    assert stats.kstest(w.ravel(), "norm").pvalue > 1e-4
    assert stats.kstest((w**2).sum(1), stats.chi2(5).cdf).pvalue > 1e-4
    assert abs(np.corrcoef(np.hstack([w[1:], w[:-1]]).T) - np.eye(10)).max() < 0.015


def test_pychastics_helpers():
    """The figures are from Pychastic 0.2.2, and D from its make_D_mat_loopy."""
    eta, zeta = np.sin(np.arange(16.0)).reshape(2, 2, 4)
    assert float(make_C_mat(eta, zeta)[0, 1]) == pytest.approx(0.048218634, rel=1e-6)
    assert float(make_D_mat(eta, zeta)[0, 1, 1]) == pytest.approx(-0.02042697, rel=1e-6)
    assert fill_diagonal(np.ones((2, 2)), np.array([3, 4])).tolist() == [[3, 1], [1, 4]]
