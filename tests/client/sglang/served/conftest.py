import pytest

from tests.sglang_rig import HOW_TO_RUN, is_installed
from tests.support import needs


@pytest.fixture(scope="package", autouse=True)
def rig():
    needs(is_installed(), HOW_TO_RUN)
