"""Reads the settings again at each SIGHUP, and hands those that can change to the parts that use them."""

import json
import logging
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import Settings
from kvstore_proto.settings.tokens import REFRESH_EVERY_S, Tokens
from kvstore_server.daemon import health

# It has a level of its own, because whoever sends the signal looks for an answer at any log_level.
log = logging.getLogger("kvstore.reloading")
log.setLevel(logging.INFO)

_TOKEN_KEYS = frozenset({"token", "token_file"})
_QUERY_TOKEN_KEYS = frozenset({"query_token", "query_token_file"})

_lock = threading.Lock()  # It guards the next two.
_subscribers: list[Callable[[Any], object]] = []
_reloaded: Settings | None = None


def hold_signal() -> None:
    """Keeps SIGHUP for `start`. Threads inherit the block, so call this before any is started."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A library may have started a thread already.


def start(settings: Settings, read: Callable[[], Settings]) -> None:
    """The signal gets a thread, so that it interrupts nothing and a slow disk holds nothing up."""

    def run(running: Settings) -> None:
        while signal.sigwait([signal.SIGHUP]):
            with health.logged("reloading the settings"):
                running = _reload(running, read)

    threading.Thread(target=run, args=(settings,), name="reloads", daemon=True).start()


def subscribe(apply: Callable[[Any], object]) -> None:
    """`apply` gets the settings in effect after each reload, on another thread, and at once if there has been one."""
    with _lock:
        _subscribers.append(apply)
        if _reloaded:
            apply(_reloaded)


def keep_fresh(tokens: Tokens) -> None:
    """Has the tokens follow their file, and the settings."""

    def run() -> None:
        while True:
            time.sleep(REFRESH_EVERY_S)
            with health.watched("reading the tokens"):
                tokens.refresh()

    if tokens.accepted:
        subscribe(tokens.follow)
        threading.Thread(target=run, name="reads tokens", daemon=True).start()


def _reload(running: Settings, read: Callable[[], Settings]) -> Settings:
    global _reloaded
    try:
        wanted = read()
    except KVStoreError as error:
        log.error("the settings were not reloaded, and nothing has changed: %s", error)
        return running
    model = type(running)
    changed = [key for key in model.model_fields if getattr(wanted, key) != getattr(running, key)]
    changed = [key for key in changed if key not in model.UNUSED]
    # The ports were chosen, and peers were admitted, by whether there is a token. So only a restart can change that.
    reloadable = model.RELOADABLE if running.has_token and wanted.has_token else model.RELOADABLE - _TOKEN_KEYS
    if not all(any(getattr(each, key, None) for key in _QUERY_TOKEN_KEYS) for each in (running, wanted)):
        reloadable -= _QUERY_TOKEN_KEYS
    taken = {key: getattr(wanted, key) for key in changed if key in reloadable}
    settings = running.model_copy(update=taken)
    logging.getLogger("kvstore").setLevel(settings.log_level.upper())
    with _lock:
        _reloaded = settings
        for apply in _subscribers:
            apply(settings)
    if refused := [key for key in changed if key not in taken]:
        log.warning("these settings keep their old values until a restart: %s", ", ".join(refused))
    changes = "; ".join(_describe(key, running, settings) for key in taken)
    log.info("reloaded the settings: %s", changes or "nothing has changed")
    return settings


def _describe(key: str, old: Settings, new: Settings) -> str:
    if key in ("token", "query_token"):
        return f"{key} has changed"
    before, after = (json.dumps(settings.model_dump(mode="json")[key]) for settings in (old, new))
    return f"{key} was {before} and is now {after}"
