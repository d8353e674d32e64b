"""The transports' contract over Soft-RoCE, with those of the RDMA transport's own tests that depend on the wire."""

import pytest

from tests.client.transports.inside_mooncake import (  # noqa: F401
    test_an_agent_that_is_killed_costs_no_page_and_is_replaced,
    test_doctor_and_bench_try_each_node_and_name_the_cause,
    test_pages_of_any_size_pass_through_chunks_of_one_size,
)
from tests.client.transports.test_contract import *  # noqa: F403
from tests.client.transports.test_contract import KEYS, PAGE_BYTES
from tests.vm import wire

pytestmark = [pytest.mark.vm, pytest.mark.rdma]


@pytest.fixture(autouse=True)
def pages_cross_the_wire(request):
    with wire.counting() as sent:
        yield
    if "protocol" in request.fixturenames:
        assert sent[wire.FROM_CLIENT] > len(KEYS) * PAGE_BYTES
