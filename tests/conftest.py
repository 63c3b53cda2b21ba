import pytest

from tfdsl.runtime.loading import tensorflow

# Before any test module imports it, so that it logs as it does for a user of tfdsl.
tensorflow()


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """A cache for mypy, so that each process reads NumPy's stubs and tfdsl once."""
    return tmp_path_factory.mktemp("mypy_cache")


@pytest.fixture
def tensorboard():
    """Its own reader of a folder."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return lambda folder: EventAccumulator(str(folder)).Reload()
