"""Group codes that are out of range, wherever in a model they are used."""

import numpy as np
import pytest
from scipy import stats

import ebbtide
from ebbtide import lax, ppl, random
from ebbtide import numpy as jnp
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import infer
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.infer.util import potential_energy

KEY = random.key(0)
GOOD, BAD = np.array([0, 2, 1, 2]), np.array([0, 2, 3, 1])
EFFECTS = np.array([0.5, -1.0, 2.0])

pick = ebbtide.jit(lambda a, codes: a[codes])


def by_counter(a, codes):
    step = lambda carry, _: ((carry[0] + 1, a[jnp.asarray(codes)[carry[0]]]), carry[1])
    (_, last), rows = lax.scan(step, (0, 0.0), None, length=4)
    return jnp.append(rows[1:], last)


def by_filling(a, codes):
    step = lambda i, rows: rows.at[i].set(a[jnp.asarray(codes)[i]])
    return lax.fori_loop(0, 4, step, jnp.zeros(4))


WAYS = {
    "jit": pick,
    "vmap": lambda a, codes: ebbtide.vmap(lambda code: a[code])(codes),
    "take": lambda a, codes: ebbtide.vmap(lambda code: jnp.take(a, code - 1))(codes + 1),
    "map": lambda a, codes: lax.map(lambda code: a[code], codes),
    "sites": lambda a, codes: scan(lambda c, code: (c + a[0], a[code]), 0.0, codes, reverse=True)[
        1
    ],
    "counter": by_counter,
    "fori_loop": by_filling,
    "nested": lambda a, codes: lax.map(lambda row: lax.map(lambda c: pick(a, c), row), codes[None])[
        0
    ],
    "checkpoint": ebbtide.checkpoint(lambda a, codes: a[codes]),
    "update": lambda a, codes: ebbtide.vmap(lambda c: jnp.zeros(3).at[c].add(1) @ a)(codes),
}


def with_means(means):
    def model(codes):
        a = ppl.sample("a", dist.Normal().expand([3]))
        ppl.sample("y", dist.Normal(means(a, codes)), obs=np.zeros(4))

    return model


def energy_of(model, codes):
    return ebbtide.jit(lambda a: potential_energy(model, (codes,), {}, {"a": a}))(EFFECTS)


def energy_with(means):
    return -stats.norm.logpdf(np.r_[EFFECTS, means]).sum()


@pytest.mark.parametrize("way", WAYS)
def test_codes_are_checked(way):
    WAYS[way](jnp.zeros(3), GOOD)  # A trace from outside a model must not be used inside one.
    model = with_means(WAYS[way])
    found = energy_of(model, GOOD)
    assert found == pytest.approx(energy_with(EFFECTS[GOOD]))
    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=1, num_samples=1, progress_bar=False)
    for use in (mcmc.run, infer.Predictive(model, num_samples=2)):
        with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
            use(KEY, BAD)


@pytest.mark.parametrize(
    ("read", "places"),
    [
        (lambda a, i, code: a.at[code].get(mode="clip"), [0, 2, 2, 1]),
        (lambda a, i, code: a.at[code].get(mode="fill", fill_value=0.5), [0, 2, 0, 1]),
        (lambda a, i, code: lax.cond(code < 3, lambda: a[code], lambda: a[1]), [0, 2, 1, 1]),
        (lambda a, i, code: a[i + 1], [1, 2, 2, 2]),
        (lambda a, i, code: jnp.where(code < 3, a[code], a[1]), [0, 2, 1, 1]),
        (lambda a, i, code: (code < 3) * a[code] + (code == 3) * a[0], [0, 2, 0, 1]),
        (lambda a, i, code: a[jnp.searchsorted(jnp.arange(3), code)], [0, 2, 2, 1]),
        (lambda a, i, code: a[jnp.floor(code * 1.1).astype(int)], [0, 2, 2, 1]),
        (lambda a, i, code: a[code + (a[0] > 0)], [1, 2, 2, 2]),
    ],
)
def test_what_is_guarded_or_is_not_data_may_be_out_of_range(read, places):
    model = with_means(lambda a, codes: lax.map(lambda x: read(a, *x), (jnp.arange(4), codes)))
    found = energy_of(model, BAD)
    assert found == pytest.approx(energy_with(EFFECTS[places]))


@pytest.mark.parametrize(
    "each", [lax.map, lambda f, x: ebbtide.vmap(f)(x), lambda f, x: f(jnp.asarray(x))]
)
def test_a_counter_may_look_ahead_and_a_mask_may_come_later(each):
    model = with_means(lambda a, times: each(lambda t: a[t + 1], times))
    assert energy_of(model, np.arange(4)) == pytest.approx(energy_with(EFFECTS[[1, 2, 2, 2]]))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        energy_of(model, GOOD)
    model = with_means(lambda a, codes: jnp.where(BAD < 3, each(lambda c: a[c - 1], codes), 0.5))
    assert energy_of(model, BAD + 1) == pytest.approx(energy_with(EFFECTS[[0, 2, 0, 1]]))


@pytest.mark.parametrize("loops", [False, True])
def test_a_masked_site_may_have_padded_codes(loops):
    def model(codes):
        a = ppl.sample("a", dist.Normal().expand([3]))

        def observe(mean, code):
            with ppl.handlers.mask(mask=code < 3):
                ppl.sample("y", dist.Normal(mean), obs=jnp.zeros_like(mean))

        if loops:
            scan(lambda _, code: (None, observe(a[code], code)), None, codes)
        else:
            observe(pick(a, codes), codes)

    assert energy_of(model, BAD) == pytest.approx(energy_with(EFFECTS[[0, 2, 1]]))


@pytest.mark.parametrize("read", [lambda a, codes: a[jnp.asarray(codes + 1) - 1], pick])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, flags: x * flags,
        lambda x, flags: jnp.where(flags, x, 0),
        lambda x, flags: jnp.where(~flags, 0, x),
        lambda x, flags: jnp.where(flags, x + 1, x),
    ],
)
def test_a_covariate_that_keeps_a_bad_code_is_no_mask(read, use):
    model = with_means(lambda a, codes: use(read(a, codes), jnp.array([False, True, True, True])))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        energy_of(model, BAD)


def test_a_choice_that_the_read_itself_makes_is_no_mask():
    model = with_means(lambda a, codes: jnp.where((x := pick(a, codes)) > 0, x, 0))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        energy_of(model, BAD)


def test_a_carry_that_comes_to_depend_on_a_site_is_not_data():
    def means(a, codes):
        step = lambda place, code: (place + code * (a[0] > 0), a[place])
        return lax.scan(step, jnp.asarray(codes)[:1], codes)[1][:, 0]

    found = energy_of(with_means(means), BAD)
    assert found == pytest.approx(energy_with(EFFECTS[[0, 0, 2, 2]]))


def test_an_installed_library_may_count_on_clamping():
    library = {"lax": lax}
    source = "read = lambda a, codes: lax.map(lambda code: a[code], codes)"
    exec(compile(source, "/site-packages/library.py", "exec"), library)
    found = energy_of(with_means(library["read"]), BAD)
    assert found == pytest.approx(energy_with(EFFECTS[[0, 2, 2, 1]]))
