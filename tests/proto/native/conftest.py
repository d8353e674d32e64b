import socket

import pytest

from kvstore_proto import native as kernel
from tests.proto.native.support import connected


@pytest.fixture(params=kernel.paths())
def each_path(request):
    kernel.use_path(request.param)
    yield
    kernel.use_path(kernel.paths()[0])


@pytest.fixture(params=[socket.AF_INET, socket.AF_UNIX], ids=["tcp", "unix"])
def ends(request):
    with connected(request.param) as pair:
        yield pair
