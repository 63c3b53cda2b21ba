import pytest


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """A cache for mypy, so that each process reads NumPy's stubs and tfdsl once."""
    return tmp_path_factory.mktemp("mypy_cache")
