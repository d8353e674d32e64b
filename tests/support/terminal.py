"""A real terminal: a shell in a tmux server of its own, which ends with the cluster."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import needs


class Terminal:
    """Its `kvstore` asks this cluster."""

    def __init__(self, cluster, rows=24):
        needs(shutil.which("tmux"), "install tmux: apt-get install tmux")
        self._socket = Path(tempfile.mkdtemp(dir=cluster.folder), "tmux")
        self._env = os.environ | {"LC_ALL": "C.UTF-8", "KVSTORE_META_SERVICE_URL": cluster.url}
        path = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
        shell = ["env", path, "PS1=ready> ", "HISTFILE=", "bash", "--norc"]
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", str(rows), "-c", cluster.folder, *shell)
        cluster.callback(self.tmux, "kill-server")
        self.showing("ready>")

    def tmux(self, *words):
        return subprocess.check_output(["tmux", "-u", "-S", self._socket, *words], text=True, timeout=30, env=self._env)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def showing(self, pattern):
        """Waits for it, and returns the screen."""
        deadline = time.monotonic() + 30
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p"), re.M):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen
