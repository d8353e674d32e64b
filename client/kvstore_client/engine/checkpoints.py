"""Names the weights that an engine has loaded, at launch and after an update from disk."""

import contextlib
import logging
import os
from functools import cached_property
from pathlib import Path

from kvstore_client.engine.fingerprint import config_digest, fingerprint, short_digest, tensor_names

log = logging.getLogger(__name__)


class Checkpoint:
    """A checkpoint, given its path or its name on the Hugging Face hub. Read it soon, since it may be overwritten."""

    def __init__(self, name: str, revision: str | None, download_dir: str | None) -> None:
        self.folder = _locate(name, revision, download_dir)
        self.config = config_digest(self.folder)
        self._tensors = tensor_names(self.folder)
        self._name = f"{name}@{revision or 'main'}"

    @cached_property
    def fingerprint(self) -> str | None:
        return fingerprint(self.folder)

    @property
    def identity(self) -> str:
        """Its value as a trait: the fingerprint, or its name if it cannot be read."""
        return self.fingerprint or self._name

    def after_loading(self, update: "Checkpoint", previous: str | None, is_dummy: bool) -> str | None:
        """The identity of the weights once an engine launched from this checkpoint loads `update` over `previous`.

        The engine keeps the tensors that the update lacks, and the configuration that it was launched with. The result
        is None if it keeps any tensor and `previous` is None, which means unknown.
        """
        identity = update.identity
        if not (self._tensors or is_dummy) or not self._tensors <= update._tensors:
            if previous is None:
                return None
            identity += f" over {short_digest(os.fsencode(previous))}"
        if self.config and update.config != self.config:
            identity += f" under config {self.config}"
        return identity


def warn_if_unread(identity: str) -> None:
    if path := identity.rpartition("@")[0]:
        log.warning(
            "kvstore cannot read the weights at %r, so it knows them by that name alone."
            " Set weights_tag, and change it whenever they change, or old pages will be served for new weights.",
            path,
        )


def _locate(name: str, revision: str | None, download_dir: str | None) -> Path:
    if not os.path.exists(name):
        from huggingface_hub import try_to_load_from_cache

        for cache_dir in (download_dir, None):
            with contextlib.suppress(ValueError):  # It is not the name of a repository.
                config = try_to_load_from_cache(name, "config.json", cache_dir=cache_dir, revision=revision)
                if isinstance(config, str):
                    return Path(config).parent
    return Path(name)
