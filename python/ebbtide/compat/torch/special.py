"""Special functions."""

from collections.abc import Callable

import ebbtide
from ebbtide._tensors.elementwise import floats
from ebbtide.compat.torch._combining import FROM_METHODS
from ebbtide.gp import Tensor, apply

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "expm1",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "softmax",
    "xlogy",
]


def _from_scipy(name: str) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        """As SciPy's function of this name."""
        return apply(lambda x: getattr(ebbtide.scipy.special, name)(floats(x)), input)

    return function


entr, erfcx, expit, gammaln = map(_from_scipy, ("entr", "erfcx", "expit", "gammaln"))
i0, i0e, i1, i1e = map(_from_scipy, ("i0", "i0e", "i1", "i1e"))
ndtr, log_ndtr, ndtri = map(_from_scipy, ("ndtr", "log_ndtr", "ndtri"))
digamma, erf, erfc, erfinv = (FROM_METHODS[name] for name in ("digamma", "erf", "erfc", "erfinv"))
expm1, log1p, logit, xlogy = (FROM_METHODS[name] for name in ("expm1", "log1p", "logit", "xlogy"))
softmax, log_softmax, logsumexp = (FROM_METHODS[n] for n in ("softmax", "log_softmax", "logsumexp"))
