"""The parts of a namespace that every engine's adapter builds alike.

A new trait must stay out of the namespace of an engine that does not use it, or an upgrade would empty the cache.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from kvstore_client.engine.fingerprint import short_digest
from kvstore_proto.pages.names import VERSION_TRAIT

_MAX_TRAIT_CHARS = 64


def as_trait(value: object) -> str:
    """A long value is replaced by its digest, since the size of a namespace is limited."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
    return text if len(text) <= _MAX_TRAIT_CHARS else short_digest(text.encode(errors="surrogatepass"))


def model_label(served_name: str, model_path: str) -> str:
    """The served name is the model's path by default, and where a host mounts the model must not matter."""
    return Path(served_name).name if served_name == model_path or Path(served_name).is_absolute() else served_name


def in_training_run(traits: Mapping[str, str], config: str | None, run_tag: str, version: str) -> dict[str, str]:
    """Identifies the weights by the trainer's names for them, whichever checkpoint the engine started from."""
    kept = {name: value for name, value in traits.items() if name not in ("weights", "load_format")}
    return kept | {"config": str(config), "run_tag": as_trait(run_tag), VERSION_TRAIT: as_trait(version)}
