"""There is no GPU."""

__all__ = [
    "device_count",
    "empty_cache",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "synchronize",
]


def is_available() -> bool:
    """Whether a GPU can be used, which is never."""
    return False


def device_count() -> int:
    """How many GPUs there are, which is always 0."""
    return 0


def empty_cache() -> None:
    """There is nothing to free."""


def synchronize() -> None:
    """There is nothing to wait for."""


def manual_seed(seed: int) -> None:
    """There is no stream to seed."""


def manual_seed_all(seed: int) -> None:
    """There is no stream to seed."""
