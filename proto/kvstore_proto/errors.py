"""Errors whose message is written for an operator: commands print it without a traceback."""


class KVStoreError(Exception):
    """Says what was asked, what was found and what to do."""


class SettingsError(KVStoreError, ValueError):
    """A setting or a settings file is wrong."""


class UnavailableError(KVStoreError, ConnectionError):
    """A peer did not answer, or not in time."""


class RefusedError(KVStoreError):
    """A peer answered and said no: a wrong token, a protocol version, a limit."""
