"""What malloc keeps once TensorFlow is loaded, by resident memory and by page faults."""

import json
import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")

PROGRAM = """
import json, os, resource
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import tfdsl as td

MB = 2**20

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // MB

def kept(make, size):
    blocks, small = [], []
    for _ in range(600 * MB // size):
        blocks.append(make(size))
        small.append(bytes(1000))
    del blocks[:-1]
    return resident() - start - size // MB

def array(size):
    return np.ones(size, np.uint8)

def faults_per_call(f, x):
    for _ in range(5):
        f(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        f(x)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / 20

double = td.function(lambda x: x + x, backend="graph")
step = td.function(lambda x: [td.exp(x), td.sin(x), td.cos(x)], backend="graph")
found, x = {}, td.run(td.ones(2 * MB))
double(x), step(x)
start = resident()
for name, size in {"200 KB": MB // 5, "1 MB": MB, "20 MB": 20 * MB, "again": 20 * MB}.items():
    found[name] = kept(array, size)
found["tensors"] = kept(lambda size: double(x), 8 * MB)
found["thread"] = ThreadPoolExecutor(1).submit(kept, array, 4 * MB).result()
# By now each page of the pool has had its one fault.
found["faults"] = faults_per_call(step, x)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found():
    untuned = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=untuned))


@pytest.mark.parametrize("pattern", ["200 KB", "1 MB", "20 MB", "again", "tensors", "thread"])
def test_one_live_block_keeps_no_more_than_the_pool(found, pattern):
    assert found[pattern] <= 256


def test_a_steps_buffers_are_not_faulted_in_again(found):
    """Its results have 6,144 pages."""
    assert found["faults"] < 300
