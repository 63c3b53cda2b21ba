import pytest

from tfdsl.runtime.loading import tensorflow


@pytest.fixture
def tf():
    return tensorflow()
