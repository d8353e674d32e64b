"""These tests import SGLang, so they run under the rig's own Python."""

import sys
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.sglang_rig import HOW_TO_RUN, SHIM
from tests.support import needs


@pytest.fixture(scope="package")
def rig():
    """tests.sglang_rig.pools, which builds SGLang's real host pools."""
    needs(find_spec("sglang"), HOW_TO_RUN)
    sys.path.append(str(SHIM))
    import sglang_cpu_shim

    sglang_cpu_shim.prepare_imports()
    from tests.sglang_rig import pools

    return pools


@pytest.fixture
def calls(rig):
    """tests.sglang_rig.backends, which calls a backend as SGLang's controller does."""
    from tests.sglang_rig import backends

    return backends


@pytest.fixture
def attach(calls, shared_cluster, request):
    """Attaches a backend to some pools. Each test has a model name of its own."""
    with ExitStack() as stack:

        def attach(pools, model=request.node.name, **options):
            return stack.enter_context(calls.attached(shared_cluster.url, pools, model, **options))

        yield attach
