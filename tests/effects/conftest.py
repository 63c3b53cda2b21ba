import pytest

import tfdsl as td


@pytest.fixture(params=[None, {"intra_op_parallelism_threads": 1}], ids=["local", "configured"])
def session(request):
    """A current session, on each of the two engines."""
    with td.Session(config=request.param) as opened:
        yield opened
