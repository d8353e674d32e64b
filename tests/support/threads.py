"""A Python thread that competes for the GIL, as an engine's scheduler does."""

import contextlib
import threading


@contextlib.contextmanager
def busy_thread():
    """Gives a list whose first item grows while that thread has the GIL."""
    spins, is_over = [0], threading.Event()

    def spin():
        while not is_over.is_set():
            spins[0] += 1

    (thread := threading.Thread(target=spin)).start()
    try:
        yield spins
    finally:
        is_over.set()
        thread.join()
