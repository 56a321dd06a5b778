"""Stands for `diffrax._custom_types`, from which hand-written solvers take their annotations."""

from typing import Any

from ebbtide.diffeq._brownian import (
    AbstractBrownianIncrement,
    AbstractSpaceTimeLevyArea,
    BrownianIncrement,
    SpaceTimeLevyArea,
    SpaceTimeTimeLevyArea,
)

__all__ = [
    "VF",
    "AbstractBrownianIncrement",
    "AbstractSpaceTimeLevyArea",
    "Args",
    "BoolScalarLike",
    "BrownianIncrement",
    "Control",
    "DenseInfo",
    "FloatScalarLike",
    "IntScalarLike",
    "RealScalarLike",
    "SpaceTimeLevyArea",
    "SpaceTimeTimeLevyArea",
    "Y",
]

Args = Control = DenseInfo = VF = Y = Any
BoolScalarLike = FloatScalarLike = IntScalarLike = RealScalarLike = Any
