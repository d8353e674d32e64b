"""`kvstore top` in a real terminal."""

import re

import pytest

from tests.support.pages import chain, get, put
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


def test_it_fits_scrolls_widens_suspends_and_quits(cluster):
    client = cluster.start("8MB").client("a-model-with-a-name-" + "far-" * 20 + "too-long")
    put(client, chain("a", 50)), client.lookup(chain("a", 100)), get(client, chain("a", 50))
    terminal = Terminal(cluster)
    terminal.press("kvstore top --since 1h", "Enter")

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
