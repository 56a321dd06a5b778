"""The stack of effect handlers, and how a message travels through it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

Message = dict[str, Any]


class _State(threading.local):
    def __init__(self) -> None:
        self.stack: list[Messenger] = []


state = _State()


class Messenger:
    """An effect handler: a context manager, or a wrapper of `fn`."""

    # A handler that decides a site's name or value must act while a scan's body runs. All others
    # see each of the scan's sites once, afterwards, stacked over the steps.
    acts_inside_scan = False
    integrates_latents = False  # Whether the density is wanted for sampling, and must be proper.
    hides = False  # Whether it may keep a site from the handlers outside it.

    def __init__(self, fn: Callable[..., Any] | None = None) -> None:
        if fn is not None and not callable(fn):
            raise ValueError(
                f"the first argument of {type(self).__name__} is the function to wrap, "
                f"not a {type(fn).__name__}; give the others by keyword"
            )
        self.fn = fn
        self.__name__ = getattr(fn, "__name__", type(self).__name__)

    def __enter__(self) -> Any:
        state.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        stack = state.stack
        while self in stack and stack.pop() is not self:
            pass

    def process_message(self, msg: Message) -> None:
        """Called before the site has its value, innermost handler first."""

    def postprocess_message(self, msg: Message) -> None:
        """Called after the site has its value, outermost handler first."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.fn is None:
            return self._decorate(*args, **kwargs)
        with self:
            return self.fn(*args, **kwargs)

    def _decorate(self, fn: Callable[..., Any]) -> Self:
        Messenger.__init__(self, fn)
        return self


@contextlib.contextmanager
def only_under(handlers: list[Messenger]) -> Iterator[None]:
    """Puts these in place of the stack."""
    outer, state.stack = state.stack, handlers
    try:
        yield
    finally:
        state.stack = outer


def fill_in_value(msg: Message) -> None:
    if msg["value"] is not None:
        return
    if msg["type"] != "sample":
        msg["value"] = msg["fn"](*msg["args"], **msg["kwargs"])
    elif msg["kwargs"]["rng_key"] is None and msg["fn"]._needs_key:
        raise ValueError(
            f"site '{msg['name']}' has no value and no key to draw one with: "
            "run the model under handlers.seed, or pass rng_key"
        )
    else:
        msg["value"], msg["intermediates"] = msg["fn"](**msg["kwargs"], sample_intermediates=True)


def apply_stack(msg: Message) -> Message:
    """Sends a message out through the handlers, gives it a value, and sends it back in."""
    reached = []
    for handler in state.stack[::-1]:
        handler.process_message(msg)
        reached.append(handler)
        if msg.get("stop"):
            break
    fill_in_value(msg)
    for handler in reversed(reached):
        handler.postprocess_message(msg)
    return msg
