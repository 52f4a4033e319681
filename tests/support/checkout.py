"""This checkout and its libraries, for tests that start another Python."""

import subprocess
import sysconfig
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


LIBRARIES = sysconfig.get_path("purelib")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
