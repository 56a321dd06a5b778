"""Saving and restoring models."""

import copy
import io
import json
import pickle

import numpy as np
import pytest

from ebbtide import gp

X = np.linspace(0, 1, 5)[:, None]


@pytest.fixture
def trained(kit):
    model = kit.Sparse(X[::2])
    bound = gp.mlls.VariationalELBO(gp.likelihoods.GaussianLikelihood(), model, 5)
    kit.train(lambda: -bound(model(X), X[:, 0]), 2, gp.optim.Adam(model.parameters(), lr=0.1))
    return model


def test_a_restored_model_predicts_the_same(kit, trained, tmp_path):
    path = tmp_path / "state.pth"
    gp.save({"model": trained.state_dict(), "../notes": ("é", None, [1, 2.5])}, path)
    saved = gp.load(path)
    assert saved["../notes"] == ("é", None, [1, 2.5])
    fresh = kit.Sparse(np.zeros((3, 1)))
    fresh.load_state_dict(saved["model"])
    for model in (fresh, copy.deepcopy(trained), pickle.loads(pickle.dumps(trained))):
        assert model(X).mean.tolist() == trained(X).mean.tolist()


def test_the_keys_are_those_of_gpytorch(kit):
    assert list(kit.Exact(X, X[:, 0]).state_dict()) == [
        "likelihood.noise_covar.raw_noise",
        "likelihood.noise_covar.raw_noise_constraint.lower_bound",
        "likelihood.noise_covar.raw_noise_constraint.upper_bound",
        "kernel.raw_lengthscale",
        "kernel.raw_lengthscale_constraint.lower_bound",
        "kernel.raw_lengthscale_constraint.upper_bound",
    ]


def test_a_state_that_does_not_fit_changes_nothing(kit, trained):
    other = kit.Sparse(X)
    with pytest.raises(RuntimeError, match=r"chol_variational_covar is \(3, 3\)"):
        other.load_state_dict(dict(reversed(trained.state_dict().items())))
    with pytest.raises(RuntimeError, match="level.raw_constant"):
        other.load_state_dict({})
    assert other.level.constant.item() == 0


def written(version):
    structure = json.dumps({"dict": [["w", {"array": 0}]]}).encode()
    file = io.BytesIO()
    np.savez(
        file, ebbtide_state_version=version, structure=np.frombuffer(structure, "u1"), array_0=[1.5]
    )
    return file.getvalue()


def test_version_1_opens_and_a_later_one_is_refused():
    assert gp.load(io.BytesIO(written(1)))["w"].tolist() == [1.5]
    with pytest.raises(ValueError, match="version 2"):
        gp.load(io.BytesIO(written(2)))


@pytest.mark.parametrize("contents", [b"", b"text", written(1)[:-30], pickle.dumps({})])
def test_a_damaged_file_is_refused(contents):
    with pytest.raises(ValueError, match="not a whole state file"):
        gp.load(io.BytesIO(contents))


def test_a_failed_save_leaves_the_earlier_file(trained, tmp_path):
    gp.save([1], tmp_path / "state")
    with pytest.raises(TypeError, match="state_dict"):
        gp.save(trained, tmp_path / "state")
    assert gp.load(tmp_path / "state") == [1]
    assert len(list(tmp_path.iterdir())) == 1
