"""Warnings, which scripts name in order to filter them."""

from ebbtide.linop import NumericalWarning

__all__ = ["GPInputWarning", "NumericalWarning", "OldVersionWarning"]


class GPInputWarning(UserWarning):
    """An input was taken in a way that may not have been meant."""


class OldVersionWarning(UserWarning):
    """GPyTorch gives it for states from its earlier releases. Here those are errors."""
