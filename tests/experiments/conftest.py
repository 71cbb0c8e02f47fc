import os

import pytest


@pytest.fixture
def stage_dir(one_device, optimised):
    """One SFT for all the tests."""
    return f"{os.environ['RLX_TEST_CACHE']}/stages"
