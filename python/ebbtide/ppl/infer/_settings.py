"""What the drivers of a run read from an `MCMC` object."""

import copy
import os
from collections.abc import Callable, Collection
from typing import Any, Self

from ebbtide._engine.array_types import PyTree
from ebbtide.ppl.infer._results import Receipt


class RunSettings:
    num_warmup: int
    num_samples: int
    num_chains: int
    thinning: int
    postprocess_fn: Callable[[PyTree], PyTree] | None
    chain_method: str | Callable[..., Any]
    progress_bar: bool
    keep_sites: Collection[str] | None
    stream_to: str | os.PathLike[str] | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: int | None
    stop_at: int | None
    post_warmup_state: Any

    # Pickles from before these existed take them from the class.
    overwrite = False
    _receipt = Receipt()

    def _settings_alone(self) -> Self:
        """A copy for quiet runs, which keeps no kernel, data or draws alive."""
        own = copy.copy(self)
        vars(own).update(sampler=None, progress_bar=False, _results=None, _args=(), _kwargs={})
        own._receipt = Receipt()
        return own

    def _refuse(self, where: str, *settings: str) -> None:
        """Raises if any of these is set, or one that only a plain run of the C sampler heeds."""
        for name in ("stream_to", "checkpoint", "stop_at", *settings):
            if getattr(self, name) is not None:
                raise NotImplementedError(f"{name} is not supported {where}")
