"""Schedules that multiply the learning rates by `gamma` at certain steps."""

from collections.abc import Iterable

from ebbtide.gp.optim import Optimizer

__all__ = ["ExponentialLR", "MultiStepLR", "StepLR"]


class ExponentialLR:
    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.optimizer, self.gamma, self.last_epoch = optimizer, gamma, 0

    def _cuts_due(self) -> int:
        return 1

    def step(self) -> None:
        self.last_epoch += 1
        for group in self.optimizer.param_groups:
            group["lr"] *= self.gamma ** self._cuts_due()

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]


class StepLR(ExponentialLR):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, gamma)
        self.step_size = step_size

    def _cuts_due(self) -> int:
        return self.last_epoch % self.step_size == 0


class MultiStepLR(ExponentialLR):
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[float], gamma: float = 0.1
    ) -> None:
        super().__init__(optimizer, gamma)
        self.milestones = list(milestones)

    def _cuts_due(self) -> int:
        return self.milestones.count(self.last_epoch)
