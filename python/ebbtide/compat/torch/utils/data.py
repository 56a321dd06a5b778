"""Minibatches of rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ebbtide.compat.torch._combining import stack
from ebbtide.compat.torch._creation import randperm
from ebbtide.errors import ShapeError
from ebbtide.gp import Tensor, as_tensor

__all__ = ["DataLoader", "Dataset", "Subset", "TensorDataset", "random_split"]


class Dataset:
    """A subclass defines `__len__` and `__getitem__`."""


class TensorDataset(Dataset):
    """A data set whose items are the rows of some tensors."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(as_tensor, tensors))
        if len({len(x) for x in self.tensors}) != 1:
            raise ShapeError(f"the tensors' rows differ: {[len(x) for x in self.tensors]}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Dataset):
    """Some items of another data set."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self.indices[index]]


def random_split(dataset: Any, lengths: Sequence[Any], generator: Any = None) -> list[Subset]:
    """Parts with these lengths, or these shares of the whole."""
    count = len(dataset)
    if math.isclose(sum(lengths), 1):
        whole = [int(share * count) for share in lengths]
        lengths = [n + (i < count - sum(whole)) for i, n in enumerate(whole)]
    parts = randperm(count, generator=generator).split(lengths)
    return [Subset(dataset, part.tolist()) for part in parts]


def _collated(items: list[Any]) -> Any:
    if isinstance(items[0], (tuple, list)):
        return [_collated(list(column)) for column in zip(*items)]
    if isinstance(items[0], dict):
        return {key: _collated([item[key] for item in items]) for key in items[0]}
    return stack([as_tensor(item, "float64" if type(item) is float else None) for item in items])


class DataLoader:
    """Batches are made on the calling thread, whatever `num_workers` is."""

    collate_fn: Any = None
    generator: Any = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        collate_fn: Any = None,
        generator: Any = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.drop_last = shuffle, drop_last
        self.collate_fn, self.generator = collate_fn, generator

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        count = len(self.dataset)
        order = (
            randperm(count, generator=self.generator) if self.shuffle else as_tensor(range(count))
        )
        for batch in range(len(self)):
            rows = order[batch * self.batch_size : (batch + 1) * self.batch_size]
            if type(self.dataset) is TensorDataset and self.collate_fn is None:
                yield list(self.dataset[rows])
            else:
                yield (self.collate_fn or _collated)([self.dataset[row] for row in rows.tolist()])
