"""Deferred values, their gradients, and the optimisers."""

import copy
import pickle

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import gp
from ebbtide._tensors import deferred


def test_gradients_accumulate_until_cleared():
    w = gp.Parameter([1.0, 2.0])
    for _ in range(2):
        (w.square() * np.array([3, 4])).sum().backward()
    assert w.grad.tolist() == [12, 32]
    gp.optim.SGD([w]).zero_grad()
    assert w.grad is None


def test_a_value_uses_the_parameters_and_data_of_its_time():
    w, data = gp.Parameter(3.0), np.ones(2)
    early = (w**2 * data).sum()
    w.data.fill_(10)
    data[:] = 7
    (early + w).backward()
    assert (early.item(), w.grad.item()) == (18, 13)


def test_past_losses_pin_nothing():
    w, losses = gp.Parameter(1.0), []
    for step in range(6):
        losses.append((w * np.ones(100_000)).exp().mean())
        losses[-1].backward()
        if step == 1:
            before = ebbtide.memory.live_bytes()
    assert ebbtide.memory.live_bytes() - before < 10_000
    assert losses[0].item() == pytest.approx(np.e)


def test_a_dropped_graph_is_never_taken_for_a_constant():
    w = gp.Parameter(2.0)
    loss = w * w
    loss.backward(retain_graph=True)
    loss.backward()
    assert w.grad.item() == 8
    with pytest.raises(RuntimeError, match="retain_graph"):
        (loss + w).backward()


def test_a_long_chain_needs_no_recursion():
    w = gp.Parameter(1.0)
    sum(w * float(i) for i in range(3000)).backward()
    assert w.grad.item() == 3000 * 2999 / 2


def test_no_gradient_passes_detach_or_no_grad():
    w = gp.Parameter(2.0)
    with gp.no_grad():
        constant = w * w
    (w * w.detach() * constant).backward()
    assert (w.grad.item(), constant.requires_grad) == (8, False)


def test_array_functions_keep_gradients_only_through_apply():
    w = gp.Parameter(0.0)
    (slope,) = gp.grad(gp.apply(jnp.arctan, jnp.ones(()) * w), w)
    assert (slope.item(), w.grad) == (1, None)
    for convert in (jnp.arctan, np.asarray):
        with pytest.raises(RuntimeError, match="lose its gradient"):
            convert(w)


def test_masks_and_assignment_are_differentiated():
    w = gp.Parameter([1.0, -2.0, 3.0])
    x = w * 1
    x[0] = w[2] ** 2
    x[x > 0].sum().backward()
    assert w.grad.tolist() == [0, 0, 7]


def test_a_write_to_a_view_reaches_its_base():
    x = gp.as_tensor(np.zeros((2, 2)))
    x[0][1] = 5
    x.diagonal().add_(1)
    x[:, 0] += 2
    assert x.tolist() == [[3, 5], [2, 1]]
    with pytest.raises(RuntimeError, match="no_grad"):
        gp.Parameter(x).add_(1)


def test_types_follow_torch_whatever_the_width_setting():
    gp.set_default_dtype("float32")
    with ebbtide.enable_x64(False):
        wide, whole = gp.as_tensor(np.array([1 + 1e-12])), gp.as_tensor([2**40])
        assert (wide - 1).item() == pytest.approx(1e-12, rel=1e-3)
        results = whole + 1, whole / 2, whole.sqrt(), gp.as_tensor([1.0]) * np.float64(2)
        assert [x.dtype for x in results] == ["int64", "float32", "float32", "float32"]


def test_anything_with_dlpack_is_taken():
    class Foreign:
        def __dlpack__(self, **options):
            return np.arange(3.0).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    assert np.from_dlpack(gp.as_tensor(Foreign())).tolist() == [0, 1, 2]


def test_copies_are_independent_parameters():
    w = gp.Parameter([1.0])
    for other in (copy.deepcopy(w), pickle.loads(pickle.dumps(w))):
        (other * 3).backward()
        assert (type(other), other.grad.item(), w.grad) == (gp.Parameter, 3, None)


def test_mistakes_are_reported_where_they_are_made():
    w = gp.Parameter(np.ones(3))
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\).*test_tensors"):
        w + np.ones(2)
    with pytest.raises(RuntimeError, match="needs a scalar"):
        (w * 2).backward()
    with pytest.raises(RuntimeError, match="no parameter"):
        w.detach().sum().backward()


def adam_by_hand(x, steps, l2=0.0, decay=0.0):
    m = v = 0
    for t in range(1, steps + 1):
        g = 4 * x**3 + l2 * x
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x * (1 - 0.1 * decay) - 0.1 * m / (1 - 0.9**t) / ((v / (1 - 0.999**t)) ** 0.5 + 1e-8)
    return x


def momentum_by_hand(x, steps):
    velocity = 0
    for _ in range(steps):
        velocity = 0.5 * velocity + 4 * x**3
        x -= 0.01 * velocity
    return x


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (lambda w: gp.optim.Adam([w], 0.1, weight_decay=0.5), adam_by_hand(2.0, 4, l2=0.5)),
        (lambda w: gp.optim.AdamW([w], 0.1, weight_decay=0.5), adam_by_hand(2.0, 4, decay=0.5)),
        (lambda w: gp.optim.SGD([{"params": w, "lr": 0.01}], 9, 0.5), momentum_by_hand(2.0, 4)),
    ],
)
def test_optimisers_follow_their_formulas_across_a_restart(kit, tmp_path, make, wanted):
    w = gp.Parameter(2.0)
    first, second = make(w), make(w)
    kit.train(lambda: w**4, 2, first)
    gp.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(gp.load(tmp_path / "state"))
    kit.train(lambda: w**4, 2, second)
    assert w.item() == pytest.approx(wanted, rel=1e-12)


def test_a_kept_trace_tells_constants_and_outside_functions_apart():
    x, scale = gp.Parameter([1.0, 2.0]), [1.0]
    for factor in (2, 2.5, 0.0, -0.0, 2):
        assert np.signbit((x * factor).sum().item()) == np.signbit(factor)
        assert (x * factor).sum().item() == 3 * factor
    for scale[0] in (1.0, 5.0):
        assert gp.apply(lambda v: v.sum() * scale[0], x).item() == 3 * scale[0]
    for index in (0, 1, slice(1, None), slice(None), [True, False], [False, True], [1], [0]):
        assert x[index].sum().item() == np.array([1.0, 2.0])[index].sum()
    for other in (x, gp.as_tensor([5.0, 7.0]), gp.as_tensor([1.0, 1.0])):
        assert (x * other).sum().item() == other.detach().numpy() @ [1, 2]


def test_steps_after_the_first_trace_nothing(kit, monkeypatch):
    model = kit.Exact(np.arange(5.0), np.arange(5.0))
    evidence = gp.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser, losses = gp.optim.Adam(model.parameters(), 0.1), []
    for step in range(6):
        if step == 3:
            monkeypatch.setattr(deferred, "_evaluate", None)
        optimiser.zero_grad()
        losses.append(-evidence(model(*model.train_inputs), model.train_targets))
        losses[-1].backward()
        optimiser.step()
    assert (np.diff([loss.item() for loss in losses]) < 0).all()
