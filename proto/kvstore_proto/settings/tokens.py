"""The tokens of a running process, which follow `token_file` as it changes."""

import logging
import time
from collections.abc import Callable
from typing import Any

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings.models import Settings

log = logging.getLogger("kvstore")

REFRESH_EVERY_S = 0.5
_SETTLE_S = 0.5


class Tokens:
    """Any thread may ask for them, and never waits for the file. One thread calls `refresh`.

    A process that starts with a token always has one, so no change to the file can leave a port open.
    """

    def __init__(self, settings: Settings, read: Callable[[Any], tuple[bytes, ...]] = Settings.tokens) -> None:
        self.accepted = read(settings)
        self._settings, self._read_from = settings, read
        self._problem = ""

    @property
    def presented(self) -> bytes | None:
        return next(iter(self.accepted), None)

    def follow(self, settings: Settings) -> None:
        """The next refresh takes the tokens from these settings."""
        self._settings = settings

    def refresh(self, pause: Callable[[float], object] = time.sleep) -> None:
        """Takes a change only if it is still there after a pause, since the file may be half written."""
        if (found := self._read()) == self.accepted:
            self._problem = ""
            return
        pause(_SETTLE_S)
        if found != self._read():
            return
        if isinstance(found, str):
            if found != self._problem:
                log.warning("keeping the last good tokens: %s", found)
            self._problem = found
        elif found and self.accepted:
            which = "the same" if found[0] == self.presented else "another"
            self.accepted, self._problem = found, ""
            log.info("the tokens have changed: this process presents %s one, and accepts %d", which, len(found))

    def _read(self) -> tuple[bytes, ...] | str:
        """The tokens, or else why they cannot be used."""
        try:
            found = self._read_from(self._settings)
        except SettingsError as error:
            return str(error)
        for token in set(found).difference(self.accepted):
            if any(_lines(old) in _lines(token) for old in self.accepted):
                return "a line has been added to a token, which makes it another. Start a further one with `accept:`"
        return found


def _lines(token: bytes) -> bytes:
    return b"\n".join([b"", *map(bytes.strip, token.splitlines()), b""])
