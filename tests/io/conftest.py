import pytest

from tfdsl.runtime.backend.loader import tensorflow


@pytest.fixture
def tf():
    return tensorflow()
