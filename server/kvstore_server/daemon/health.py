"""What has failed in this process lately. A failure is logged, the work goes on, and `/health` says so meanwhile."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator

from kvstore_proto.errors import cause

log = logging.getLogger("kvstore")

_RESTART_DELAY_S = 1.0
_UNWELL_FOR_S = 3.0  # This is longer than any task waits to try again, so a lasting fault never looks cured.
_LOG_EVERY_S = 60.0

# Both are keyed by the task's name, of which there are only a few.
_failed_at: dict[str, float] = {}
_logged_at: dict[str, float] = {}


def verdict() -> tuple[bool, str]:
    now = time.monotonic()
    failing = [task for task, at in _failed_at.copy().items() if now - at < _UNWELL_FOR_S]
    return not failing, "".join(f"{task} has failed, and the log says why\n" for task in failing) or "ok\n"


def note_failure(task: str, error: Exception) -> None:
    _failed_at[task] = time.monotonic()
    _log(task, error)


@contextlib.contextmanager
def watched(task: str) -> Iterator[None]:
    """For one step of work that the daemon cannot do without."""
    try:
        yield
    except Exception as error:
        note_failure(task, error)


@contextlib.contextmanager
def logged(task: str) -> Iterator[None]:
    """For work on behalf of one caller, who must not be able to get the daemon restarted."""
    try:
        yield
    except Exception as error:
        _log(task, error)


def keep_running(task: str, job: Callable[[], None]) -> None:
    """Starts the job again whenever it fails."""
    while True:
        try:
            return job()
        except Exception as error:
            note_failure(task, error)
        time.sleep(_RESTART_DELAY_S)


def _log(task: str, error: Exception) -> None:
    if time.monotonic() - _logged_at.get(task, -math.inf) >= _LOG_EVERY_S:
        _logged_at[task] = time.monotonic()
        # An OSError is the host's doing, and anything else is our mistake.
        trace = None if isinstance(error, OSError) else error
        log.error("%s failed, and the daemon goes on: %s", task, cause(error), exc_info=trace)
