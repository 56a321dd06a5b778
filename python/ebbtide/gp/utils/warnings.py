"""Warnings, which scripts name in order to filter them."""

from ebbtide.linop import NumericalWarning

__all__ = ["GPInputWarning", "NumericalWarning"]


class GPInputWarning(UserWarning):
    """An input was taken in a way that may not have been meant."""
