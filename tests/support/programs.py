"""Programs that tests need besides Python. A missing one skips a test, but fails it under CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".cache" / "tools" / "bin"  # where .ci/run installs them


def require(present, name):
    if not present:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs {name}")


def program(name):
    """The path of a program that the calling test cannot do without."""
    path = shutil.which(name, path=TOOLS) or shutil.which(name)
    require(path, name)
    return path
