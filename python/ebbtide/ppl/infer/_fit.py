"""A finished fit as plain data, and its file.

The file is a NumPy archive with no pickles. Its entry "fit" is JSON with the format's `version`,
the names of the `samples` and `extra_fields`, and the `health`. Array i of each is the entry
"samples/i" or "extra_fields/i", so that a site may have any name.
"""

import dataclasses
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ebbtide._core import Array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.drafts import replacing
from ebbtide.ppl import diagnostics
from ebbtide.ppl.infer._health import Health, SiteHealth
from ebbtide.tree_util import keystr, tree_flatten_with_path

_VERSION = 1
_PARTS = ("samples", "extra_fields")


def by_name(draws: PyTree) -> dict[str, np.ndarray]:
    """The leaves, named by their paths."""
    named = draws.items() if isinstance(draws, Mapping) else [("Param", draws)]
    found = {}
    for name, part in named:
        if type(part) is Array:  # The usual case, and much the quicker.
            found[f"{name}"] = np.asarray(part)
        else:
            leaves = tree_flatten_with_path(part)[0]
            found |= {f"{name}{keystr(path)}": np.asarray(leaf) for path, leaf in leaves}
    return found


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """The draws and diagnostics of a run, without its model. Arrays are (chains, draws, ...)."""

    samples: dict[str, np.ndarray]
    extra_fields: dict[str, np.ndarray]
    health: Health | None

    def __repr__(self) -> str:
        return f"Fit({', '.join(f'{name}: {x.shape}' for name, x in self.samples.items())})"

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """Each site's draws, as `MCMC.get_samples` gives them."""
        if group_by_chain:
            return dict(self.samples)
        return {n: x.reshape(len(x) * x.shape[1], *x.shape[2:]) for n, x in self.samples.items()}

    def summary(self, prob: float = 0.9) -> dict[str, dict[str, Any]]:
        """As `diagnostics.summary`."""
        return diagnostics.summary(self.samples, prob)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes one file, whole or not at all. One that exists is refused without `overwrite`."""
        if not overwrite and os.path.exists(path) and os.path.getsize(path):
            raise FileExistsError(f"{os.fspath(path)!r} exists; pass overwrite=True to replace it")
        parts = {part: getattr(self, part) for part in _PARTS}
        about: dict[str, Any] = {
            "version": _VERSION,
            "health": self.health and self.health._asdict(),
        }
        about |= {part: list(named) for part, named in parts.items()}
        arrays = {f"{part}/{i}": x for part in parts for i, x in enumerate(parts[part].values())}
        # The archive has no name for a type such as bfloat16, and float32 holds all its values.
        arrays |= {name: x.astype(np.float32) for name, x in arrays.items() if x.dtype.kind == "V"}
        with replacing(path) as file:
            np.savez(file, fit=json.dumps(about), **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Opens what `save` wrote. It needs no model, and runs no code from the file."""
        with open(path, "rb") as file:
            try:
                archive = np.lib.npyio.NpzFile(file)
                about = json.loads(archive["fit"].item())
                if about["version"] > _VERSION:
                    raise NotImplementedError(f"{os.fspath(path)!r} is from a later Ebbtide")
                samples, extra_fields = (
                    {name: archive[f"{part}/{i}"] for i, name in enumerate(about[part])}
                    for part in _PARTS
                )
            except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
                raise ValueError(f"{os.fspath(path)!r} is not a whole saved fit: {error}") from None
        return cls(samples, extra_fields, about["health"] and _health_from(about["health"]))


def _health_from(saved: dict[str, Any]) -> Health:
    sites = {name: SiteHealth(tuple(own[0]), *own[1:]) for name, own in saved["sites"].items()}
    return Health(**saved)._replace(troubles=tuple(saved["troubles"]), sites=sites)
