import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide
import ebbtide.module as eqx
import ebbtide.numpy as jnp
from ebbtide import optim, random
from ebbtide.example_libraries import optimizers, stax

START, RATE = np.array([1.0, -2.0, 0.5]), 0.1


def by_hand(direction):
    """Five steps down sum(x^4) / 4. `direction` takes (t, x, g, m, v) and gives (step, m, v)."""
    x, m, v = START, 0.0, 0.0
    for t in range(1, 6):
        step, m, v = direction(t, x, x**3, m, v)
        x = x - RATE * step
    return x


def adam(t, x, g, m, v, decay=0.0):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decay * x, m, v


def adabelief(t, x, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * (g - m) ** 2 + 1e-16
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-16), m, v


def sgd(t, x, g, m, v):
    return g, m, v


def momentum(t, x, g, m, v):
    return 0.5 * m + g, 0.5 * m + g, v


def nesterov(t, x, g, m, v):
    return g + 0.5 * (0.5 * m + g), 0.5 * m + g, v


def rmsprop(t, x, g, m, v):
    v = 0.9 * v + 0.1 * g**2
    return g / np.sqrt(v + 1e-8), m, v


def adamax(t, x, g, m, v):
    m, v = 0.9 * m + 0.1 * g, np.maximum(0.999 * v, abs(g))
    return m / (1 - 0.9**t) / (v + 1e-8), m, v


def radam(t, x, g, m, v):
    """With b2 = 0.5 the average of squares is never long enough to use."""
    return (0.9 * m + 0.1 * g) / (1 - 0.9**t), 0.9 * m + 0.1 * g, v


def yogi(t, x, g, m, v):
    v = 1e-6 if t == 1 else v
    m, v = 0.9 * m + 0.1 * g, v - 0.001 * np.sign(v - g**2) * g**2
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-3), m, v


def lion(t, x, g, m, v):
    return np.sign(0.9 * m + 0.1 * g) + 1e-3 * x, 0.99 * m + 0.01 * g, v


def adadelta(t, x, g, m, v):
    v = 0.9 * v + 0.1 * g**2
    step = np.sqrt((m + 1e-6) / (v + 1e-6)) * g
    return step, 0.9 * m + 0.1 * step**2, v


def every_second(t, x, g, m, v):
    return (0, g, v) if t % 2 else ((g + m) / 2, 0, v)


@pytest.mark.parametrize("stage", [lambda f: f, ebbtide.jit])
@pytest.mark.parametrize(
    ("optimiser", "direction"),
    [
        (optim.sgd(RATE), sgd),
        (optim.sgd(RATE, 0.5), momentum),
        (optim.sgd(RATE, 0.5, nesterov=True), nesterov),
        (optim.adam(RATE), adam),
        (optim.inject_hyperparams(optim.adam)(lambda count: RATE), adam),
        (optim.adamw(RATE, weight_decay=0.3), lambda *state: adam(*state, 0.3)),
        (optim.adabelief(RATE), adabelief),
        (optim.rmsprop(RATE), rmsprop),
        (optim.adamax(RATE), adamax),
        (optim.radam(RATE, b2=0.5), radam),
        (optim.yogi(RATE), yogi),
        (optim.lion(RATE), lion),
        (optim.adadelta(RATE), adadelta),
        (optim.MultiSteps(optim.sgd(RATE), 2), every_second),
        (
            optim.adagrad(RATE),
            lambda t, x, g, m, v: (g / np.sqrt(0.1 + v + g**2 + 1e-7), m, v + g**2),
        ),
        (optim.sgd(lambda count: RATE / (count + 1)), lambda t, x, g, m, v: (g / t, m, v)),
        (
            optim.chain(optim.clip(1.0), optim.sgd(RATE)),
            lambda t, x, g, m, v: (g.clip(-1, 1), m, v),
        ),
        (
            optim.chain(optim.clip_by_global_norm(1.0), optim.sgd(RATE)),
            lambda t, x, g, m, v: (g / max(1, np.linalg.norm(g)), m, v),
        ),
    ],
)
def test_optimisers_follow_their_formulas_and_pass_none(optimiser, direction, stage):
    params = {"x": jnp.asarray(START), "frozen": None}
    state, update = optimiser.init(params), stage(optimiser.update)
    for _ in range(5):
        updates, state = update({"x": params["x"] ** 3, "frozen": None}, state, params)
        params = optim.apply_updates(params, updates)
    assert params["frozen"] is None
    assert_allclose(params["x"], by_hand(direction), 1e-7)


def test_labels_choose_the_transformation():
    optimiser = optim.multi_transform(
        {"train": optim.sgd(0.5, 0.9), "hold": optim.set_to_zero()}, {"a": "train", "b": "hold"}
    )
    params = {"a": [1.0, 2.0], "b": 3.0}
    assert optimiser.update(params, optimiser.init(params))[0] == {"a": [-0.5, -1], "b": 0}


def test_float32_parameters_stay_float32_in_a_loop():
    optimiser = optim.adamw(optim.cosine_decay_schedule(0.1, 5))

    def step(_, carry):
        updates, state = optimiser.update(carry[0], carry[1], carry[0])
        return optim.apply_updates(carry[0], updates), state

    x = jnp.ones(2, "float32")
    assert ebbtide.lax.fori_loop(0, 3, step, (x, optimiser.init(x)))[0].dtype == "float32"


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (optim.linear_schedule(1.0, 0.0, 4, 2), {0: 1, 3: 0.75, 9: 0}),
        (optim.cosine_decay_schedule(2.0, 6, 0.5), {0: 2, 2: 1.75, 9: 1}),
        (optim.exponential_decay(1.0, 2, 0.25, end_value=0.1), {1: 0.5, 9: 0.1}),
        (optim.exponential_decay(1.0, 2, 0.25, staircase=True), {1: 1, 3: 0.25}),
        (optim.piecewise_constant_schedule(1.0, {2: 0.5, 4: 0.1}), {1: 1, 2: 0.5, 5: 0.05}),
        (optim.warmup_cosine_decay_schedule(0.0, 2.0, 2, 6, 1.0), {1: 1, 2: 2, 4: 1.5, 7: 1}),
        (optimizers.piecewise_constant([2], [1.0, 0.5]), {2: 1, 3: 0.5}),
        (optimizers.inverse_time_decay(1.0, 2, 3.0, staircase=True), {1: 1, 3: 0.25}),
    ],
)
def test_schedules(schedule, values):
    assert_allclose([schedule(count) for count in values], list(values.values()), atol=1e-15)


def test_losses():
    logits, chances = np.log([[1.0, 3.0]]), np.array([[0.0, 1.0]])
    assert_allclose(optim.softmax_cross_entropy(logits, chances), [-np.log(0.75)])
    assert_allclose(
        optim.softmax_cross_entropy_with_integer_labels(logits, np.array([0])), [np.log(4)]
    )
    assert_allclose(optim.sigmoid_binary_cross_entropy(logits, chances), -np.log([[0.5, 0.75]]))
    assert_allclose(optim.huber_loss(START), [0.5, 1.5, 0.125])
    assert_allclose(optim.l2_loss(START, 2 * START), START**2 / 2)


def test_weight_decay_needs_the_parameters():
    optimiser = optim.adamw(0.1)
    with pytest.raises(ValueError, match="needs the parameters"):
        optimiser.update(START, optimiser.init(START))


def test_a_module_learns():
    x = jnp.linspace(-1, 1, 32)[:, None]
    model = eqx.nn.MLP(1, 1, 16, 1, jnp.tanh, key=random.key(0))
    optimiser = optim.adam(0.03)
    state = optimiser.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model, state):
        loss, grads = eqx.filter_value_and_grad(
            lambda m: jnp.mean((ebbtide.vmap(m)(x) - x**2) ** 2)
        )(model)
        updates, state = optimiser.update(grads, state)
        return eqx.apply_updates(model, updates), state, loss

    for _ in range(300):
        model, state, loss = step(model, state)
    assert loss < 1e-3


@pytest.mark.parametrize(
    ("triple", "direction"),
    [
        (optimizers.sgd(RATE), sgd),
        (optimizers.momentum(RATE, 0.5), momentum),
        (optimizers.nesterov(RATE, 0.5), nesterov),
        (optimizers.adam(RATE), adam),
        (optimizers.adamax(RATE), adamax),
        (optimizers.rmsprop(RATE), rmsprop),
        (optimizers.rmsprop_momentum(RATE, momentum=0.0), rmsprop),
        (optimizers.adagrad(RATE, 0.0), lambda t, x, g, m, v: (g / np.sqrt(v + g**2), m, v + g**2)),
    ],
)
def test_example_optimisers(triple, direction):
    init, update, get_params = triple
    state = init({"x": START})
    for step in range(5):
        state = ebbtide.jit(update)(step, {"x": get_params(state)["x"] ** 3}, state)
    state = optimizers.pack_optimizer_state(optimizers.unpack_optimizer_state(state))
    assert_allclose(get_params(state)["x"], by_hand(direction))


def test_stax():
    residual = stax.parallel(stax.serial(stax.Dense(6), stax.Tanh), stax.Identity)
    init, apply = stax.serial(
        stax.Flatten, stax.FanOut(2), residual, stax.FanInSum, stax.BatchNorm(0)
    )
    shape, params = init(random.key(0), (-1, 2, 3))
    x = np.random.default_rng(0).normal(size=(5, 6))
    weight, bias = map(np.asarray, params[2][0][0])
    y = np.tanh(x @ weight + bias) + x
    assert shape == (-1, 6)
    assert_allclose(
        apply(params, x.reshape(5, 2, 3)), (y - y.mean(0)) / np.sqrt(y.var(0) + 1e-5), 1e-6
    )


def test_stax_convolutions_and_pools():
    init, apply = stax.serial(stax.Conv(2, (2, 3)), stax.AvgPool((2, 2), (2, 2)))
    shape, params = init(random.key(0), (-1, 5, 6, 1))
    x = np.random.default_rng(0).normal(size=(3, 5, 6, 1))
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))
    y = np.einsum("nhwcij,ijco->nhwo", windows, params[0][0]) + params[0][1]
    assert shape == (-1, 2, 2, 2)
    assert_allclose(apply(params, x), y.reshape(3, 2, 2, 2, 2, 2).mean((2, 4)), 1e-6)
    assert_allclose(stax.MaxPool((5, 6))[1]((), x), x.max((1, 2), keepdims=True))
    assert stax.ConvTranspose(4, (3, 3), (2, 2), "SAME")[0](random.key(0), x.shape)[0][1:3] == (
        10,
        12,
    )


@pytest.mark.parametrize("name", ["adam", "adamax", "adabelief", "yogi", "adagrad", "rmsprop"])
def test_a_complex_gradient_is_scaled_by_its_modulus(name):
    """So turning every gradient by one angle turns every step by it."""
    optimiser, turn = getattr(optim, name)(RATE), np.exp(0.7j)
    states = [optimiser.init(START), optimiser.init(START * turn)]
    for gradient in (START, START**2, -START):
        real, states[0] = optimiser.update(gradient, states[0])
        turned, states[1] = optimiser.update(gradient * turn, states[1])
        assert_allclose(turned, real * turn, 1e-4)


def steps_of(optimiser, gradients, losses=None):
    state, steps = optimiser.init(jnp.zeros(())), []
    for gradient, loss in zip(gradients, losses or gradients):
        step, state = optimiser.update(jnp.array(gradient), state, value=loss)
        steps.append(float(step))
    return steps


def test_radam_holds_back_by_the_published_factor():
    t = np.arange(1, 12)
    length = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
    square = (length - 4) * (length - 2) * 1999 / (1995 * 1997 * length)
    wanted = np.where(t > 5, np.sqrt(abs(square)), 3)
    assert_allclose(steps_of(optim.scale_by_radam(), [3.0] * 11), wanted, 1e-7)


def test_bad_gradients_are_skipped_for_a_while():
    guarded = optim.apply_if_finite(optim.trace(1.0), 1)
    assert_allclose(steps_of(guarded, [1, np.nan, 1, np.inf, np.inf]), [1, 0, 2, 0, np.inf])


def test_the_loss_reaches_a_step_that_watches_it():
    plain = optim.GradientTransformation(lambda _: (), lambda g, state, params: (2 * g, state))
    watcher = optim.contrib.reduce_on_plateau(0.5, patience=2, cooldown=1)
    steps = steps_of(optim.chain(plain, watcher), [1.0] * 7, [3.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0])
    assert steps == [2, 2, 2, 1, 1, 1, 0.5]


def test_cyclic_schedules():
    once = optim.cosine_onecycle_schedule(100, 1.0, 0.2, 10, 100)
    assert_allclose([once(n) for n in (0, 10, 20, 60, 200)], [0.1, 0.55, 1, 0.5005, 0.001])
    cycle = {"init_value": 0, "peak_value": 1, "warmup_steps": 2, "decay_steps": 6}
    assert_allclose([optim.sgdr_schedule([cycle] * 2)(n) for n in (4, 6, 7)], [0.5, 0, 0.5])


def test_weight_decay_may_follow_a_schedule():
    step = optim.add_decayed_weights(lambda count: 0.5 * count)
    state = step.init(START)
    for count in range(3):
        updates, state = step.update(np.ones(3), state, START)
        assert_allclose(updates, 1 + 0.5 * count * START)


def test_a_mask_is_no_hyperparameter():
    params, mask = {"a": START, "b": START}, {"a": True, "b": False}
    step = optim.inject_hyperparams(optim.add_decayed_weights)(0.5, mask)
    updates, state = step.update(params, step.init(params), params)
    assert list(state.hyperparams) == ["weight_decay"]
    assert_allclose([updates["a"], updates["b"]], [1.5 * START, START])


def test_classes_may_span_several_axes():
    logits = np.log(np.arange(1.0, 13).reshape(2, 2, 3))
    found = optim.softmax_cross_entropy_with_integer_labels(logits, np.array([4, 0]), axis=(1, 2))
    assert_allclose(found, -np.log([5 / 21, 7 / 57]))
