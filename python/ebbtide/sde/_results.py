"""Where results go: memory, a caller's array, or a file."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array, available_memory
from ebbtide._engine.drafts import replacing
from ebbtide._engine.warning import warn_user

KEPT = ("solution_values", "wiener_values")


class SharedRows(np.ndarray):
    """One read-only row that stands for every path's, and becomes an Array where it must."""

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, Array) for part in parts):
            return as_array(self)[index]
        return super().__getitem__(index)

    @property
    def at(self) -> Any:
        return as_array(self).at

    def block_until_ready(self) -> "SharedRows":
        return self


def for_every_path(row: Array, count: int) -> SharedRows:
    return np.broadcast_to(np.asarray(row), (count, len(row))).view(SharedRows)


def destinations(out: Any) -> dict[str, Any]:
    """The results that are wanted, with None for those that go in new memory."""
    if out is None:
        return dict.fromkeys(KEPT)
    wanted = dict(out) if isinstance(out, Mapping) else {KEPT[0]: out}
    for name in wanted.keys() - set(KEPT):
        raise ValueError(f"out has the key {name!r}, but may have only {' and '.join(KEPT)}")
    if len(wanted) == 2 and _overlap(*wanted.values()):
        raise ValueError("the two results in out must go to different places")
    return wanted


def _overlap(first: Any, second: Any) -> bool:
    if _is_path(first) and _is_path(second):
        return Path(first).resolve() == Path(second).resolve()
    both_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return both_arrays and np.may_share_memory(first, second)


def _is_path(target: Any) -> bool:
    return isinstance(target, str | os.PathLike)


def too_large(size: int) -> MemoryError:
    return MemoryError(
        f"the results need {size / 1e9:.3g} GB, which is more memory than there is; keep fewer "
        "rows with chunk_size (None keeps the end alone), write to a file with out=, or use "
        "SDESolver.statistics"
    )


def require_memory(size: int) -> None:
    if size > 2**26 and size > available_memory():
        raise too_large(size)


@contextlib.contextmanager
def opened(target: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Any]:
    """A buffer to write to, or None. A file takes its name only when it is complete."""
    if not _is_path(target):
        if target is not None:
            _check_buffer(target, shape, dtype)
        yield target
        return
    path = Path(target).resolve()
    if path.is_dir():
        raise IsADirectoryError(f"out names the directory {path}")
    size, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(path.parent).free
    if size > free:
        raise OSError(
            f"{path} would take {size / 1e9:.3g} GB, but its disk has {free / 1e9:.3g} GB free; "
            "keep fewer rows with chunk_size"
        )
    with replacing(path) as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        file.truncate(start + size)
        mapped = np.memmap(file, dtype, "r+", start, shape)
        yield mapped
        mapped.flush()
    mapped.filename = str(path)  # type: ignore[misc]


def _check_buffer(target: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not isinstance(target, np.ndarray):
        raise TypeError(f"out takes NumPy arrays and file names, not {type(target).__name__}")
    if target.shape != shape or target.dtype != dtype:
        raise ValueError(
            f"out is {target.dtype} of shape {target.shape}, but must be {dtype} of shape {shape}"
        )
    if not (target.flags.writeable and target.flags.c_contiguous and target.flags.aligned):
        raise ValueError("out must be writable, aligned, and contiguous in C order")


def warn_of_nans(first_nan: Array) -> None:
    times = np.asarray(first_nan)
    spoiled = np.count_nonzero(times < math.inf)
    if not spoiled:
        return
    warn_user(
        f"{spoiled} of {times.size} paths turned NaN; the first was path {np.argmin(times)}, "
        f"at time {times.min():g}",
        RuntimeWarning,
    )
