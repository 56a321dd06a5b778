"""What must hold for a density to be meaningful, and the errors for when it does not."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ebbtide._core import as_array, try_concrete
from ebbtide.ppl._stack import Message


class Condition(NamedTuple):
    subject: str  # Such as "the scale of Normal".
    constraint: str
    event_dim: int  # Of the constraint.
    value: Any
    holds: Any  # Has the distribution's batch axes, and then `inner_dims` more.
    inner_dims: int = 0


def deeper(conditions: Iterable[Condition], dims: int) -> list[Condition]:
    """The conditions of a distribution whose last batch axes have gone into an event."""
    return [c._replace(inner_dims=c.inner_dims + dims) for c in conditions]


def refuse(conditions: Iterable[Condition], prefix: str = "") -> None:
    """Raises for the first condition that is known to fail. Those on unknown values pass."""
    for condition in conditions:
        known = try_concrete(as_array(condition.holds))
        if known is None:
            continue
        holds = np.asarray(known)
        if holds.all():
            continue
        index = tuple(int(i) for i in np.argwhere(~holds)[0]) if holds.ndim else ()
        place = f" at index {index[0] if len(index) == 1 else index}" if index else ""
        value = np.asarray(as_array(condition.value))
        event = value.shape[max(value.ndim - condition.event_dim, 0) :]
        shown = np.array2string(np.broadcast_to(value, holds.shape + event)[index], threshold=12)
        raise ValueError(
            f"{prefix}{condition.subject} is {shown}{place}, "
            f"which is invalid: it must be in {condition.constraint}"
        )


def site_conditions(site: Message, thorough: bool) -> list[Condition]:
    """A continuous latent value is inside its support by construction."""
    fn = site["fn"]
    if not fn._validate_args:
        return []
    checks_value = site["is_observed"] or (not thorough and fn.is_discrete)
    return fn._conditions(site["value"] if checks_value else None, thorough)


def refuse_known_faults(site: Message) -> None:
    refuse(site_conditions(site, thorough=True), f"site '{site['name']}': ")
