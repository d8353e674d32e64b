"""Errors whose message is written for an operator: commands print it without a traceback."""

HOW_TO_START = "Start one with `kvstore up` or `kvstore-meta`, or correct meta_service_url."


class KVStoreError(Exception):
    """Says what was asked, what was found and what to do."""


class SettingsError(KVStoreError, ValueError):
    """A setting or a settings file is wrong."""


class NeverFitsError(KVStoreError):
    """The settings ask for more than this host or its limits could give, however much other processes freed."""


class UnavailableError(KVStoreError, ConnectionError):
    """A daemon did not answer, or not in time."""


class RefusedError(KVStoreError):
    """The other side answered and said no, for example to a wrong token, a protocol version or a size."""


def cause(error: BaseException) -> str:
    """Why a call failed, in a few words."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return getattr(error, "strerror", None) or str(error)
