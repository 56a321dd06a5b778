import threading

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide.dtypes import TypePromotionError

SINGLE, DOUBLE, WHOLE = jnp.ones(2, "f4"), jnp.ones(2, "f8"), jnp.ones(2, "i4")


@pytest.mark.parametrize(
    "mix",
    [
        lambda: SINGLE + DOUBLE,
        lambda: WHOLE * 0.5,
        lambda: SINGLE * 1j,
        lambda: (SINGLE > 0) + 1,
        lambda: SINGLE < WHOLE,
        lambda: SINGLE % DOUBLE,
        lambda: SINGLE @ DOUBLE,
        lambda: jnp.maximum(SINGLE, np.float64(1)),
        lambda: jnp.where(True, SINGLE, WHOLE),
        lambda: jnp.concatenate([SINGLE, SINGLE, DOUBLE]),
        lambda: jnp.einsum("i,i", SINGLE, DOUBLE),
    ],
)
def test_mixed_types_are_refused_even_after_they_have_run(mix):
    jitted = ebbtide.jit(mix)
    for call in (mix, mix, mix, jitted):
        call()
    with ebbtide.numpy_dtype_promotion("strict"):
        for call in (mix, jitted):
            with pytest.raises(TypePromotionError, match="astype"):
                call()
        with ebbtide.numpy_dtype_promotion("standard"):
            mix()


def test_untyped_numbers_and_our_own_compositions_pass():
    with ebbtide.numpy_dtype_promotion("strict"), ebbtide.numpy_rank_promotion("raise"):
        assert (SINGLE * 2 + 0.5).dtype == (SINGLE**WHOLE).dtype == np.float32
        assert jnp.where(WHOLE, SINGLE, 0).sum() == 2
        assert jnp.corrcoef(jnp.eye(3))[0, 1] == pytest.approx(-0.5)
        assert (jnp.eye(2) @ DOUBLE * jnp.float64(3)).sum() == 6


def test_a_custom_rule_is_as_strict_as_its_call():
    scaled = ebbtide.custom_jvp(lambda x: x * WHOLE)
    scaled.defjvp(lambda primals, tangents: (primals[0] * WHOLE, tangents[0] * WHOLE))

    def total(x):
        with ebbtide.numpy_dtype_promotion("standard"):
            return scaled(x).sum()

    with ebbtide.numpy_dtype_promotion("strict"):
        assert ebbtide.grad(total)(SINGLE).tolist() == [1, 1]


def test_a_check_leaves_an_untyped_number_untyped():
    checked = ebbtide.jit(lambda fails, x: ebbtide.lax.cond(fails, lambda: DOUBLE[0], lambda: x))
    assert (checked(False, 0.5) * SINGLE).dtype == np.float32


def test_ranks():
    with ebbtide.numpy_rank_promotion("raise"):
        with pytest.raises(ValueError, match=r"float64\[2,2\] with float64\[2\]"):
            jnp.eye(2) + DOUBLE
        sums = []
        other = threading.Thread(target=lambda: sums.append((jnp.eye(2) + DOUBLE).sum()))
        other.start()
        other.join()
        assert sums == [6]
    with ebbtide.numpy_rank_promotion("warn"), pytest.warns(UserWarning) as caught:
        jnp.add(jnp.eye(2), DOUBLE)
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="allow, warn, raise"):
        ebbtide.config.update("jax_numpy_rank_promotion", "never")
