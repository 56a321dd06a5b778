"""`jax.profiler`, on Ebbtide's own profiler."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ebbtide._engine.tracing import function_name
from ebbtide.profiler import profile, record_function

__all__ = [
    "StepTraceAnnotation",
    "TraceAnnotation",
    "annotate_function",
    "start_trace",
    "stop_trace",
    "trace",
]

# The profile that is recording, if any, and the file that it will be written to.
_running: list[tuple[profile, Path]] = []


def start_trace(
    log_dir: str | os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
) -> None:
    """Starts a trace that Perfetto can read, in a new folder under `log_dir/plugins/profile`."""
    if create_perfetto_link:
        raise NotImplementedError("Ebbtide serves no link; open the trace's file in Perfetto")
    if _running:
        raise RuntimeError("a trace has already been started; call stop_trace first")
    runs = Path(log_dir, "plugins", "profile").absolute()
    runs.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y_%m_%d_%H_%M_%S_"), dir=runs)
    recording = profile()
    recording.start()
    _running.append((recording, Path(folder, "ebbtide.trace.json")))


def stop_trace() -> None:
    """Ends the trace, and writes it."""
    if not _running:
        raise RuntimeError("no trace has been started")
    recording, file = _running.pop()
    recording.stop()
    recording.export_chrome_trace(file)


@contextlib.contextmanager
def trace(*args: Any, **kwargs: Any) -> Iterator[None]:
    """`start_trace` and `stop_trace`, around a block."""
    start_trace(*args, **kwargs)
    try:
        yield
    finally:
        stop_trace()


class TraceAnnotation(record_function):
    """A region of the trace. Its name shows the details, such as `step_num`."""

    def __init__(self, name: str, **details: Any) -> None:
        super().__init__(" ".join([name, *(f"{key}={value}" for key, value in details.items())]))


StepTraceAnnotation = TraceAnnotation


def annotate_function(
    func: Callable[..., Any], name: str | None = None, **details: Any
) -> Callable[..., Any]:
    """`func`, with a region of the trace for each call."""
    return TraceAnnotation(name or function_name(func), **details)(func)
