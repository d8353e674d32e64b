"""The rules alone. served/test_changing_weights.py has real servers load adapters."""

from types import SimpleNamespace

import pytest

from kvstore_client.vllm.adapters import Adapters


class Request:
    has_ended = False

    def __init__(self, lora_request, block_hashes=()):
        self.lora_request, self.block_hashes = lora_request, block_hashes

    def is_finished(self):
        return self.has_ended


class Engine:
    def __init__(self, folder):
        self.adapters, self._folder = Adapters(), folder
        self.adapters.follow(self, self)

    def add_lora(self, lora_request):
        return True

    def _gen_lora_extra_hash_keys(self, request):
        return []

    def load(self, number, weights):
        (folder := self._folder / str(number)).mkdir(exist_ok=True)
        (folder / "adapter_model.bin").write_text(weights)
        fields = {"lora_name": f"adapter {number}", "lora_path": str(folder), "lora_int_id": number}
        self.add_lora(adapter := SimpleNamespace(**fields, load_inplace=True, is_3d_lora_weight=False))
        return adapter

    def send(self, adapter, **options):
        request = Request(adapter, **options)
        request.keys = self._gen_lora_extra_hash_keys(request)
        request.is_shared = self.adapters.admit(request) or (lambda: False)
        return request


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path)


def test_a_swap_under_a_running_request_spoils_the_old_digest_until_the_caches_are_empty(engine):
    policy, reference = engine.load(1, "a"), engine.load(2, "a")
    running, twin = engine.send(policy), engine.send(reference)
    assert running.keys == twin.keys and twin.is_shared()
    assert engine.send(engine.load(1, "b")).is_shared()
    assert not running.is_shared() and not twin.is_shared()
    assert engine.send(reference).keys != running.keys

    engine.adapters.caches_emptied()
    assert not engine.send(reference).is_shared()  # The request would compute its blocks again.
    running.has_ended = True
    engine.adapters.caches_emptied()
    again = engine.send(reference)
    assert again.is_shared() and again.keys == running.keys


def test_a_swap_between_requests_spoils_nothing(engine):
    reference = engine.load(2, "a")
    engine.send(engine.load(1, "a")).has_ended = True
    engine.load(1, "b")
    assert engine.send(reference).is_shared()


def test_a_request_that_a_frontend_has_hashed_is_not_shared(engine):
    assert not engine.send(engine.load(1, "a"), block_hashes=[b"by name and path"]).is_shared()
