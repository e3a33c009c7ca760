import os
from pathlib import Path

import pytest

from tests.shared.tape import recordings

__all__ = ["recordings"]
STARTUP = Path(__file__).parent / "startup"


@pytest.fixture(autouse=True, scope="package")
def _quicker_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(STARTUP), prepend=os.pathsep)
        yield
