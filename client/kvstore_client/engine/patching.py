"""Ways to learn from an engine what its storage interface does not tell."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Calls `hook(original, ...)` in place of a method of a class or an object, if it has that method."""
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, name, wrapped)


def caller(module: str) -> dict[str, Any] | None:
    """The local variables of the nearest function of that module on the call stack, or None if there is none."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != module:
        frame = frame.f_back
    return None if frame is None else dict(frame.f_locals)
