"""`kvstore top` in a terminal: lays the report out in columns, scrolls it, and reads the keys."""

import contextlib
import os
import re
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from kvstore_cli.stats.sections import Section, as_lines

_COLUMN_CELLS, _GUTTER = 80, "   "
_POLL_S = 0.1
_KEY = re.compile(rb"\x1b[\[O][\d;]*[\w~]|.", re.S)
_KEYS = {
    "up": (b"k", b"\x1b[A", b"\x1bOA"),
    "down": (b"j", b"\x1b[B", b"\x1bOB"),
    "page up": (b"b", b"\x1b[5~"),
    "page down": (b" ", b"\x1b[6~"),
    "top": (b"g", b"\x1b[H", b"\x1bOH", b"\x1b[1~"),
    "end": (b"G", b"\x1b[F", b"\x1bOF", b"\x1b[4~"),
    "quit": (b"q", b"Q"),
}
_ACTIONS = {key: action for action, keys in _KEYS.items() for key in keys}

Update = tuple[str, list[Section]]  # the title and the report


def in_columns(sections: list[Section], width: int) -> list[str]:
    """As many columns as fit, of about the same height. They are read one after another."""
    count = max((width + len(_GUTTER)) // (_COLUMN_CELLS + len(_GUTTER)), 1)
    column_cells = (width - len(_GUTTER) * (count - 1)) // count
    blocks = [[*lines, ""] for section in sections if (lines := as_lines(section, column_cells))]
    columns: list[list[str]] = [[] for _ in range(count)]
    height, before = sum(map(len, blocks)) / count, 0
    for block in blocks:
        columns[int((before + len(block) / 2) // height) if before else 0] += block
        before += len(block)
    rows = zip_longest(*filter(None, columns), fillvalue="")
    return [_GUTTER.join(_fitted(line, column_cells) for line in row).rstrip() for row in rows][:-1]


class Screen:
    def __init__(self, console: Console, first: Update) -> None:
        self._console, self._update = console, first
        self._first_line = 0
        self._failure: Exception | None = None
        self._is_suspended = False

    def run(self, updates: Iterator[Update]) -> None:
        """Until the updates end, or the user quits. They come on a thread, so keys work while the service is silent."""
        following = threading.Thread(target=self._follow, args=[updates], daemon=True)
        following.start()
        signal.signal(signal.SIGTSTP, lambda *_: setattr(self, "_is_suspended", True))
        while self._show(following.is_alive) and self._is_suspended:
            self._is_suspended = False
            os.kill(os.getpid(), signal.SIGSTOP)  # The terminal is the shell's again by now.
        if self._failure:
            raise self._failure

    def _follow(self, updates: Iterator[Update]) -> None:
        try:
            for update in updates:
                self._update = update
        except Exception as error:
            self._failure = error

    def _show(self, goes_on: Callable[[], bool]) -> bool:
        """False if the user quit."""
        with _keyboard() as read_actions, Live(console=self._console, screen=True, auto_refresh=False) as live:
            drawn, actions = None, list[str]()
            while goes_on() and not self._is_suspended:
                if "quit" in actions:
                    return False
                if all(size := os.get_terminal_size()):  # COLUMNS and LINES, which rich prefers, miss a resize.
                    self._console.size = size.columns, size.lines
                if actions or drawn != (self._update, self._console.size):
                    drawn = self._update, self._console.size
                    live.update(self._draw(actions), refresh=True)
                actions = read_actions()
        return True

    def _draw(self, actions: list[str]) -> Text:
        (title, sections), (width, height) = self._update, self._console.size
        lines, rows = in_columns(sections, width), max(height - 2, 1)
        steps = {"up": -1, "down": 1, "page up": -rows, "page down": rows, "top": -len(lines), "end": len(lines)}
        for step in [*map(steps.__getitem__, actions), 0]:
            self._first_line = max(min(self._first_line + step, len(lines) - rows), 0)
        shown = lines[self._first_line :][:rows]
        place = f"lines {self._first_line + 1} to {self._first_line + len(shown)} of {len(lines)}"
        keys = f"q quits; arrows, PgUp and PgDn scroll; {place}" if len(lines) > rows else "q quits"
        body = "\n".join(["", *shown, *[""] * (rows - len(shown)), ""])
        return Text.assemble((_fitted(title, width), "reverse"), body, (_fitted(keys, width), "reverse"), no_wrap=True)


def _fitted(line: str, cells: int) -> str:
    return set_cell_size(line, cells) if cell_len(line) <= cells else set_cell_size(line, cells - 1) + "…"


@contextlib.contextmanager
def _keyboard() -> Iterator[Callable[[], list[str]]]:
    """Gives a function that waits a moment for keys. Where the input is no terminal, there are none."""

    def read_actions() -> list[str]:
        if not select.select([0], [], [], _POLL_S)[0]:
            return []
        typed = os.read(0, 1024) or b"q"  # The terminal has hung up.
        return [_ACTIONS[key] for key in _KEY.findall(typed) if key in _ACTIONS]

    def no_actions() -> list[str]:
        time.sleep(_POLL_S)
        return []

    if not os.isatty(0):
        yield no_actions
        return
    modes = termios.tcgetattr(0)
    try:
        tty.setcbreak(0, termios.TCSANOW)
        yield read_actions
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, modes)
