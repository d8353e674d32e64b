"""Child processes that cannot outlive us."""

import os
import sys

# The child asks to be killed with its parent, then becomes the module. Code run between fork and exec (preexec_fn)
# could deadlock in a process with as many threads as a rank. SIGKILL, since it also ends a stopped child.
_END_WITH_PARENT = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.executable, [sys.executable, "-m", *sys.argv[2:]])
"""


def ending_with_us(module: str, *arguments: str) -> list[str]:
    """A command that runs the module, and is killed when the *thread* that starts it ends."""
    return [sys.executable, "-c", _END_WITH_PARENT, str(os.getpid()), module, *arguments]
