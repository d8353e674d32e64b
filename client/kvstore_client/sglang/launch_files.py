"""The files that an engine has loaded, by their content. They are read at once, since they may be overwritten."""

import hashlib
import os
from pathlib import Path

from kvstore_client.engine.fingerprint import config_digest, content_digest, contents, fingerprint
from kvstore_client.sglang import compat, switches
from kvstore_client.sglang.compat import flag


class LaunchFiles:
    def __init__(self) -> None:
        path, revision = flag("model_path"), flag("revision")
        folder = _locate(path, revision)
        self.config = config_digest(folder)
        self.has_mistral_files = os.path.exists(folder / "params.json")
        self.traits = {"weights": "dummy" if flag("load_format") == "dummy" else _checkpoint(path, revision)}
        if draft_path := compat.has_draft() and flag("speculative_draft_model_path"):
            self.traits["draft_weights"] = _checkpoint(draft_path, flag("speculative_draft_model_revision"))
        if scales_path := flag("quantization_param_path"):
            self.traits["kv_scales"] = content_digest(Path(scales_path)) or scales_path
        self.of_switches = switches.files()
        self._tensors = contents(folder)

    def after_loading(self, path: str, previous: str | None) -> str | None:
        """What stands for the weights once SGLang has loaded that checkpoint over the `previous` ones.

        None if that takes the previous ones, and they are not known.
        """
        folder, identity = _locate(path, flag("revision")), _checkpoint(path, flag("revision"))
        # SGLang keeps the tensors that the checkpoint lacks, and the configuration that it was launched with.
        may_lack_tensors = not self._tensors and self.traits["weights"] != "dummy"
        if may_lack_tensors or not self._tensors <= contents(folder):
            if previous is None:
                return None
            identity += f" over {hashlib.sha256(os.fsencode(previous)).hexdigest()[:16]}"
        if self.config and config_digest(folder) != self.config:
            identity += f" under config {self.config}"
        return identity


def is_readable(path: str) -> bool:
    return fingerprint(_locate(path, flag("revision"))) is not None


def unread_path(identity: str) -> str:
    """The path of a checkpoint that is known only by its name. Empty for any other."""
    return identity.rpartition("@")[0]


def _checkpoint(path: str, revision: str | None) -> str:
    return fingerprint(_locate(path, revision)) or f"{path}@{revision or 'main'}"


def _locate(name: str, revision: str | None) -> Path:
    """A checkpoint's folder, given its path or its name on the hub."""
    if os.path.exists(name):
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    for cache_dir in (flag("download_dir"), None):
        try:
            config = try_to_load_from_cache(name, "config.json", cache_dir=cache_dir, revision=revision)
        except ValueError:  # not the name of a repository
            break
        if isinstance(config, str):
            return Path(config).parent
    return Path(name)
