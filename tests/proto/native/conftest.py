import socket

import pytest

from kvstore_proto import native
from tests.proto.native.support import connected


@pytest.fixture(params=native.paths())
def each_path(request):
    native.use_path(request.param)
    yield
    native.use_path(native.paths()[0])


@pytest.fixture(params=[socket.AF_INET, socket.AF_UNIX], ids=["tcp", "unix"])
def ends(request):
    with connected(request.param) as pair:
        yield pair
