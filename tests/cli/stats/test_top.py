"""`kvstore top` in a real terminal."""

import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.pages import chain, get, put

pytestmark = pytest.mark.slow


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, cluster):
        needs(shutil.which("tmux"), "install tmux: apt-get install tmux")
        self._socket = cluster.folder / "tmux"
        shell = "env PS1='ready> ' HISTFILE= LC_ALL=C.UTF-8 bash --norc"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", shell)
        cluster.callback(self.tmux, "kill-server")
        self.showing("ready>")

    def tmux(self, *words):
        return subprocess.check_output(["tmux", "-u", "-S", self._socket, *words], text=True, timeout=30)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def showing(self, pattern):
        """Waits for it, and returns the screen."""
        deadline = time.monotonic() + 30
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p"), re.M):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen


def test_it_fits_scrolls_widens_suspends_and_quits(cluster):
    client = cluster.start("8MB").client("a-model-with-a-name-" + "far-" * 20 + "too-long")
    put(client, chain("a", 50)), client.lookup(chain("a", 100)), get(client, chain("a", 50))
    terminal = Terminal(cluster)
    command = [Path(sys.executable).parent / "kvstore", "top", "--since", "1h", "--meta-service-url", cluster.url]
    terminal.press(shlex.join(map(str, command)), "Enter")

    screen = terminal.showing(r"(?s)^a-model\S+…\S+long +50.0% +100 pages.*lines 1 to 22 of")
    assert screen.startswith("kvstore top") and "Median ms" not in screen and not re.search("…$", screen, re.M)
    terminal.press("Down", "j")
    terminal.showing("lines 3 to 24 of")
    terminal.press("End")
    screen = terminal.showing(r"to (\d+) of \1$")
    assert "Median ms" in screen and not re.search("…$", screen, re.M)
    terminal.press("PPage", "PPage", "PPage")
    terminal.showing("lines 1 to 22 of")

    terminal.tmux("resize-window", "-x", "200", "-y", "40")
    screen = terminal.showing("^q quits$")
    assert "Median ms" in screen and re.search(r"^Cluster .{90,}\S", screen, re.M)

    terminal.press("C-z")
    terminal.showing(r"(?s)Stopped.*^ready>$")
    terminal.press("fg", "Enter")
    terminal.showing("^q quits$")
    with cluster.meta.frozen():
        terminal.showing("no metadata service answers")
        terminal.press("q")
        terminal.showing(r"^ready>\s*\Z")
    terminal.press("echo status $?", "Enter")
    assert "echo status $?" in terminal.showing("^status 0$")
