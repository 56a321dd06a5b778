"""Rotations in three dimensions, held as unit quaternions with the scalar part last."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._ext.ufuncs import to_float

__all__ = ["Rotation", "Slerp"]


def _joined(vector: Array, scalar: Array) -> Array:
    return jnp.concatenate([vector, scalar], -1)


def _axes_of(seq: str) -> list[int]:
    if not 1 <= len(seq) <= 3 or not (set(seq) <= set("xyz") or set(seq) <= set("XYZ")):
        raise ValueError(f"expected up to three of x, y and z, or of X, Y and Z, not {seq!r}")
    if any(map(operator.eq, seq, seq[1:])):
        raise ValueError(f"consecutive axes must differ, but are {seq!r}")
    return ["xyz".index(letter) for letter in seq.lower()]


class Rotation(NamedTuple):
    """One rotation or a batch of them, with the interface of SciPy's."""

    quat: Array

    @classmethod
    def from_quat(cls, quat: Any) -> "Rotation":
        quat = to_float(quat)
        return cls(quat / jnp.linalg.norm(quat, axis=-1, keepdims=True))

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> "Rotation":
        return cls(jnp.zeros(4 if num is None else (num, 4), dtype).at[..., 3].set(1))

    @classmethod
    def concatenate(cls, rotations: Sequence["Rotation"]) -> "Rotation":
        return cls(jnp.vstack([rotation.quat for rotation in rotations]))

    @classmethod
    def from_rotvec(cls, rotvec: Any, degrees: bool = False) -> "Rotation":
        half = to_float(rotvec) * (np.pi / 360 if degrees else 0.5)
        square = (half**2).sum(-1, keepdims=True)
        angle, is_small = jnp.sqrt(square), square < 1e-6
        sinc = jnp.where(is_small, 1 - square / 6 + square**2 / 120, jnp.sin(angle) / angle)
        cosine = jnp.where(is_small, 1 - square / 2 + square**2 / 24, jnp.cos(angle))
        return cls(_joined(sinc * half, cosine))

    @classmethod
    def from_mrp(cls, mrp: Any) -> "Rotation":
        mrp = to_float(mrp)
        return cls.from_quat(_joined(2 * mrp, 1 - (mrp**2).sum(-1, keepdims=True)))

    @classmethod
    def from_euler(cls, seq: str, angles: Any, degrees: bool = False) -> "Rotation":
        """Capitals name axes that turn with the body, and small letters fixed ones."""
        axes, angles = _axes_of(seq), jnp.atleast_1d(to_float(angles))
        if angles.shape[-1] != len(axes):
            raise ValueError(f"{seq!r} needs {len(axes)} angles, not the shape {angles.shape}")
        units = jnp.eye(3, dtype=angles.dtype)
        turns = [
            cls.from_rotvec(angles[..., k, None] * units[a], degrees) for k, a in enumerate(axes)
        ]
        return functools.reduce(operator.mul, turns if seq.isupper() else turns[::-1])

    @classmethod
    def from_matrix(cls, matrix: Any) -> "Rotation":
        """Each row of 4 q q' is a multiple of q. The largest is taken."""
        m = to_float(matrix)
        trace = jnp.trace(m, axis1=-2, axis2=-1)[..., None]
        skew = (m - m.mT)[..., np.array([2, 0, 1]), np.array([1, 2, 0])]
        upper = m + m.mT + (1 - trace[..., None]) * jnp.eye(3, dtype=m.dtype)
        rows = [_joined(upper, skew[..., None]), _joined(skew, 1 + trace)[..., None, :]]
        outer = jnp.concatenate(rows, -2)
        best = jnp.diagonal(outer, axis1=-2, axis2=-1).argmax(-1)
        return cls.from_quat(jnp.take_along_axis(outer, best[..., None, None], -2)[..., 0, :])

    @property
    def single(self) -> bool:
        return self.quat.ndim == 1

    def __len__(self) -> int:
        if self.single:
            raise TypeError("a single rotation has no length")
        return len(self.quat)

    def __getitem__(self, index: Any) -> "Rotation":  # type: ignore[override]
        if self.single:
            raise TypeError("a single rotation cannot be indexed")
        return Rotation(self.quat[index])

    def __mul__(self, other: "Rotation") -> "Rotation":  # type: ignore[override]
        (u, a), (v, b) = ((q[..., :3], q[..., 3:]) for q in (self.quat, other.quat))
        scalar = a * b - (u * v).sum(-1, keepdims=True)
        return Rotation.from_quat(_joined(a * v + b * u + jnp.cross(u, v), scalar))

    def inv(self) -> "Rotation":
        return Rotation(_joined(-self.quat[..., :3], self.quat[..., 3:]))

    def apply(self, vectors: Any, inverse: bool = False) -> Array:
        matrix = self.as_matrix()
        return jnp.matvec(matrix.mT if inverse else matrix, vectors)

    def mean(self, weights: Any = None) -> "Rotation":
        """The rotation whose matrix is nearest, in weighted squares, to those of the batch."""
        quats = jnp.atleast_2d(self.quat)
        scatter = (quats.T if weights is None else quats.T * jnp.asarray(weights)) @ quats
        return Rotation(jnp.linalg.eigh(scatter).eigenvectors[:, -1])

    def magnitude(self) -> Array:
        return 2 * jnp.arctan2(jnp.linalg.norm(self.quat[..., :3], axis=-1), abs(self.quat[..., 3]))

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        quat = jnp.where(self.quat[..., 3:] < 0, -self.quat, self.quat) if canonical else self.quat
        return jnp.roll(quat, 1, -1) if scalar_first else quat

    def as_matrix(self) -> Array:
        v, w = self.quat[..., None, :3], self.quat[..., 3, None, None]
        units = jnp.eye(3, dtype=v.dtype)
        return (2 * w**2 - 1) * units + 2 * v.mT * v + 2 * w * jnp.cross(units, v)

    def as_mrp(self) -> Array:
        quat = self.as_quat(canonical=True)
        return quat[..., :3] / (1 + quat[..., 3:])

    def as_rotvec(self, degrees: bool = False) -> Array:
        quat = self.as_quat(canonical=True)
        square = (quat[..., :3] ** 2).sum(-1, keepdims=True)
        ratio = jnp.arctan2(jnp.sqrt(square), quat[..., 3:]) / jnp.sqrt(square)
        ratio = jnp.where(square < 1e-6, 1 + square / 6 + 3 * square**2 / 40, ratio)
        return quat[..., :3] * ratio * (360 / np.pi if degrees else 2)

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """By Bernardes and Viollet's method. In gimbal lock the third angle is zero."""
        if len(seq) != 3:
            raise ValueError(f"expected three axes, not {seq!r}")
        i, j, last = _axes_of(seq)[:: -1 if seq.isupper() else 1]
        k = 3 - i - j
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = (self.quat[..., place] for place in (3, i, j, k))
        a, b, c, d = (
            (a, b, c, d * sign) if i == last else (a - c, b + d * sign, c + a, d * sign - b)
        )
        middle = 2 * jnp.arctan2(jnp.hypot(c, d), jnp.hypot(a, b))
        plus, minus, lock = jnp.arctan2(b, a), jnp.arctan2(d, c), -1 if seq.isupper() else 1
        minus = jnp.where(middle < 1e-7, -lock * plus, minus)
        plus = jnp.where(middle > np.pi - 1e-7, -lock * minus, plus)
        angles = [plus - minus, middle, plus + minus]
        if i != last:
            angles[1:] = middle - np.pi / 2, angles[2] * sign
        found = jnp.stack(angles[::lock], -1)
        found = jnp.where(abs(found) > np.pi, found - 2 * np.pi * jnp.sign(found), found)
        return jnp.degrees(found) if degrees else found


class Slerp(NamedTuple):
    """Turns at a steady rate from each rotation to the next. Make one with `init`."""

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: Any, rotations: Rotation) -> "Slerp":
        times = to_float(times)
        if rotations.single or len(rotations) < 2 or times.shape != (len(rotations),):
            raise ValueError(
                f"Slerp needs two or more rotations and a time for each, not quaternions of the "
                f"shape {rotations.quat.shape} and times of the shape {times.shape}"
            )
        starts, ends = Rotation(rotations.quat[:-1]), Rotation(rotations.quat[1:])
        return cls(times, jnp.diff(times), starts, (starts.inv() * ends).as_rotvec())

    def __call__(self, times: Any) -> Rotation:
        last = len(self.timedelta) - 1
        spans = jnp.clip(jnp.searchsorted(self.times, times) - 1, 0, last)
        shares = (to_float(times) - self.times[spans]) / self.timedelta[spans]
        turns = Rotation.from_rotvec(self.rotvecs[spans] * shares[..., None])
        return Rotation(self.rotations.quat[spans]) * turns
