import os

import pytest


@pytest.fixture(autouse=True, scope="package")
def in_the_guest():
    if not os.environ.get("IN_KVSTORE_VM"):
        pytest.exit("these tests change their host's links, mounts and users: run them with scripts/check-vm", 4)
