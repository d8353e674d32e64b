import logging
import os

import pytest


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("KVSTORE_", "SGLANG_HICACHE_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(logging.getLogger("kvstore"), "propagate", True)
