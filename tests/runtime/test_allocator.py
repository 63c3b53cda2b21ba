"""Loading TensorFlow does not make the process keep the memory that it frees."""

import platform
import subprocess
import sys

import pytest

from tests.ops.harness import on_request

PROGRAM = """
import os
import numpy as np
import tfdsl as td

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

td.run(td.ones(1) + 1)
start = resident()
arrays = [np.ones(20 * 2**20, np.uint8) for _ in range(20)]
del arrays[:-1]
print(resident() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It measures glibc's malloc.")
@on_request
def test_one_live_array_does_not_keep_the_freed_ones():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < 60
