import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tier_folder():
    if "TIER_FOLDER" not in os.environ:
        pytest.skip("run these with scripts/test-platforms.sh")
    return Path(os.environ["TIER_FOLDER"])
