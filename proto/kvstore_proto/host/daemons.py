"""Runs kvstore-meta or kvstore-node as a child process that cannot outlive this one."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

_STOP_TIMEOUT_S = 5
# The child asks to be killed with its parent, then becomes the daemon. Code run between fork and exec (preexec_fn)
# could deadlock in a process with as many threads as a rank. The signal is SIGKILL, which also ends a stopped child.
_END_WITH_PARENT = """
import ctypes, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # until the daemon can take it
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.executable, [sys.executable, "-m", *sys.argv[2:]])
"""


def child_command(module: str) -> list[str]:
    """Runs a module as a program. The kernel kills it when the *thread* that started it ends."""
    return [sys.executable, "-c", _END_WITH_PARENT, str(os.getpid()), module]


def daemon_command(role: str) -> list[str]:
    """The same for a `meta`, a `node` or a `keeper`."""
    return child_command(f"kvstore_server.{role}.main")


def as_flags(settings: Mapping[str, object]) -> list[str]:
    texts = {key: value if isinstance(value, str | Path) else json.dumps(value) for key, value in settings.items()}
    return [f"--{key.replace('_', '-')}={text}" for key, text in texts.items()]


def ready_url(output: str) -> str:
    """The URL at which a daemon's output says that it serves. It is empty if the daemon is not ready."""
    match = re.search(r"^ready on ((?:tcp|unix)://[^\s,]+)", output, re.MULTILINE)
    return match[1] if match else ""


class Daemon:
    """Starts a daemon from a thread that lasts as long as it does. Ctrl-C does not reach it. `options` go to Popen."""

    def __init__(self, role: str, settings: Mapping[str, object], *, echo: bool = False, **options: Any) -> None:
        self.name, self.url, self.ready_line = f"kvstore-{role}", "", ""
        self._echo = echo  # Whether to copy its output to our standard error.
        self._line_count = 0
        self._refusal: deque[str] = deque(maxlen=20)
        self._is_ready_or_ended = threading.Event()
        started: Future[subprocess.Popen[str]] = Future()
        arguments = daemon_command(role) + as_flags(settings), options, started
        self._thread = threading.Thread(target=self._run, args=arguments, name=self.name, daemon=True)
        self._thread.start()
        self.process = started.result()

    def wait_until_ready(self, timeout_s: float) -> str | None:
        """Returns None once it serves, or else why it does not. Each line that it prints extends the timeout."""
        line_count = 0
        while not self._is_ready_or_ended.wait(timeout_s):
            if self._line_count == line_count:
                self.stop()
                return f"it was not ready and said nothing for {timeout_s} s"
            line_count = self._line_count
        return None if self.url else self.wait_until_ended()

    def wait_until_ended(self) -> str:
        """Returns why it refused to start, if its standard error is piped to us, or else its exit status."""
        self._thread.join()
        return "".join(self._refusal).rstrip() or f"it ended with status {self.process.returncode}"

    def stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_TIMEOUT_S)
        self.process.kill()

    def _run(self, command: list[str], options: dict[str, Any], started: "Future[subprocess.Popen[str]]") -> None:
        try:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, errors="replace", start_new_session=True, **options
            )
        except Exception as error:
            return started.set_exception(error)
        started.set_result(process)
        with process:
            for line in process.stdout or ():
                self._read(line)
        self._is_ready_or_ended.set()

    def _read(self, line: str) -> None:
        self._line_count += 1
        if not self.url and (url := ready_url(line)):
            self.url, self.ready_line = url, line.strip()
            self._is_ready_or_ended.set()
        if not self.url and (self._refusal or line.startswith(f"{self.name}: ")):
            self._refusal.append(line.removeprefix(f"{self.name}: "))
        elif self._echo:
            with contextlib.suppress(OSError, ValueError):  # With our stderr closed, the pipe must still be drained.
                sys.stderr.write(line)
