"""Mass matrices as users give and get them, by groups of sites, and as the sampler packs them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ebbtide._ext.enums import Field
from ebbtide.ppl.infer._posterior import Posterior

Names = tuple[str, ...]


class LowRankMass(NamedTuple):
    """The inverse mass D (I + U' (E - I) U) D.

    D D has this `diagonal`, and E these `eigenvalues`. U's rows are the `directions`, which are
    orthonormal, or zero where not in use.
    """

    diagonal: Any
    directions: Any
    eigenvalues: Any


class _Group(NamedTuple):
    names: Names
    places: np.ndarray  # In a position, in the order of the names.
    dense: bool


class MassLayout:
    """Dense groups, then diagonal ones; sites that nobody names come last, sorted."""

    def __init__(
        self, posterior: Posterior, dense_mass: Any, given: Any, by_name: bool, rank: int
    ) -> None:
        self._sites = {site.name: site for site in posterior.sites if site.kind == "continuous"}
        self._dimension, self._by_name = posterior.dimension, by_name
        self._rank = min(rank, posterior.dimension)
        free = dict.fromkeys(sorted(self._sites) if by_name else self._sites)
        self._groups: list[_Group] = []
        if isinstance(dense_mass, Sequence):
            if not by_name and dense_mass:
                raise ValueError("a potential_fn has no sites, so dense_mass must be True or False")
            for names in dense_mass:
                self._add(names, True, free)
        elif dense_mass:
            self._add(tuple(free), True, free)
        for names in given if isinstance(given, Mapping) else ():
            if all(names != group.names for group in self._groups):
                self._add(names, False, free)
        if free:
            self._add(tuple(free), False, free)
        if self._rank and len(self._groups) > 1:
            raise ValueError("a mass of low rank spans all sites, so it cannot be given in blocks")

    def _add(self, names: Any, dense: bool, free: dict[str, None]) -> None:
        if isinstance(names, str):
            raise TypeError(
                f"a block of the mass matrix is a tuple of site names, such as ({names!r},)"
            )
        places: list[int] = []
        for name in names:
            if name not in free:
                problem = (
                    "is in two blocks" if name in self._sites else "is no continuous latent site"
                )
                raise ValueError(f"the mass matrix names '{name}', which {problem}")
            del free[name]
            site = self._sites[name]
            places.extend(range(site.offset, site.offset + site.size))
        self._groups.append(_Group(tuple(names), np.array(places, np.intp), dense))

    def _packed_places(self) -> Iterator[tuple[_Group, np.ndarray]]:
        """Where each element of each group's vector or matrix is kept."""
        start = self._dimension
        for group in self._groups:
            if group.dense:
                ranks = np.argsort(np.argsort(group.places))
                yield group, start + ranks[:, None] * ranks.size + ranks
                start += ranks.size**2
            else:
                yield group, group.places

    def labels(self) -> list[int]:
        labels = np.zeros(self._dimension, int)
        blocks = [group for group in self._groups if group.dense and group.places.size]
        for label, group in enumerate(blocks, 1):
            labels[group.places] = label
        return list(labels.tolist())

    def settings(self, given: Any, any_rank: bool = False) -> dict[int, np.ndarray]:
        """The fields of a chain that has this inverse mass."""
        if not isinstance(given, Mapping):
            if len(self._groups) > 1:
                raise ValueError("with several blocks, inverse_mass_matrix must be a dict by block")
            given = {group.names: given for group in self._groups}
        for whole in given.values():
            if isinstance(whole, LowRankMass):
                return self._pack_low_rank(
                    whole, len(whole.eigenvalues) if any_rank else self._rank
                )
        return {Field.INVERSE_MASS: self._pack(given)}

    def _pack_low_rank(self, given: LowRankMass, rank: int) -> dict[int, np.ndarray]:
        if not rank:
            raise ValueError("an inverse mass of low rank needs mass_adaptation='low_rank'")
        names, places, _ = self._groups[0]
        count = np.size(given.eigenvalues)
        if count > rank or np.shape(given.directions) != (count, places.size):
            raise ValueError(
                f"the mass takes up to {rank} eigenvalues, each with a direction of "
                f"{places.size} elements, not {count} with directions of the shape "
                f"{np.shape(given.directions)}"
            )
        directions, eigenvalues = np.zeros((rank, places.size)), np.ones(rank)
        directions[:count, places], eigenvalues[:count] = given.directions, given.eigenvalues
        return {
            Field.INVERSE_MASS: self._pack({names: given.diagonal}),
            Field.MASS_DIRECTIONS: directions,
            Field.MASS_EIGENVALUES: eigenvalues,
        }

    def _pack(self, given: Mapping[Names, Any]) -> np.ndarray:
        blocks = sum(group.places.size**2 for group in self._groups if group.dense)
        packed = np.ones(self._dimension + blocks)
        for group, places in self._packed_places():
            size = group.places.size
            matrix = np.atleast_1d(np.asarray(given.get(group.names, np.ones(size)), np.float64))
            if matrix.shape not in ((size,), (size, size)):
                raise ValueError(
                    f"the inverse mass matrix of {group.names} must have the shape ({size},) or "
                    f"({size}, {size}), not {matrix.shape}"
                )
            packed[places] = matrix if matrix.ndim == places.ndim else np.diag(matrix)
        return packed

    def unpack(self, packed: np.ndarray, form: str = "inverse") -> Any:
        """The inverse mass; a factor F of the mass F F' ("root"); or F's inverse ("whitener")."""
        parts = {}
        for group, places in self._packed_places():
            part = packed[..., places]
            if form != "inverse" and group.dense:
                part = np.linalg.cholesky(part[..., ::-1, ::-1])[..., ::-1, ::-1].swapaxes(-1, -2)
            elif form != "inverse":
                part = np.sqrt(part)
            if form == "root":
                part = np.linalg.inv(part) if group.dense else 1 / part
            parts[group.names] = part
        return self._as_given(parts)

    def unpack_low_rank(self, diagonal: np.ndarray, rows: np.ndarray, values: np.ndarray) -> Any:
        directions = rows.reshape(*values.shape, self._dimension)
        return self._as_given(
            {
                names: LowRankMass(diagonal[..., places], directions[..., places], values)
                for names, places, _ in self._groups
            }
        )

    def _as_given(self, parts: dict[Names, Any]) -> Any:
        return parts if self._by_name else next(iter(parts.values()), None)
