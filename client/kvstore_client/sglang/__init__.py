"""The backend for SGLang's HiCache. What any engine could use belongs in `engine`.

Every SGLang process imports this package for its plugin, whether or not it uses kvstore, so nothing is loaded here
until it is asked for.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kvstore_client.sglang.backend import KVStoreBackend

__all__ = ["KVStoreBackend"]


def __getattr__(name: str) -> object:
    if name != "KVStoreBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kvstore_client.sglang.backend import KVStoreBackend

    return KVStoreBackend
