"""How the core waits without blocking. An operation that may wait is a generator, which is resumed with the time."""

from collections.abc import Generator
from typing import NamedTuple, TypeVar


class Flush:
    """Send what is in the reporter's outbox, then resume."""


class Wait(NamedTuple):
    """Resume at that time, or once the core has changed. It does no harm to resume sooner."""

    until: float
    is_idle: bool = False  # The only changes that matter are a clear, an order to pull, and the end of the session.


Result = TypeVar("Result")
Steps = Generator[Flush | Wait, float, Result]
