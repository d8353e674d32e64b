import contextlib

import pytest

from tests.compatibility.releases import EVERY, ClientProcess, needs_past_releases


@pytest.fixture(scope="session")
def past_releases():
    needs_past_releases()


@pytest.fixture(scope="module")
def client_processes(past_releases):
    """One for each release, shared because each takes a while to start."""
    with contextlib.ExitStack() as stack:
        yield {release: stack.enter_context(ClientProcess(release)) for release in EVERY}
