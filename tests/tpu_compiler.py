"""For the tests that compile for TPUs that this machine does not have."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from rlx.run.planning.pods import OFFLINE

needed = pytest.mark.skipif(
    not importlib.util.find_spec("libtpu"), reason="libtpu is not installed"
)


def run(script, cases):
    """The columns of the JSON lines that a test file prints when it is run on `cases`."""
    command = [sys.executable, script, json.dumps(cases)]
    environment = os.environ | OFFLINE | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return zip(*map(json.loads, done.stdout.splitlines()), strict=True)
