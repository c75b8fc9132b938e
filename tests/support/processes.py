"""Helpers for tests that start subprocesses or simulate Ctrl-C."""

import _thread
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import sklearn_esn as esn

PACKAGE_DIRECTORY = Path(esn.__file__).parent
requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="requires fork")


def run_python(script, directory=Path(__file__).parents[1], **environment):
    """Run `script` in a new interpreter with extra `environment` variables. Return its output."""
    command = [sys.executable, "-c", script]
    environment = os.environ | environment
    return subprocess.check_output(command, cwd=directory, env=environment, text=True, timeout=600)


def assert_interruptible(function, delay):
    """Assert that `function` raises KeyboardInterrupt for a Ctrl-C after `delay` seconds."""
    timer = threading.Timer(delay, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            function()
    finally:
        timer.cancel()
        timer.join()
