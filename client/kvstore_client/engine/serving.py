"""Which namespace an engine stores under, as its weights change."""

import logging
from dataclasses import replace
from typing import NamedTuple

from kvstore_client.engine.checkpoints import warn_if_unread
from kvstore_client.engine.traits import in_training_run
from kvstore_client.engine.weights import Weights
from kvstore_client.parts import Namespace
from kvstore_client.session import Session
from kvstore_proto.settings import BackendSettings

_NO_RUN_TAG = (
    "its weights were changed in memory, where they cannot be told from other engines'. A restart turns storage on"
    " again, as does an update from a checkpoint that has every tensor of the first one. To share pages within a"
    " training run, set run_tag"
)

log = logging.getLogger(__name__)


class Launch(NamedTuple):
    namespace: Namespace
    config: str | None  # The digest of the model's settings.
    reloads_draft: bool  # Whether an update from disk loads the draft from the same path.

    def after_updates(self, weights: Weights, settings: BackendSettings) -> Namespace:
        traits = dict(self.namespace.traits)
        if weights.version is not None and settings.run_tag:
            traits = in_training_run(traits, self.config, settings.run_tag, weights.version)
        elif weights.checkpoint:
            if self.reloads_draft and (draft := traits.get("draft_weights")):
                # A separate draft keeps the tensors that only it has.
                is_separate = draft != traits["weights"]
                traits["draft_weights"] = f"{draft} under {weights.checkpoint}" if is_separate else weights.checkpoint
            traits["weights"] = weights.checkpoint
        if settings.weights_tag is None:
            for name in ("weights", "draft_weights"):
                warn_if_unread(traits.get(name, ""))
        return replace(self.namespace, traits=traits)


class Serving:
    """Once it is told to follow an engine's weights, it announces and logs each change of namespace."""

    def __init__(self, session: Session, settings: BackendSettings, weights: Weights) -> None:
        self.namespace: Namespace | None = None  # It is None while the weights are not known.
        self.last_namespace: Namespace | None = None
        self._session, self._settings, self._weights = session, settings, weights
        self._why_off: str | None = None

    def follow(self, launch: Launch) -> None:
        self._launch = launch
        self._weights.listeners.append(self._update)
        self._update()

    def stop(self) -> None:
        if self._update in self._weights.listeners:
            self._weights.listeners.remove(self._update)

    def _update(self) -> None:
        weights, run_tag, namespace = self._weights, self._settings.run_tag, None
        causes, why_off = weights.causes, weights.why_off
        if weights.in_memory and why_off not in (causes.failed, causes.discarded) and not run_tag:
            why_off = _NO_RUN_TAG
        elif why_off is None:
            self.last_namespace = namespace = self._launch.after_updates(weights, self._settings)
        self._session.announce(namespace)
        if why_off and why_off != self._why_off:
            is_routine = run_tag and why_off not in (causes.failed, causes.unnamed)
            log.log(logging.INFO if is_routine else logging.ERROR, "kvstore is OFF for this server: %s.", why_off)
        elif namespace and namespace != self.namespace:
            log.info("kvstore namespace %r: %s", namespace.label, dict(namespace.traits))
        self.namespace, self._why_off = namespace, why_off
