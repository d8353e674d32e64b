import pytest

from tests.support import needs
from tests.vllm_rig import HOW_TO_RUN, is_installed


@pytest.fixture(scope="package", autouse=True)
def rig():
    needs(is_installed(), HOW_TO_RUN)
