"""The files that SGLang has loaded, identified by their content. They are read at once, as they may be overwritten."""

import os
from importlib import resources
from pathlib import Path

from kvstore_client.engine.checkpoints import Checkpoint
from kvstore_client.engine.fingerprint import content_digest
from kvstore_client.engine.switches import Switches
from kvstore_client.sglang import compat
from kvstore_client.sglang.compat import flag

SWITCHES = Switches(resources.files(__package__).joinpath("switches.yaml").read_text(), compat.switch, compat.is_given)


class LaunchFiles:
    def __init__(self) -> None:
        self.model = checkpoint(flag("model_path"))
        self.has_mistral_files = os.path.exists(self.model.folder / "params.json")
        self.traits = {"weights": "dummy" if flag("load_format") == "dummy" else self.model.identity}
        if draft_path := compat.has_draft() and flag("speculative_draft_model_path"):
            draft = checkpoint(draft_path, "speculative_draft_model_revision")
            if draft.folder == self.model.folder:  # An MTP draft is part of the model's own checkpoint.
                draft.fingerprint = self.model.fingerprint
            self.traits["draft_weights"] = draft.identity
        if scales_path := flag("quantization_param_path"):
            self.traits["kv_scales"] = content_digest(Path(scales_path)) or scales_path
        self.of_switches = SWITCHES.read_files()

    def after_loading(self, path: str, previous: str | None) -> str | None:
        return self.model.after_loading(checkpoint(path), previous, is_dummy=self.traits["weights"] == "dummy")


def checkpoint(path: str, revision_flag: str = "revision") -> Checkpoint:
    return Checkpoint(path, flag(revision_flag), flag("download_dir"))
