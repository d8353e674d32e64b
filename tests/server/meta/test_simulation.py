import pytest

from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_server.meta.simulation import Simulation


def test_a_request_that_the_service_would_refuse_is_refused_with_its_reason():
    with pytest.raises(RefusedError, match="pages in a call"):
        Simulation("lru", 1).serve(bytes((MAX_CALL_PAGES + 1) * DIGEST_BYTES))
