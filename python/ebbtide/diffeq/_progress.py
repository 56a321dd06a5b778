"""Showing how far a solve has got."""

from collections.abc import Callable
from typing import Any

from ebbtide.module import Module


class Display:
    """One meter on the screen. Members of a batch share it, and the furthest one moves it."""

    def __init__(self, meter: "AbstractProgressMeter") -> None:
        self._meter = meter
        self._show: Callable[[float], None] | None = None

    def update(self, fraction: Any) -> None:
        if self._show is None:
            self._show = self._meter._open()
        self._show(float(fraction))

    def close(self) -> None:
        self.update(1.0)
        self._show = None


class AbstractProgressMeter(Module):
    """Shows how far a solve has come."""

    def _open(self) -> Callable[[float], None]:
        """A function that is told the fraction done, and last of all 1."""
        raise NotImplementedError("Ebbtide has only the text and tqdm progress meters")


class NoProgressMeter(AbstractProgressMeter):
    """Shows nothing. This is the default."""


class TextProgressMeter(AbstractProgressMeter):
    """Prints a percentage whenever it has grown by `minimum_increase`."""

    minimum_increase: float = 0.02

    def _open(self) -> Callable[[float], None]:
        shown = 0.0
        print("0.00%")

        def show(fraction: float) -> None:
            nonlocal shown
            if fraction - shown > self.minimum_increase or shown < fraction == 1:
                shown = fraction
                print(f"{100 * fraction:.2f}%")

        return show


class TqdmProgressMeter(AbstractProgressMeter):
    """A tqdm bar. It moves at most once for each percent, whatever `refresh_steps` is."""

    refresh_steps: int = 20

    def _open(self) -> Callable[[float], None]:
        from tqdm.auto import tqdm

        bar = tqdm(total=100, unit="%")

        def show(fraction: float) -> None:
            bar.update(max(int(100 * fraction) - bar.n, 0))
            if fraction == 1:
                bar.close()

        return show
