import functools
import gc

import pytest

from tfdsl.runtime.backend import loader
from tfdsl.runtime.backend.collector import gc_paused

# Before any test module imports it, so that it logs as it does for a user of tfdsl.
with loader._filter_stderr(), gc_paused():
    import tensorflow as tf

    (_cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(_cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
loader.tensorflow()


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that the workers finish together."""
    slow = ("examples", "gpu", "notebook", "mypy", "test_package", "ops", "sharding", "transforms")
    slow += ("io", "runtime")
    items.sort(key=lambda item: not item.nodeid.startswith(tuple(f"tests/{name}" for name in slow)))
    # What has been imported lives to the end, so no garbage collection need scan it.
    gc.freeze()


@pytest.fixture(scope="session")
def mirrored():
    """A strategy for 2 or 4 logical devices. One uses collective ops, and one does not."""
    how = {2: None, 4: tf.distribute.ReductionToOneDevice()}
    return functools.cache(
        lambda n: tf.distribute.MirroredStrategy([f"CPU:{i}" for i in range(n)], how[n])
    )


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """A cache for mypy, so that each process reads NumPy's stubs and tfdsl once."""
    return tmp_path_factory.mktemp("mypy_cache")


@pytest.fixture
def tensorboard():
    """Its own reader of a folder."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return lambda folder: EventAccumulator(str(folder)).Reload()


@pytest.fixture(scope="session")
def command_cache(tmp_path_factory):
    """The same for `tfdsl check`, whose settings differ."""
    return tmp_path_factory.mktemp("command_cache")
