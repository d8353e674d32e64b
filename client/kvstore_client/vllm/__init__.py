"""The connector for vLLM. What any engine could use belongs in `engine`.

Nothing is loaded here until vLLM asks for the connector, so this package can be imported where vLLM is missing.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kvstore_client.vllm.connector import KVStoreConnector

__all__ = ["KVStoreConnector"]


def __getattr__(name: str) -> object:
    if name in ("OffloadingConnector", "SimpleCPUOffloadConnector", "LMCacheMPConnector"):
        raise ImportError("--kv-offloading-size replaces kvstore's connector. Remove it, and set cpu_bytes_to_use.")
    if name != "KVStoreConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from kvstore_client.vllm.connector import KVStoreConnector
    except ImportError as error:
        raise ImportError(f"kvstore's connector needs vLLM 0.35.0 or later, and did not load: {error}") from error
    return KVStoreConnector
