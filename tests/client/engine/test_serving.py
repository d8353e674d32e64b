from types import SimpleNamespace

from kvstore_client.engine.serving import Launch
from kvstore_client.parts import Namespace


def updated(reloads_draft, **traits):
    launch = Launch(Namespace("model", traits), None, reloads_draft)
    weights = SimpleNamespace(version=None, checkpoint="new")
    return launch.after_updates(weights, SimpleNamespace(weights_tag=None)).traits


def test_an_update_from_disk_leaves_engines_with_separate_drafts_apart():
    assert updated(True, weights="old", draft_weights="one") != updated(True, weights="old", draft_weights="another")
    assert updated(True, weights="old", draft_weights="old") == {"weights": "new", "draft_weights": "new"}


def test_a_draft_that_is_not_reloaded_keeps_its_identity():
    assert updated(False, weights="old", draft_weights="old") == {"weights": "new", "draft_weights": "old"}
