import logging
import warnings

import pytest


@pytest.fixture(params=["graph", "xla"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _tensorflow_is_silent(capfd, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
    assert capfd.readouterr().err == ""
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.WARNING] == []
