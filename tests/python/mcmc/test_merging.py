"""Merged subposteriors against the product of two normals."""

import numpy as np
import pytest

from ebbtide.ppl.infer.hmc_util import consensus, parametric, parametric_draws


@pytest.mark.parametrize("diagonal", [False, True])
def test_normal_parts_merge_to_their_product(diagonal):
    link = 0 if diagonal else 0.8
    means = np.array([[0.0, 1], [3, -1]])
    covariances = np.array([[[1, link], [link, 2]], [[2, -link], [-link, 1]]])
    rng = np.random.default_rng(0)
    draws = [rng.multivariate_normal(m, c, 20000) for m, c in zip(means, covariances)]
    parts = [{"a": x[:, 0], "b": x[:, 1:]} for x in draws]
    precisions = np.linalg.inv(covariances)
    covariance = np.linalg.inv(precisions.sum(0))
    mean = covariance @ np.einsum("kij,kj->i", precisions, means)

    found_mean, spread = parametric(parts, diagonal)
    np.testing.assert_allclose(found_mean, mean, atol=0.05)
    np.testing.assert_allclose(spread, np.diag(covariance) if diagonal else covariance, atol=0.03)
    for merged in (
        consensus(parts, diagonal=diagonal),
        consensus(parts, 10000, diagonal),
        parametric_draws(parts, 10000, diagonal),
    ):
        rows = np.c_[merged["a"], merged["b"]]
        np.testing.assert_allclose(rows.mean(0), mean, atol=0.05)
        np.testing.assert_allclose(np.cov(rows.T), covariance, atol=0.04)
