"""Switches for libraries that are never used here. Scripts set them to make runs repeatable."""

from types import SimpleNamespace

__all__ = ["cudnn", "mps"]

cudnn = SimpleNamespace(benchmark=False, deterministic=True, enabled=False, is_available=bool)
mps = SimpleNamespace(is_available=bool, is_built=bool)
