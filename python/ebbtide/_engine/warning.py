"""Warnings about results."""

import sys
import warnings


def warn_user(text: str, category: type[Warning]) -> None:
    """At the user's line. With no registry, Python keeps nothing of each distinct text."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ebbtide."):
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")
    warnings.warn_explicit(text, category, *place)
