"""The progress bar of a run. Importing this loads tqdm."""

import sys
from typing import Any

if "ipykernel" in sys.modules:
    from tqdm.auto import tqdm
else:
    from tqdm import tqdm  # type: ignore[assignment]


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # The sampler paces the updates, so no thread need watch them.


class Progress:
    """One bar for all chains, at their mean step."""

    def __init__(self, num_chains: int, num_warmup: int, total: int) -> None:
        self._num_chains, self._num_warmup, self._total = num_chains, num_warmup, total
        self._bar: Any = None

    def _phase(self, step: int) -> str:
        return "warmup" if step < self._num_warmup or self._total == self._num_warmup else "sample"

    def open(self, step: int) -> None:
        self._bar = _Bar(
            total=self._total, initial=step, desc=self._phase(step), miniters=0, mininterval=0.05
        )

    def __call__(self, steps_of_all_chains: int) -> None:
        step = steps_of_all_chains // self._num_chains
        self._bar.set_description_str(self._phase(step), refresh=False)
        self._bar.update(step - self._bar.n)

    def close(self) -> None:
        self._bar.close()
