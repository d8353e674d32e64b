"""How the core waits without blocking. An operation that may wait is a generator, which is resumed with the time."""

from collections.abc import Callable, Generator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

Result = TypeVar("Result")


class Condition(Protocol):
    """The driver's means to wake only those operations that wait for one thing."""

    def notify(self) -> None: ...
    def notify_all(self) -> None: ...


class Flush:
    """Send what is in the reporter's outbox, then resume."""


class Wait(NamedTuple):
    """Resume at that time, or once the core has changed. It does no harm to resume sooner."""

    until: float
    is_idle: bool = False  # The only changes that matter are a clear, an order to pull, and the end of the session.
    condition: Condition | None = None  # The only changes that matter notify this.


class Io(Generic[Result]):
    """Call `run` while other operations go on, then resume."""

    def __init__(self, call: Callable[[], Result], target: object = None) -> None:
        self.target = target  # the folder that it waits for, if any
        self._call = call
        self._error: OSError | None = None

    def run(self) -> None:
        try:
            self._result = self._call()
        except OSError as error:
            self._error = error

    def result(self) -> Result:
        if self._error:
            raise self._error
        return self._result


Steps = Generator[Flush | Wait | Io[Any], float, Result]
